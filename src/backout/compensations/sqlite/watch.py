"""Turns a step's change to a database's files into a change of its rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from backout.compensations.files.databases import sides
from backout.compensations.files.entry import same
from backout.compensations.files.record import FileRecord
from backout.compensations.shared.rows import TableChange, pairs
from backout.compensations.shared.rows.pages import PageWriter
from backout.compensations.shared.rows.tables import exact
from backout.compensations.sqlite.comparing import UNREADABLE, comparison
from backout.compensations.sqlite.record import DatabaseRecord
from backout.model.change import Finding
from backout.model.errors import StoreError
from backout.model.text import listed
from backout.store.blobs import Blobs

_WHOLE = "so it goes back as a whole file"
_MOST_SET_ASIDE = 200_000


def by_rows(change: Finding, blobs: Blobs) -> list[Finding]:
    """What stands for a change for which `databases.may_have_rows` holds. After a checkpoint or
    a VACUUM that is nothing."""
    file = FileRecord.of(change)

    def whole(why: str) -> list[Finding]:
        return [change.model_copy(update={"notes": (*change.notes, f"{why}, {_WHOLE}")})]

    try:
        with comparison(*sides(file.files), blobs) as both:
            if both.is_damaged():
                return whole("the database is damaged")
            settings = both.changed_settings()
            record = DatabaseRecord(
                root=file.root,
                path=file.path,
                before=both.before,
                after=both.after,
                tables=tuple(both.tables(blobs)),
                pairs=tuple(both.pairs),
                files={
                    end: each for end, each in file.files.items() if end != "-shm" and any(each)
                },
            )
    except UNREADABLE:
        return whole("its rows cannot be read, as when a database is encrypted or damaged")
    except Exception as error:  # It must not cost the step its changes.
        why = (
            "the store is full or damaged"
            if isinstance(error, StoreError)
            else type(error).__name__
        )
        return whole(f"Backout could not compare its rows ({why})")
    if record.is_empty and settings:
        return whole(f"only its {listed(settings)} changed")
    stay = [f"an undo leaves its {listed(settings)} as the step set it"] if settings else []
    found = [] if record.is_empty else [record.finding(*change.notes, *stay)]
    assert file.before and file.after
    old = file.after._replace(
        mode=file.before.mode, owner=file.before.owner, xattrs=file.before.xattrs
    )
    if not same(old, file.after):
        found.append(replace(file, before=old, sidecars=None).finding(*change.notes))
    return found


def without_others(change: Finding, others: Iterable[Finding], blobs: Blobs) -> list[Finding]:
    """Take out the rows that other steps, which ran meanwhile, are known to have written."""
    record = DatabaseRecord.of(change)
    for other in map(DatabaseRecord.of, others):
        theirs = {(each.before, each.after): each for each in other.tables}
        left = (
            _without(each, theirs.get((each.before, each.after)), blobs) for each in record.tables
        )
        update: dict[str, object] = {"tables": tuple(each for each in left if not each.empty)}
        if (other.before, other.after, other.tables) == (
            record.before,
            record.after,
            record.tables,
        ):
            return []
        if update["tables"] != record.tables:
            record = record.model_copy(update=update | {"files": {}})
    is_left = record.tables or record.before.objects != record.after.objects
    return [record.finding(*change.notes)] if is_left or record.files else []


def _without(ours: TableChange, theirs: TableChange | None, blobs: Blobs) -> TableChange:
    if not theirs or ours.before != ours.after or theirs.rows > _MOST_SET_ASIDE:
        return ours
    known = Counter(hash(exact(each)) for each in pairs(theirs, blobs) if each[0] != each[1])
    writer = PageWriter(ours.before, ours.after, blobs)
    for each in pairs(ours, blobs):
        if known[name := hash(exact(each))]:
            known[name] -= 1
        else:
            writer.add(*each)
    return writer.finish()
