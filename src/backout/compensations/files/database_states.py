"""Each SQLite database as Backout last left it or first saw it. What differs is others' work."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from backout.compensations.files.entry import Entry, revive
from backout.store.blobs import Blobs

_REFERENCE = "sha256:"


class Known(NamedTuple):
    files: dict[str, Entry]
    """By the ends of their names. `gc` may have dropped the copies."""
    since: float
    by_a_step: bool
    undone: list[str]
    """The tables that an undo has written to since."""


def recall(path: str, blobs: Blobs) -> Known | None:
    if not (stored := blobs.recall(_key(path))):
        return None
    entries = ((end, revive(each)) for end, each in stored[0].items())
    files = {end: e._replace(content=_REFERENCE + e.content) for end, e in entries if e}
    return Known(files, *stored[1:])


def note(path: str, files: Iterable[tuple[str, Entry | None]], blobs: Blobs, *, step: bool) -> None:
    copies = {end: each for end, each in files if each and each.type == "file"}
    if step or ("" in copies and not recall(path, blobs)):
        _keep(path, Known(copies, time.time(), step, []), blobs)


def note_undo(path: str, tables: Iterable[str], blobs: Blobs) -> None:
    if known := recall(path, blobs):
        _keep(path, known._replace(undone=sorted({*known.undone, *tables})), blobs)


def _keep(path: str, known: Known, blobs: Blobs) -> None:
    """With no whole reference, which would keep the copies for ever."""
    files = {
        end: each._replace(content=each.content.removeprefix(_REFERENCE))
        for end, each in known.files.items()
    }
    with blobs.database.transaction(sync=False):
        blobs.remember(_key(path), [files, *known[1:]])


def _key(path: str) -> str:
    return f"database state {path!a}"
