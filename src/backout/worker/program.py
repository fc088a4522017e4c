"""Which `temporal` may open a home's history.

Temporal's development server makes its tables once and never migrates them. Another version
starts on the file, answers, and then fails to write.
"""

import hashlib
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import psutil
from pydantic import ValidationError

from backout.compensations.files.write import replace
from backout.connection.settings import read_settings
from backout.local.home import fetched_temporal
from backout.local.launch import MAKER_FILE, locked, scrubbed
from backout.model.base import Payload
from backout.model.errors import BackoutError
from backout.model.order import Process
from backout.model.text import one_line

_ANSWER_SECONDS = 60
START_AFRESH = (
    'run "backout down" and move temporal.db, with its -wal and -shm files, out of the home. '
    "New tasks then start, and earlier ledgers are read from the store"
)


class Maker(Payload):
    """The program that a home's history is known to work with."""

    path: str
    size: int
    modified: int
    version: str
    columns: str
    """A hash of the file's tables, which tells it from a file that another version made."""

    @property
    def copy_path(self) -> Path:
        """Homes share it."""
        name = _digest(f"{self.version} {self.size}")
        return Path(f"{fetched_temporal()}-kept", name, "temporal")

    def is_in_place(self) -> bool:
        with suppress(OSError):
            status = os.stat(self.path)
            return (status.st_size, status.st_mtime_ns) == (self.size, self.modified)
        return False


def server_environment() -> dict[str, str]:
    return {**scrubbed(os.environ), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}


def choose(home: Path) -> str | None:
    """None if no `temporal` is installed. Raises if none of those that are can use the file."""
    history, maker = home / "temporal.db", _maker(home)
    if not history.exists():
        return next(_installed(), None)
    columns = _columns(history)
    earlier = [maker.path, str(maker.copy_path)] if maker else []
    if maker and maker.columns == _digest(*columns):
        for program in earlier if maker.is_in_place() else earlier[1:]:
            if _version(program) == maker.version:
                return program
    programs = list(dict.fromkeys([*filter(os.path.exists, earlier), *_installed()]))
    usable = None
    for program in programs:
        needed = _columns_made_by(program)
        if needed and needed == columns:
            return program
        if needed and needed < columns:
            usable = usable or program
    if usable or not programs:
        return usable
    wanted = one_line(maker.version) if maker else "the version that made it"
    raise BackoutError(
        f"{history} was made by another version of Temporal, and {', '.join(programs)} cannot "
        f"use it. Put {wanted} anywhere on PATH, or {START_AFRESH}."
    )


def remember(home: Path, program: str, server: Process) -> None:
    """Note what runs on the home's history. `program` may be a version manager's stand-in."""
    version = _version(program)
    with suppress(psutil.Error, OSError):
        running = psutil.Process(server.pid).exe()
        if not os.path.samefile(running, program) and _version(running) == version:
            program = running
    path, status = os.path.realpath(program), os.stat(program)
    if not (version and path.isprintable()):
        return
    maker = Maker(
        path=path,
        size=status.st_size,
        modified=status.st_mtime_ns,
        version=version,
        columns=_digest(*_columns(home / "temporal.db")),
    )
    if maker != _maker(home):
        replace(str(home / MAKER_FILE), [maker.model_dump_json().encode()], None)
    _keep_copy(home, maker)


def _keep_copy(home: Path, maker: Maker) -> None:
    """For when it is upgraded or removed. A link would not survive being written over."""
    kept = maker.copy_path
    if kept.exists() or Path(maker.path).is_relative_to(os.path.realpath(fetched_temporal())):
        return
    kept.parent.mkdir(parents=True, exist_ok=True)
    draft = kept.with_name("draft")
    with locked(str(kept.with_name("lock"))):
        floor = read_settings(home).store.min_free_mb * 1e6
        if kept.exists() or shutil.disk_usage(kept.parent).free < 2 * maker.size + floor:
            return
        try:
            shutil.copy(maker.path, draft)
            if maker.is_in_place():
                draft.replace(kept)
        finally:
            draft.unlink(missing_ok=True)


def check_history(history: Path) -> None:
    (verdict,) = _read(history, "PRAGMA quick_check(1)")
    if verdict != "ok":
        raise _damaged(history, verdict)


def free_port(wanted: int = 0) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _maker(home: Path) -> Maker | None:
    with suppress(OSError, ValidationError):
        return Maker.model_validate_json((home / MAKER_FILE).read_bytes())
    return None


def _installed() -> Iterator[str]:
    for folder in (*os.get_exec_path(), f"{fetched_temporal()}/bin"):
        if program := shutil.which("temporal", path=folder):
            yield os.path.abspath(program)


def _version(program: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(
            [program, "--version"],
            env=server_environment(),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_ANSWER_SECONDS,
        )
        return said.decode(errors="replace").strip()
    return ""


def _columns(history: Path) -> set[str]:
    return _read(
        history,
        "SELECT t.name || '.' || c.name FROM sqlite_master t, pragma_table_xinfo(t.name) c"
        " WHERE t.type = 'table' AND t.rootpage AND t.name NOT LIKE 'sqlite_%'",
    )


def _read(history: Path, query: str) -> set[str]:
    try:
        with closing(sqlite3.connect(f"{history.as_uri()}?mode=ro", uri=True)) as database:
            return {row[0] for row in database.execute(query)}
    except sqlite3.Error as error:
        raise _damaged(history, str(error)) from None


def _damaged(history: Path, verdict: str) -> BackoutError:
    return BackoutError(
        f"{history} is damaged: {' '.join(verdict.split())}. Restore the home from a backup, or "
        f"{START_AFRESH}."
    )


def _columns_made_by(program: str) -> set[str]:
    """It is tried on a new file, so that the wrong one never touches the home's."""
    with tempfile.TemporaryDirectory(prefix="backout-") as folder, suppress(OSError, BackoutError):
        made = Path(folder, "trial.db")
        where = ("--ip", "127.0.0.1", "--port", str(free_port()), "--db-filename", str(made))
        with subprocess.Popen(
            [program, "server", "start-dev", "--headless", *where],
            env=server_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as server:
            overdue = threading.Timer(_ANSWER_SECONDS, os.killpg, (server.pid, signal.SIGKILL))
            overdue.start()
            try:
                # It prints its address once it serves.
                serves = any(where[3].encode() in line for line in server.stdout or ())
            finally:
                overdue.cancel()
                os.killpg(server.pid, signal.SIGKILL)
        return _columns(made) if serves else set()
    return set()


def _digest(*texts: str) -> str:
    return hashlib.sha256(repr(sorted(texts)).encode()).hexdigest()[:16]
