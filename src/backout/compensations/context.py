"""What a recorder or a compensation may use."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from backout.model.change import Finding
from backout.model.errors import BackoutError
from backout.store.blobs import Blobs


def last_act(history: Sequence[Finding]) -> str | None:
    """Whether the task last created or deleted the thing."""
    return next((c.effect for c in reversed(history) if c.effect in ("create", "delete")), None)


class Chosen(NamedTuple):
    """A change that a rollback is to undo."""

    change: Finding
    forced: bool


@dataclass(frozen=True)
class Context:
    """The worker serves many callers from threads, so nothing here is process-wide.

    Never read `os.environ`, and never rely on the worker's current folder.
    """

    blobs: Blobs
    env: Mapping[str, str]
    """The caller's environment, without shims on its PATH. In a rollback it is the environment
    that the approver handed over, or else the worker's own, which holds no credentials."""
    recorded: Callable[[str], Sequence[Finding]] = lambda _id: ()
    """The task's changes to the thing with this id, oldest first."""
    selected: frozenset[str] = frozenset()
    """In a rollback: the ids of all selected changes."""
    everything: bool = False
    """In a rollback: whether the filter is `all`."""
    memo: dict[str, Any] = field(default_factory=dict)
    """Scratch memory that lasts for one plan, one batch of undos or one recorded call."""
    started: Callable[[int], None] = lambda _pid: None
    """Told the process id of each program that `run` starts."""
    intend: Callable[[Sequence[Finding]], None] = lambda _redo: None
    """In `Compensation.undo`: durably replaces the stored redo. It is for an undo that knows
    exactly what it writes only under its own lock, and calls this before it commits."""
    cut_off: Sequence[Finding] = ()
    """In `Compensation.undo`: the redo that an attempt had stored when the worker died."""
    bundle: Sequence[Chosen] = ()
    """In a rollback: the changes that share this one's `Compensation.bundle` and its `memo`,
    itself included, newest first. Each has another id. If it is empty, the change is alone."""
    chosen: Callable[[str], Sequence[Chosen]] = lambda _id: ()
    """In a rollback: the changes with this id that it has yet to undo, newest first. Those that
    are known to be held back are left out."""
    keep_theirs: bool = False
    """In a rollback: where the change conflicts with later work, that work is to stay and the
    rest is to go back. `Reversal.left` then says what stays."""

    def made(self, change_id: str) -> bool:
        """Whether this task created the thing. Once it is deleted, its name may be anyone's."""
        history = self.recorded(change_id)
        return bool(history) and history[0].effect == last_act(history) == "create"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder, removed afterwards."""
        with tempfile.TemporaryDirectory(dir=self.blobs.temporary) as folder:
            yield Path(folder)

    def which(self, program: str) -> str | None:
        """The real program, as the caller's PATH finds it."""
        return shutil.which(program, path=self.env.get("PATH"))

    def program(self, recorded: str, name: str) -> str:
        """The program that a step ran, or the one on PATH if that is gone."""
        return recorded if os.access(recorded, os.X_OK) else self.which(name) or name

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program with no terminal. `env`, if given, replaces the whole environment."""
        name = Path(argv[0]).name
        try:
            with subprocess.Popen(
                argv,
                cwd=cwd,
                env=dict(self.env if env is None else env),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process:
                try:
                    self.started(process.pid)
                    streams = process.communicate(stdin, timeout)
                except BaseException:
                    process.kill()
                    raise
        except subprocess.TimeoutExpired:
            raise BackoutError(f"{name} gave no answer in {timeout:g} seconds.") from None
        except OSError as error:
            raise BackoutError(f"Cannot run {name}: {error}. Check that it is on PATH.") from None
        out, err = (raw.decode(errors="surrogateescape") for raw in streams)
        return subprocess.CompletedProcess(argv, process.returncode, out, err)
