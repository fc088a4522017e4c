"""The record of what one step did to one database."""

from typing import NamedTuple, Self

from backout.compensations.files.entry import Entry
from backout.compensations.files.record import display, file_id
from backout.compensations.shared.rows import TableChange
from backout.compensations.sqlite.reading import Schema
from backout.model.base import Payload
from backout.model.change import Finding

KIND = "sqlite:database"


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
    """Copies of its files before and after, by the ends of their names. A redo has none."""

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls.model_validate(finding.data)

    @property
    def name(self) -> str:
        return display(self.root, self.path)

    def finding(self, *notes: str) -> Finding:
        """It has the id of the file, so that whatever goes by paths finds it."""
        return Finding(
            kind=KIND,
            id=file_id(self.path),
            effect="update",
            label=f"changed database {self.name}",
            reverse=f"take the changes out of database {self.name}",
            reversibility="exact",
            notes=notes,
            data=self.model_dump(mode="json"),
        )
