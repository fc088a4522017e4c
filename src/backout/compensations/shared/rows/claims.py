"""The writes that a step's command accounts for, going by its SQL and by what follows from that."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from backout.compensations.shared.rows.migrations import is_ledger
from backout.compensations.shared.rows.pages import pairs
from backout.compensations.shared.rows.tables import TableChange, exact
from backout.store.blobs import Blobs

Verb = Literal["inserted", "updated", "deleted"]
Writes = set[tuple[str, Verb]]
"""Each is a table's name, and what was done to some of its rows."""
VERBS: tuple[Verb, ...] = ("inserted", "updated", "deleted")

_NAME = r"""(?:[\\"'`\[]*["`\[][^"`\]\n]{1,128}["`\]]|[\w$]+)['"]*"""
_TABLE = rf"(?:only\s+)?(?:{_NAME}\.)?{_NAME}"
_STATEMENT = re.compile(
    r"\b(?=(insert(?:\s+or\s+\w+)?\s+into|(?:replace|merge)\s+into|copy|update(?:\s+or\s+\w+)?"
    rf"|delete\s+from|truncate(?:\s+table)?)\s+({_TABLE}(?:\s*,\s*{_TABLE})*))"
)
_EMPTYING = re.compile(
    rf"\btruncate(?:\s+table)?\s+({_TABLE}(?:\s*,\s*{_TABLE})*)"
    rf"|\bdelete\s+from\s+((?>{_TABLE}))(?!\s+[a-z])"
)
_UPSERT = re.compile(r"\bdo\s+update\b|\bconflict\s+replace\b")
_BOOKKEEPING = ("ar_internal_metadata", "django_content_type", "auth_permission")
"""What a migration tool fills besides its list of migrations."""


@dataclass
class Layout:
    """What ties a database's tables together. All is by table's name."""

    parents: dict[str, set[str]] = field(default_factory=dict)
    """The tables that its foreign keys refer to."""
    wholes: dict[str, set[str]] = field(default_factory=dict)
    """The tables that it is a partition or an heir of."""
    triggers: dict[str, str] = field(default_factory=dict)
    """The SQL that a write to it may run."""
    remade: Collection[str] = ()
    """Those that the step dropped and made again."""
    schema_changed: bool = False


def writes_of(change: TableChange) -> Writes:
    return {(change.name, verb) for verb in VERBS if getattr(change, verb)}


def stated(text: str, tables: Sequence[TableChange], layout: Layout) -> Writes:
    """What the text's SQL, and the triggers that this fires, say that they do."""
    said = _statements(text)
    waiting = {_bare(name): sql for name, sql in layout.triggers.items()}
    while True:
        found = {write for each in tables for write in _stated_of(each, said, layout)}
        fired = ({name for name, _ in said} | {_bare(name) for name, _ in found}) & waiting.keys()
        if not fired:
            return found
        said |= _statements("\n".join(map(waiting.pop, fired)))


def structural(tables: Sequence[TableChange], layout: Layout) -> Writes:
    """The rows of tables that came or went, and a migration tool's own."""

    def is_own(change: TableChange) -> bool:
        came_or_went = not (change.before and change.after) or change.name in layout.remade
        return came_or_went or is_a_tools(change.name)

    return {write for each in tables if is_own(each) for write in writes_of(each)}


def is_a_tools(table: str) -> bool:
    return is_ledger(table) or _bare(table) in _BOOKKEEPING


def is_emptied(text: str, table: str) -> bool:
    """Whether the text's SQL deletes every row of it."""
    lists = (first or second for first, second in _EMPTYING.findall(text.lower()))
    return any(_bare(table) == _bare(name) for names in lists for name in names.split(","))


def with_cascades(
    writes: Writes, tables: Sequence[TableChange], layout: Layout, blobs: Blobs
) -> Writes:
    """With what foreign keys may have done to the rows that referred to those."""
    found = set(writes)
    while True:
        size = len(found)
        for each in tables:
            parents, left = layout.parents.get(each.name, ()), writes_of(each) - found
            if any((name, "deleted") in found for name in parents):
                found |= left & {(each.name, "deleted")}
                if (each.name, "updated") in left and _only_cleared(each, blobs):
                    found.add((each.name, "updated"))
        if len(found) == size:
            return found


def _statements(text: str) -> Writes:
    found: Writes = set()
    for head, names in _STATEMENT.findall(text := text.lower()):
        verbs: Collection[Verb] = ["inserted"]
        if "replace" in head or head.startswith("merge"):
            verbs = VERBS
        elif head.startswith(("delete", "truncate")):
            verbs = ["deleted"]
        elif head.startswith("update"):
            verbs = ["updated"]
        found |= {(_bare(name), verb) for name in names.split(",") for verb in verbs}
    inserts = [name for name, verb in found if verb == "inserted"]
    return found | {(name, "updated") for name in (inserts if _UPSERT.search(text) else ())}


def _stated_of(change: TableChange, said: Writes, layout: Layout) -> Iterator[tuple[str, Verb]]:
    names = {
        change.name,
        (change.before or change.table).name,
        *_wholes(change.name, layout.wholes),
    }
    verbs = {verb for verb in VERBS for name in names if (_bare(name), verb) in said}
    # A row with no key, or with a new one, is updated by going and coming. And the reverse.
    moved = "updated" in verbs and change.deleted and change.inserted == change.deleted
    if moved or verbs >= {"deleted", "inserted"}:
        verbs = set(VERBS)
    return (write for write in writes_of(change) if write[1] in verbs)


def _wholes(name: str, wholes: Mapping[str, set[str]]) -> Iterator[str]:
    for each in wholes.get(name, ()):
        yield from (each, *_wholes(each, wholes))


def _bare(name: str) -> str:
    """Without its schema, and the quotes of SQL and of the shell."""
    name = re.sub(r"^\s*only\s+", "", name.lower())
    return name.rpartition(".")[2].strip().strip("\\\"'`[]")


def _only_cleared(change: TableChange, blobs: Blobs) -> bool:
    """Whether each update only set columns to NULL or their default, as a foreign key does."""
    columns = change.table.columns
    return change.before == change.after and all(
        exact(was) == exact(now) or now in (None, column.fill)
        for old, new in pairs(change, blobs)
        if old is not None and new is not None
        for was, now, column in zip(old, new, columns, strict=True)
    )
