"""What takes a schema back: statements for one transaction, with rows written in the middle."""

from dataclasses import dataclass, field
from typing import NamedTuple

from backout.compensations.postgres.catalog import Catalog


class Statement(NamedTuple):
    sql: str
    """It may be several statements. Run it with no arguments."""
    thing: str
    """What it is for, by name: "NOT NULL on users.email"."""
    id: str = ""
    """That thing's id in `SchemaPlan.result`, or in `now` if it goes."""
    optional: bool = False
    """Later rows may break it, or the role may lack the right. Run it in a savepoint. If it fails
    try `fallback`, or else leave it off, and say so. If any other statement fails, roll back."""
    fallback: str | None = None
    """The same constraint as NOT VALID."""
    finish: str | None = None
    """What the user runs to validate the fallback, once the rows are put right."""
    refusal: str | None = None
    """If it fails on the data (SQLSTATE class 22 or 23), that is a conflict, in these words."""


class SchemaConflict(NamedTuple):
    message: str
    """Names only. If it is forcible, it says what force does."""
    forcible: bool = True


@dataclass(frozen=True)
class SchemaPlan:
    """With conflicts, the statements are those of a forced undo. Never run them if one of the
    conflicts is not forcible.

    Between the halves, tables and columns have the names of `result`. Rows are written to
    partitions, not through their parents. Columns that come back hold their default, or NULL.
    """

    result: Catalog
    """A thing that stays has its id in `now`. The redo is `reverse(now, result, ...)`."""
    before_rows: tuple[Statement, ...] = ()
    after_rows: tuple[Statement, ...] = ()
    conflicts: tuple[SchemaConflict, ...] = ()
    losses: tuple[str, ...] = ()
    """Sentences that say what will not be as it was. Names only."""
    ids: dict[str, str] = field(default_factory=dict)
    """For each id in `before` or `after`, the same thing's id in `now` and `result`. A table or
    column of `now` that `result` lacks is dropped: look for later data in it first."""
    staged: dict[str, str] = field(default_factory=dict)
    """Columns whose type goes back, by id, with their type between the halves: "text", or
    "bigint" among integers. Their values read as they did in `now`. Write the saved values as
    they are. The second half converts the column, and refuses to cut or round a value."""
    create_database: str | None = None
    """If the database is gone: run this from another, alone, then connect, read the catalog and
    call `reverse(before, None, now)` again. The other fields are a forecast until then."""
    binds: str = ""
    """A digest of the things in conflict, as they are now."""
    relabels: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each enum, the values that get their earlier names again."""


class Joined(NamedTuple):
    """Two steps as one. `pair(before, after)` pairs what the two steps paired."""

    before: Catalog
    after: Catalog
    older_ids: dict[str, str]
    """For each id in the older step's two catalogs, the same thing's id here."""
    newer_ids: dict[str, str]
