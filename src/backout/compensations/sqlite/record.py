"""The record of what one step did to one database."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from backout.compensations.files.entry import Entry
from backout.compensations.files.record import ROWS, display, file_id
from backout.compensations.shared.rows import TableChange, counts, restoring
from backout.compensations.sqlite.reading import Schema
from backout.model.base import Payload
from backout.model.change import Finding
from backout.model.text import count, one_line

KIND = ROWS
_NAMED = 3


class TablePair(NamedTuple):
    """One table's names before and after, None where it is absent. A rebuilt table is one table."""

    id: str
    """That of its `TableChange`, if it has one. It holds within this record only."""
    before: str | None
    after: str | None
    columns: tuple[tuple[str, str | None, str | None], ...] = ()
    """The id, and the names before and after, of each column that is not generated."""


class DatabaseRecord(Payload):
    """The database exists before and after: making, deleting or moving one is a file's change."""

    format: int = 1
    root: str
    path: str
    before: Schema
    after: Schema
    tables: tuple[TableChange, ...] = ()
    """Those whose rows, columns or name changed. `reading.Table.kind` says which have rows."""
    pairs: tuple[TablePair, ...] = ()
    """Every table that `reading.tables` lists, changed or not."""
    files: dict[str, tuple[Entry | None, Entry | None]] = {}  # noqa: RUF012
    """Copies of its files before and after, by the ends of their names. A redo borrows those of
    the change that it undid, which hold no later write."""
    orphans: TableChange | None = None
    """For a redo: the keys that had no parent before its undo, and may have none again."""
    is_redo: bool = False
    exact: bool = True
    """Whether the copies' virtual tables differ by this change and by nothing else."""

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls.model_validate(finding.data)

    @property
    def name(self) -> str:
        return display(self.root, self.path)

    @property
    def is_empty(self) -> bool:
        """A sequence that only moved on is no change, since an undo leaves it there."""
        states = (self.before, self.after)
        old, new = ((set(e.objects), e.user_version, e.application_id) for e in states)
        now = self.after.sequences
        set_back = any(now.get(name, 0) < at for name, at in self.before.sequences.items())
        return old == new and not self.tables and not set_back

    def finding(self, *notes: str) -> Finding:
        """It has the id of the file, so that whatever goes by paths finds it."""
        told = list(self._in_words())
        told[_NAMED:] = [f"{len(told) - _NAMED} more"] if len(told) > _NAMED else []
        has_rows = any(each.rows for each in self.tables)
        return Finding(
            kind=KIND,
            id=file_id(self.path),
            effect="update",
            label=f"changed database {self.name} ({one_line('; '.join(told) or 'sequences')})",
            reverse=restoring(self.name, schema=bool(self.schema_changes), rows=has_rows),
            reversibility="exact",
            notes=notes,
            data=self.model_dump(mode="json"),
        )

    @property
    def schema_changes(self) -> list[str]:
        return list(self.model_copy(update={"tables": ()})._in_words())

    def _in_words(self) -> Iterator[str]:
        """Names and counts only, since history holds them. What destroys comes first."""
        own = [each for each in self.pairs if each.before != each.after]
        rows = {each.id: each for each in self.tables}
        for pair in (each for each in own if not each.after):
            lost = rows[pair.id].deleted if pair.id in rows else 0
            yield f"dropped table {pair.before}" + f" with {count(lost, 'row')}" * bool(lost)
        columns = [(p.after, c) for p in self.pairs if p.before and p.after for c in p.columns]
        yield from (f"dropped {table}.{old}" for table, (_, old, new) in columns if not new)
        staying = (each for each in self.tables if each.before and each.after)
        yield from counts([each.model_copy(update={"carried": 0}) for each in staying], len(rows))
        for _, old, new, _ in (each for each in own if each.after):
            yield f"renamed table {old} to {new}" if old else f"added table {new}"
        for table, (_, old, new) in columns:
            if new and old != new:
                yield f"renamed {table}.{old} to {new}" if old else f"added {table}.{new}"
        told = {name for pair in own for name in pair[1:3]}
        told |= {table for table, (_, old, new) in columns if old != new}
        listed = {name for pair in self.pairs for name in pair[1:3]}
        was, now = ({o[:3]: o.sql for o in each.objects} for each in (self.before, self.after))
        for key in was | now:
            kind, name, table = key
            is_own = table not in told and (kind != "table" or name in listed)
            if is_own and was.get(key) != now.get(key):
                verb = "added" if key not in was else "changed" if key in now else "dropped"
                yield f"{verb} {kind} {name}"
        for name in ("user_version", "application_id"):
            if getattr(self.before, name) != getattr(self.after, name):
                yield f"set {name}"
