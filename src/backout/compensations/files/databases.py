"""A SQLite database and the logs beside it are one thing: apart, each loses or corrupts rows."""

import os
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from backout.compensations.files.database_files import LOGS as LOGS
from backout.compensations.files.database_files import WITH_ROWS, has_header, has_pages
from backout.compensations.files.entry import COPIED, Differences, Entry, read_entry, same
from backout.compensations.files.names import is_inside
from backout.compensations.files.record import FileRecord, records_of
from backout.model.change import Finding
from backout.model.errors import StoreError
from backout.store.blobs import DATABASE_HEADER, Blobs, chunks_of, reference

SIDECARS = (*LOGS, "-shm")
"""SQLite rebuilds the last from the first."""
Files = Mapping[str, Entry | None]
"""A database's files by the ends of their names, its own being empty."""
_READ_AT_MOST = 100_000_000
_CHUNKS_AT_ONCE = 8
_OF_A_TOOL = re.compile(r"/\.(coverage|testmondata|[^/]*cache|(hypothesis|nx|vs|idea|vscode)/)")
"""A tool's cache, which is not worth reading by rows."""


def is_database(path: str | None) -> bool:
    """Whether the file on disk is one. An encrypted one is known by its logs."""
    if not (path and os.path.isfile(path)):
        return False
    try:
        with open(path, "rb") as stream:
            return stream.read(len(DATABASE_HEADER)) == DATABASE_HEADER or os.path.lexists(
                f"{path}-wal"
            )
    except OSError:
        return False


def database_of(path: str) -> str | None:
    """The database that a file with this name would belong to."""
    return next((path.removesuffix(end) for end in SIDECARS if path.endswith(end)), None)


def holding_rows(path: str, size: int) -> str | None:
    """The database on disk that the path is, or is a log of."""
    if has_pages(size) and has_header(path):
        return path
    main = database_of(path)
    return main if main and has_header(main) and not is_other_than_a_file(path) else None


def is_other_than_a_file(path: str) -> bool:
    return os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path))


def is_copy(entry: Entry | None) -> bool:
    return entry is not None and entry.type == "file"


def completed(changed: Differences, state: Callable[[str], Entry | None]) -> Differences:
    """With the unchanged files of each database that has a changed one, each in its `state`."""
    mains = {holding_rows(path, new.size if new else 0) for path, (_, new) in changed.items()}
    paths = (main + end for main in mains if main for end in ("", *SIDECARS))
    return changed | {path: (entry := state(path), entry) for path in paths if path not in changed}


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
        if not kinds or kinds - {"file", "large", "locked"} or only_by_name:
            continue
        for end in logs:
            differences.pop(path + end, None)
        written = any(_content(a) != _content(b) for end, (a, b) in logs.items() if end in LOGS)
        if written or not same(*main):
            differences[path], found[path] = main, logs
    return found


def may_have_rows(record: FileRecord, blobs: Blobs) -> bool:
    """Whether it changed a database in the workspace that was there before, and still is."""
    states, name = (record.before, record.after), record.path.removeprefix(record.root)
    if not all(each and has_pages(each.size) for each in states) or _OF_A_TOOL.search(name):
        return False
    if record.clean or record.only_copy or not is_inside(record.path, record.root):
        return False
    before, after = sides(record.files)
    if not (is_whole(before) and is_whole(after)) or same_bytes(before, after):
        return False
    with suppress(StoreError):
        return bool(record.sidecars) or _has_header(record.path, states, blobs)
    return False


def goes_by_rows(record: FileRecord, state: Entry | None, blobs: Blobs) -> bool:
    """Whether that state of the record's file is a database whose rows a later step may change."""
    if not (state and is_copy(state) and has_pages(state.size)) or record.clean:
        return False
    if _OF_A_TOOL.search(record.path.removeprefix(record.root)):
        return False
    with suppress(StoreError):
        return _has_header("", (state, None), blobs)
    return False


def will_hold(found: Files, rows: Sequence[Finding], wanted: Files, blobs: Blobs) -> bool:
    """`hold_the_same`, once those changes of its rows have been undone in their order."""
    for each in rows:
        if not (records := records_of(each)):
            return True  # It is checked again once they are undone.
        earlier, later = sides(records[0].files)
        if hold_the_same(found, later, blobs):
            found = earlier
    return hold_the_same(found, wanted, blobs)


def has_content(files: Files) -> bool:
    return bool(files.get("")) or any(_content(files.get(end)) for end in LOGS)


def sides(files: Differences) -> tuple[Files, Files]:
    """Before and after."""
    return {end: old for end, (old, _) in files.items()}, {e: new for e, (_, new) in files.items()}


def hold_the_same(one: Files, other: Files, blobs: Blobs) -> bool:
    """`same_rows`, or the same tables and rows in other pages, as after an undo by rows."""
    if same_rows(one, other, blobs):
        return True
    from backout.compensations.sqlite import comparing  # Few undos need apsw loaded.

    return comparing.hold_the_same(one, other, blobs)


def same_bytes(one: Files, other: Files) -> bool:
    return all(_content(one.get(end)) == _content(other.get(end)) for end in WITH_ROWS)


def same_rows(one: Files, other: Files, blobs: Blobs) -> bool:
    """Closing a database moves its log into it, which changes both files and no row."""
    if same_bytes(one, other):
        return True
    logged = any(_content(files.get(end)) for files in (one, other) for end in LOGS)
    return (
        logged and (closed := _closed(one, blobs)) is not None and closed == _closed(other, blobs)
    )


def is_torn(files: Files, blobs: Blobs) -> bool:
    """Files that were copied while a program wrote to them may not belong together."""
    main, logged = files.get(""), any(_content(files.get(end)) for end in LOGS)
    return logged and _has_header("", (main, None), blobs) and _closed(files, blobs) is None


def is_whole(files: Files) -> bool:
    """Whether there is a copy of each file that holds rows."""
    return is_copy(files.get("")) and all(is_copy(e) for end in LOGS if (e := files.get(end)))


@contextmanager
def restored(files: Files, blobs: Blobs) -> Iterator[Path]:
    """A private database made of the copies."""
    with all_restored([files], blobs) as (path,):
        yield path


@contextmanager
def all_restored(states: Sequence[Files], blobs: Blobs) -> Iterator[list[Path]]:
    """`restored` for several states of one database, which is faster than one by one."""
    with tempfile.TemporaryDirectory(dir=blobs.temporary) as folder:
        paths = [Path(folder, f"copy{number}") for number in range(len(states))]
        for end in WITH_ROWS:
            both = zip(paths, states, strict=True)
            refs = {f"{path}{end}": e.content for path, files in both if (e := files.get(end))}
            with ExitStack() as stack:
                copies = [stack.enter_context(open(name, "wb")) for name in refs]
                _write_behind(copies, blobs.side_by_side(*refs.values()))
        yield paths


def _write_behind(copies: Sequence[BinaryIO], chunks: Iterator[tuple[bytes, ...]]) -> None:
    """Another thread writes each batch while this one unpacks the next."""

    def write(batch: list[tuple[bytes, ...]]) -> None:
        for copy, own in zip(copies, zip(*batch, strict=True), strict=True):
            copy.writelines(own)

    with ThreadPoolExecutor(1) as pool:
        writing = None
        while (batch := list(islice(chunks, _CHUNKS_AT_ONCE))) or writing:
            if writing:
                writing.result()
            writing = pool.submit(write, batch) if batch else None


def _closed(files: Files, blobs: Blobs) -> str | None:
    """A reference for the database as SQLite would leave it. None if it cannot be read."""
    if not is_whole(files):
        return None
    with restored(files, blobs) as path:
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
    return is_database(path) or any(
        next(blobs.stream(c), b"").startswith(DATABASE_HEADER) for c in copies
    )


def _content(entry: Entry | None) -> str | None:
    """An empty log is as good as none."""
    return entry.content if entry and (entry.size or entry.type not in COPIED) else None
