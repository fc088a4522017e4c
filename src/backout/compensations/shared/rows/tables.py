"""Values, rows and tables, and the record of what changed in one table."""

import base64
import json
import marshal
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from backout.model.base import Payload

Value = int | float | str | bytes | None
"""Text that is not UTF-8 is a `str` decoded with `surrogateescape`."""
Row = tuple[Value, ...]
Pair = tuple[Row | None, Row | None]
"""A row in the columns before, and in the columns after. None where it is absent."""
Picker = Callable[[Row], Row]


def exact(value: Any) -> bytes:
    """Equal only for the same values of the same types: 1, 1.0 and '1' differ, and NaN is NaN.

    It is for comparing and for scratch files. Another Python may spell it otherwise.
    """
    # Later versions of the format depend on which objects are shared.
    return marshal.dumps(value, 2)


def to_json(value: Any) -> str:
    return json.dumps(
        value,
        separators=(",", ":"),
        check_circular=False,
        default=lambda raw: {"bytes": base64.b64encode(raw).decode()},
    )


def from_json(text: str | bytes) -> Any:
    return json.loads(text, object_hook=lambda raw: base64.b64decode(raw["bytes"]))


def picker(places: Sequence[int]) -> Picker:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


Stored = Annotated[
    Value,
    PlainValidator(lambda v: from_json(v["json"]) if isinstance(v, dict) else v),
    PlainSerializer(lambda v: None if v is None else {"json": to_json(v)}),
]


class Column(Payload):
    id: str
    """Pairs it across a step, even if it was renamed."""
    name: str
    type: str = ""
    fill: Stored = None
    """What a row reads as if nobody gave it a value here: a constant default, or else None.
    It is nobody's data, so it does not keep an added column from being dropped."""


class Table(Payload):
    """A table at one moment. Its rows have a value for each column, in this order."""

    id: str
    """Pairs it across a step, even if it was renamed."""
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """The ids of the columns that tell rows apart, if any do. A row with a NULL there is known
    only by all of its values, like a row of a table with no key."""

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(column.id for column in self.columns)

    def pick(self, ids: Sequence[str]) -> Picker:
        """Takes these columns from a row."""
        return picker([self.ids.index(each) for each in ids])

    def adapt(self, source: "Table | None") -> Picker:
        """Turns a row of `source` into one of this table. A column that it lacks gets its fill."""
        known = source.ids if source else ()
        if known == self.ids:
            return tuple
        fills = tuple(column.fill for column in self.columns)
        take = picker(
            [
                known.index(each) if each in known else len(known) + n
                for n, each in enumerate(self.ids)
            ]
        )
        return lambda row: take(row + fills)


class TableChange(Payload):
    """What changed in one table. `pairs` reads its rows, and `writes` says how to make them so."""

    format: int = 1
    before: Table | None
    after: Table | None
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    carried: int = 0
    """Rows that are stored only for their values in a column that was added or dropped."""
    stayed: int = 0
    """Unchanged rows with no key, stored so that an undo can count a changed row's copies.
    With a converted column, all unchanged rows."""
    converted: tuple[str, ...] = ()
    """The ids of columns that got another type, and not by a plain cast as far as the rows show.
    Every row is then stored, so that a later value can be told from the step's."""
    pages: tuple[str, ...] = ()
    """References to JSON lists of pairs."""
    filled: tuple[tuple[int, Stored], ...] = ()
    """The place in `after` of each added column in which the step gave every row one value, and
    that value. It is a default that the app keeps to itself, as Django does."""

    @property
    def table(self) -> Table:
        """As it was last seen."""
        table = self.after or self.before
        assert table
        return table

    @property
    def id(self) -> str:
        return self.table.id

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def key(self) -> tuple[str, ...]:
        """What pairs its rows. Nothing does if the table's key itself was changed."""
        changed = self.before and self.after and set(self.before.key) != set(self.after.key)
        return () if changed else self.table.key

    @property
    def shared(self) -> tuple[str, ...]:
        """The ids of the columns on both sides, or on the only one."""
        earlier = set((self.before or self.table).ids)
        return tuple(each for each in self.table.ids if each in earlier)

    @property
    def added(self) -> tuple[Column, ...]:
        shared = set(self.shared)
        return tuple(each for each in self.table.columns if each.id not in shared)

    @property
    def dropped(self) -> tuple[Column, ...]:
        columns, shared = (self.before or self.table).columns, set(self.shared)
        return tuple(each for each in columns if each.id not in shared)

    @property
    def fillers(self) -> dict[str, Value]:
        """`filled`, by the columns' ids."""
        return {self.table.ids[place]: value for place, value in self.filled}

    @property
    def rows(self) -> int:
        return self.inserted + self.updated + self.deleted + self.carried

    @property
    def empty(self) -> bool:
        """Neither a row nor the table changed."""
        return not self.rows and self.before == self.after


def identifier(table: Table, key: Sequence[str], shared: Sequence[str]) -> Callable[[Row], Row]:
    """What a row is known by: its key, or else None and its exact values in `shared`."""
    of_key, of_shared = table.pick(key), table.pick(shared)

    def identify(row: Row) -> Row:
        found = of_key(row)
        return found if found and None not in found else (None, exact(of_shared(row)))

    return identify


def plain(values: Row) -> Row:
    """With 1.0 as 1, since a database's index takes them for one value."""
    for value in values:
        if type(value) is float:
            return tuple(int(v) if type(v) is float and v.is_integer() else v for v in values)
    return values
