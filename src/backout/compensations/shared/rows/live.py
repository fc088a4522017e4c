"""What a merge asks of the database as it is now."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from backout.compensations.shared.rows.tables import Picker, Row, Table

Earlier = Callable[[str], tuple[Sequence[str], Iterable[Row]] | None]
"""A table's column ids and all its rows, from before the step. Both are empty if there was no such
table. None if they are not known."""


class ForeignKey(NamedTuple):
    """All by id. A row with a NULL in any of `columns` refers to nothing."""

    table: str
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    enforced: bool = True
    """If it is not, as in SQLite, force restores a row even though its parent is gone."""
    fold: Picker | None = None
    """Makes values equal that the database takes for equal, as under a collation."""
    only_parent: bool = True
    """False if `parent` is one partition among several, so that a child may refer to another."""


class UniqueKey(NamedTuple):
    """All by id. A row with a NULL in any of `columns` clashes with none.

    Leave out a partial index, or one on an expression. The database itself has the last word.
    """

    table: str
    columns: tuple[str, ...]
    fold: Picker | None = None
    """Makes values equal that the database takes for equal, as under a collation."""


class Live(Protocol):
    """One consistent view of a database. Tables and columns have the ids that the record uses.

    A merge finishes with each answer, or drops it, before it asks again.
    """

    def table(self, table: str) -> Table | None:
        """As it is now, or None. A column that was added since has an id of its own."""

    def is_empty(self, table: str) -> bool:
        """Nothing more is asked about the rows of an empty table."""

    def scan(self, table: str) -> Iterable[Row]:
        """All of its rows, as a stream."""

    def find(
        self, table: str, columns: Sequence[str], probes: Sequence[Row]
    ) -> Iterable[tuple[int, Row]]:
        """Each row whose `columns` equal a probe, after that probe's place in `probes`.

        There are at most a few thousand probes, and none holds a NULL.
        """

    def foreign_keys(self) -> Iterable[ForeignKey]:
        """Those of the whole database that will hold after the undo, and those that later rows
        may use to refer to a table which it drops."""

    def unique_keys(self) -> Iterable[UniqueKey]:
        """Those that hold now and will after the undo. Primary keys may be among them."""
