"""A step's change to a SQLite database, apart from what other programs wrote meanwhile."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from backout.compensations.files import database_states
from backout.compensations.files.database_files import WITH_ROWS, Locked, copied
from backout.compensations.files.databases import Files, is_whole, restored, same_bytes, sides
from backout.compensations.files.record import file_id
from backout.compensations.shared.rows import TableChange
from backout.compensations.shared.rows.claims import Layout
from backout.compensations.shared.rows.whose import Part, Signs, divide
from backout.compensations.shared.rows.writers import at_risk, others_tables, warnings
from backout.compensations.sqlite.comparing import UNREADABLE, comparison, comparison_of
from backout.compensations.sqlite.reading import folded, words
from backout.compensations.sqlite.record import DatabaseRecord, TablePair
from backout.compensations.sqlite.schema import HEADER, is_virtual
from backout.model.change import ACCOUNTED_FOR, Finding
from backout.model.errors import StoreError
from backout.store.blobs import Blobs

_JUST_BEFORE_SECONDS, _LATELY_SECONDS = 10, 60


def divided(
    change: Finding, text: str, seen: str | None, began: float, blobs: Blobs
) -> Iterator[tuple[Finding, str | None]]:
    """Oldest first, each with why it may be someone else's work."""
    record = DatabaseRecord.of(change)
    before, _ = sides(record.files)
    between = _written_between(record.path, before, began, blobs)
    others = others_tables(change.id, blobs, between or ())
    quiet = began - max((e.mtime for e in before.values() if e and e.size), default=0) / 1e9
    crowded = bool(between) and quiet < _JUST_BEFORE_SECONDS
    if between is None and quiet < _LATELY_SECONDS:
        # Someone has just written to it, and no copy shows where.
        others |= {each.before.name for each in record.tables if each.before}
    client = os.path.basename(record.path) in text
    signs = Signs(text, others, seen, crowded, client=client, seconds=time.time() - began)
    first, *rest = parts = divide(record.tables, _layout(record), signs, blobs)
    if not rest or _has_shadows(record):
        doubt = next((each.doubt for each in parts if each.doubt), None)
        notes = dict.fromkeys([*first.notes, *[ACCOUNTED_FOR] * bool(rest and not first.doubt)])
        yield Part(record.tables, doubt, tuple(notes)).judged(change)
        return
    own = record.model_copy(update={"tables": first.tables, "exact": False})
    yield first.judged(own.finding(*change.notes))
    later = {
        "before": record.after,
        "files": {end: (new, new) for end, (_, new) in record.files.items()},
        "pairs": tuple(
            TablePair(id, name, name, tuple((c, new, new) for c, _, new in columns if new))
            for id, _, name, columns in record.pairs
            if name
        ),
    }
    for part in rest:
        others_rows = own.model_copy(update={**later, "tables": part.tables})
        yield part.judged(others_rows.finding(*change.notes))


def plan_warnings(path: str, writes: Sequence[TableChange], blobs: Blobs) -> list[str]:
    """Of the tables that others wrote to between steps, or have written to since the last."""
    others, known = others_tables(file_id(path), blobs), database_states.recall(path, blobs)
    unknown = {each.name for each in at_risk(writes)} - others
    if known and unknown - {*known.undone} and _was_written(path, known.files):
        with (
            suppress(*UNREADABLE, StoreError, Locked),
            restored(known.files, blobs) as old,
            copied(path, blobs) as new,
            comparison_of(old, new) as both,
        ):
            others |= {each.name for each in both.tables(blobs) if each.rows} - {*known.undone}
    return warnings(writes, others)


def _was_written(path: str, files: Files) -> bool:
    for end in WITH_ROWS:
        with suppress(OSError):
            status, entry = os.lstat(path + end), files.get(end)
            if status.st_size and status.st_mtime_ns != (entry and entry.mtime):
                return is_whole(files)
    return False


def _written_between(path: str, before: Files, began: float, blobs: Blobs) -> set[str] | None:
    """The tables that others wrote to before the step. None if there is no copy to tell."""
    known = database_states.recall(path, blobs)
    if not (known and is_whole(known.files) and is_whole(before)):
        return None
    if known.by_a_step and known.since > began:
        return set()
    if same_bytes(known.files, before):
        return set() if known.by_a_step else None
    with (
        suppress(*UNREADABLE, StoreError),
        comparison(known.files, before, blobs) as both,
    ):
        written = {each.name for each in both.tables(blobs) if each.before and each.rows}
        return written - {*known.undone}
    return None


def _layout(record: DatabaseRecord) -> Layout:
    old, new = (
        (set(e.objects), [getattr(e, n) for n in HEADER]) for e in (record.before, record.after)
    )
    layout = Layout(schema_changed=old != new)
    names = {folded(p.before): p.after or p.before for p in record.pairs if p.before}
    for each in record.before.objects:
        name = names.get(folded(each.table), each.table)
        if each.type == "trigger":
            layout.triggers[name] = f"{layout.triggers.get(name, '')}\n{each.sql}"
        elif each.type == "table":
            far = (word for last, word in pairwise(words(each.sql)) if last == "references")
            layout.parents[name] = {names[word] for word in far if word in names}
    return layout


def _has_shadows(record: DatabaseRecord) -> bool:
    """Those of a virtual table that cannot be read go back only from a whole copy."""
    owners = tuple(f"{each.name}_" for each in record.after.objects if is_virtual(each))
    return any(each.name.startswith(owners) for each in record.tables)
