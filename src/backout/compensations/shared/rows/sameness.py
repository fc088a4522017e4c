"""Telling an edited row from another that was given its number. In doubt it is another."""

import re
from collections.abc import Collection, Iterable, Sequence

from backout.compensations.shared.rows.tables import Column, Row, Table, Value, plain

_BIRTH = re.compile(
    r"(date_?)?(created|inserted|joined|registered)(_?(at|on|date))?|[ug]uid", re.IGNORECASE
)
_STAMP = re.compile(
    r"(date_?|last_?)?(updated|modified)(_?(at|on|date|time))?|last_?update", re.IGNORECASE
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_COMMON = (None, "", "0", "1", "t", "f")


def spelled(value: Value) -> Value:
    """The same through a change of type, so that '1' and 1.0 are 1."""
    return str(plain((value,))[0]) if isinstance(value, int | float) else value


def is_stamp(column: Column) -> bool:
    """Whether it only says when the row was last written, so that a later value is no conflict."""
    return bool(_STAMP.fullmatch(column.name)) and "bool" not in column.type.lower()


class Sameness:
    """For rows of `table`, by the columns that `compared` names."""

    def __init__(
        self,
        table: Table,
        compared: Collection[str],
        uniques: Iterable[Sequence[str]] = (),
        references: Collection[str] = (),
    ) -> None:
        self._columns = table.columns
        self._key = table.ids.index(table.key[0]) if len(table.key) == 1 else None
        at = {c: n for n, c in enumerate(table.ids) if c in compared and c not in table.key}
        self._places = list(at.values())
        self._uniques = [[at[c] for c in key] for key in uniques if set(key) <= at.keys()]
        self._births = [n for n in self._places if _BIRTH.fullmatch(table.columns[n].name)]
        self._links = {
            n
            for c, n in at.items()
            if c in references or table.columns[n].name.lower().endswith("id")
        }

    def replaced(self, one: Row, other: Row, ignored: Collection[int] = ()) -> bool:
        """Whether `other`, which has the key of `one`, may be another row.

        That it has the same values at the `ignored` places proves nothing.
        """
        if not self._is_numbered(one):
            return False
        changed = {n for n in self._places if one[n] != other[n]}
        lost = {n for n in changed if one[n] is not None and spelled(one[n]) != spelled(other[n])}
        if not lost:
            return False
        if uniques := [key for key in self._uniques if all(one[n] is not None for n in key)]:
            return all(lost.intersection(key) for key in uniques)
        if lost.intersection(self._births):
            return True
        if len(lost) == 1 and self._is_amount(one, min(lost)):
            return False
        return not any(self.tells(one, n) for n in self._places if not (n in lost or n in ignored))

    def tells(self, row: Row, place: int) -> bool:
        """Any new row might have a flag or a default, so those say nothing."""
        value = spelled(row[place])
        return value not in _COMMON and value != spelled(self._columns[place].fill)

    def _is_amount(self, row: Row, place: int) -> bool:
        return place not in self._links and bool(_NUMBER.fullmatch(str(row[place])))

    def _is_numbered(self, row: Row) -> bool:
        """A name or a UUID is not given out again."""
        if self._key is None:
            return False
        declared = self._columns[self._key].type
        return type(row[self._key]) is int or declared in ("smallint", "integer", "bigint")
