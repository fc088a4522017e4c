"""What an undo does to a database, in the same words for every system. Only names and counts."""

from collections.abc import Sequence

from backout.compensations.shared.rows.tables import TableChange
from backout.model.text import count, listed, one_line

_MOST = 10
_PRESENT = {
    "deleted": "delete",
    "updated": "update",
    "inserted": "insert",
    "restored": "restore",
    "dropped": "drop",
    "added": "add",
    "renamed": "rename",
    "changed": "change",
    "reordered": "reorder",
    "created": "create",
}


def restoring(database: str, *, schema: bool, rows: bool) -> str:
    """For `Finding.reverse` and `Reversal.summary`."""
    what = " and ".join(["schema"] * schema + ["rows"] * (rows or not schema))
    return f"restore the {what} of database {database}"


def nothing_to_do(left: str) -> str:
    """The summary of an undo that writes nothing. `left` is what it holds back."""
    return "nothing more can go back" if left else "already as before"


def effects(writes: Sequence[TableChange], schema: Sequence[str], *, done: bool) -> list[str]:
    """A line for each table and each change of `schema`, as in `dropped table users`.

    What destroys comes first. A plan's lines say "will", so that none is taken for the step's.
    """

    def tense(words: str) -> str:
        verb, _, rest = words.partition(" ")
        return words if done else f"{_PRESENT.get(verb, verb)} {rest}"

    will = "" if done else "will "
    tables = sorted(
        (each for each in writes if each.rows),
        key=lambda each: (-each.deleted, not (each.carried and each.dropped), -each.rows),
    )
    rows = [f"{t.name}: {will}{', '.join(map(tense, _parts(t)))}" for t in tables[:_MOST]]
    if rest := tables[_MOST:]:
        deleted, inserted = sum(t.deleted for t in rest), sum(t.inserted for t in rest)
        updated = sum(t.rows for t in rest) - deleted - inserted
        said = ", ".join(map(tense, _counted(deleted, updated, inserted)))
        rows.append(f"{count(len(rest), 'more table')}: {will}{said}")

    def shown(changes: list[str], most: int) -> list[str]:
        more = [f"and {count(len(changes) - most, 'more such change')}"] if changes[most:] else []
        return [will + tense(each) for each in changes[:most]] + more

    drops = [each for each in schema if each.startswith("dropped ")]
    others = [each for each in schema if not each.startswith("dropped ")]
    return [one_line(each) for each in (*shown(drops, 6), *rows, *shown(others, 4))]


def _counted(deleted: int, updated: int, inserted: int) -> list[str]:
    found = {"deleted": deleted, "updated": updated, "inserted": inserted}
    return [f"{verb} {count(number, 'row')}" for verb, number in found.items() if number]


def _parts(change: TableChange) -> list[str]:
    parts = _counted(change.deleted, change.updated, change.inserted)
    for verb, columns in (("dropped any", change.dropped), ("restored the", change.added)):
        if columns and change.carried:
            names = listed(each.name for each in columns)
            parts.append(f"{verb} values of {names} in {count(change.carried, 'row')}")
    return parts or [f"updated {count(change.rows, 'row')}"]
