"""A SQLite database and the logs beside it are one thing: apart, each loses or corrupts rows."""

import os
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from backout.compensations.files.entry import COPIED, Differences, Entry, read_entry, same
from backout.store.blobs import Blobs, chunks_of, reference

LOGS = ("-wal", "-journal")
SIDECARS = (*LOGS, "-shm")
"""SQLite rebuilds the last from the first."""
Files = Mapping[str, Entry | None]
"""A database's files by the ends of their names, its own being empty."""
_HEADER = b"SQLite format 3\0"
_READ_AT_MOST = 100_000_000


def is_database(path: str | None) -> bool:
    """Whether the file on disk is one. An encrypted one is known by its logs."""
    if not (path and os.path.isfile(path)):
        return False
    try:
        with open(path, "rb") as stream:
            return stream.read(len(_HEADER)) == _HEADER or os.path.lexists(f"{path}-wal")
    except OSError:
        return False


def database_of(path: str) -> str | None:
    """The database that a file with this name would belong to."""
    return next((path.removesuffix(end) for end in SIDECARS if path.endswith(end)), None)


def take_sidecars(differences: Differences, blobs: Blobs) -> dict[str, Differences]:
    """Move each changed database's logs out of the differences, and put the database in."""

    def states(path: str) -> tuple[Entry | None, Entry | None]:
        if path in differences:
            return differences[path]
        return (entry := read_entry(path, blobs, _READ_AT_MOST)), entry

    found = {}
    changed = [path for path, both in differences.items() if not same(*both)]
    logged = {path for path in changed if any(os.path.lexists(path + end) for end in LOGS)}
    for path in logged | set(filter(None, map(database_of, changed))):
        main = states(path)
        logs = {end: both for end in SIDECARS if any(both := states(path + end))}
        kinds = {entry.type for entry in main if entry}
        only_by_name = logs.keys() == {"-journal"} and not _has_header(path, main, blobs)
        if not kinds or kinds - {"file", "large"} or only_by_name:
            continue
        for end in logs:
            differences.pop(path + end, None)
        written = any(_content(a) != _content(b) for end, (a, b) in logs.items() if end in LOGS)
        if written or not same(*main):
            differences[path], found[path] = main, logs
    return found


def same_rows(one: Files, other: Files, blobs: Blobs) -> bool:
    """Closing a database moves its log into it, which changes both files and no row."""
    if all(_content(one.get(end)) == _content(other.get(end)) for end in ("", *LOGS)):
        return True
    logged = any(_content(files.get(end)) for files in (one, other) for end in LOGS)
    return (
        logged and (closed := _closed(one, blobs)) is not None and closed == _closed(other, blobs)
    )


def is_torn(files: Files, blobs: Blobs) -> bool:
    """Files that were copied while a program wrote to them may not belong together."""
    main, logged = files.get(""), any(_content(files.get(end)) for end in LOGS)
    return logged and _has_header("", (main, None), blobs) and _closed(files, blobs) is None


def _closed(files: Files, blobs: Blobs) -> str | None:
    """A reference for the database as SQLite would leave it. None if it cannot be read."""
    present = {end: entry for end in ("", *LOGS) if (entry := files.get(end))}
    if "" not in present or any(entry.type != "file" for entry in present.values()):
        return None
    with tempfile.TemporaryDirectory(dir=blobs.temporary) as folder:
        path = Path(folder, "copy")
        for end, entry in present.items():
            with open(f"{path}{end}", "wb") as copy:
                copy.writelines(blobs.stream(entry.content))
        try:
            with closing(sqlite3.connect(path)) as database:
                if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    return None
        except sqlite3.OperationalError:
            pass  # It needs an extension or a collation of its own program's.
        except sqlite3.DatabaseError:
            return None
        with path.open("rb") as stream:
            return None if os.path.lexists(f"{path}-wal") else reference(chunks_of(stream))


def _has_header(path: str, states: tuple[Entry | None, Entry | None], blobs: Blobs) -> bool:
    copies = (entry.content for entry in states if entry and entry.type == "file")
    return is_database(path) or any(next(blobs.stream(c), b"").startswith(_HEADER) for c in copies)


def _content(entry: Entry | None) -> str | None:
    """An empty log is as good as none."""
    return entry.content if entry and (entry.size or entry.type not in COPIED) else None
