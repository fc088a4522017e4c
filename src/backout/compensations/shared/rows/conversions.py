"""Whether a step changed what a column's values mean, as from cents to dollars.

No database keeps the formula, so the rows are the only evidence.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice

from backout.compensations.shared.rows.differences import difference
from backout.compensations.shared.rows.pages import pairs
from backout.compensations.shared.rows.tables import Column, Row, Table, TableChange, Value
from backout.store.blobs import Blobs

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_WHOLE = re.compile(r"(small|big)?int(eger)?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d")
_TRUTHS = {"t": "1", "true": "1", "f": "0", "false": "0"}
_SAMPLE = 200


def with_conversions(
    change: TableChange,
    all_rows: Callable[[], tuple[Iterable[Row], Iterable[Row]]],
    blobs: Blobs,
    retyped: Mapping[str, bool] | None = None,
) -> TableChange:
    """The change with `converted` filled in. `all_rows` reads the whole table, before and after.

    `retyped` has the ids of the columns with another type, each with whether it is known to be
    converted. By default they are those whose type has another name.
    """
    if not (change.before and change.after):
        return change
    converted = []
    for at, place, old, new in _shared(change):
        if old.type.lower() == new.type.lower() if retyped is None else new.id not in retyped:
            continue
        earlier = (row[at] for row in all_rows()[0])
        if (retyped and retyped[new.id]) or not _was_cast(change, at, place, earlier, blobs):
            converted.append(new.id)
    if not converted:
        return change
    return difference(change.before, change.after, *all_rows(), blobs, converted)


def rescaled(change: TableChange, blobs: Blobs) -> Iterator[str]:
    """As `table.column`, those in which the first changed rows share a factor or an offset."""
    if not change.updated:
        return
    sample = [(old, new) for old, new in islice(pairs(change, blobs), _SAMPLE) if old and new]
    for at, place, _, column in _shared(change):
        moves = {
            (a, b)
            for old, new in sample
            if old[at] != new[place]
            if (a := _amount(old[at])) is not None and (b := _amount(new[place])) is not None
            if a != b
        }
        if moves and column.id not in change.converted and _follow_a_rule(moves):
            yield f"{change.name}.{column.name}"


def unfit(change: TableChange, now: Table | None, blobs: Blobs) -> Iterator[str]:
    """Says which columns would get earlier values back, and have gone or changed type since."""
    if not (now and change.before and change.after and change.deleted + change.updated):
        return
    types = {column.id: column.type for column in now.columns}
    for at, place, old, new in _shared(change):
        if new.id in types and _family(types[new.id]) in (_family(old.type), _family(new.type)):
            continue
        idle = (None,) if new.id in types else (None, old.fill)
        if any(
            was[at] not in idle if became is None else was[at] != became[place]
            for was, became in pairs(change, blobs)
            if was is not None
        ):
            what = "has another type now" if new.id in types else "was dropped since"
            yield f"column {change.name}.{new.name} {what}"


def _family(kind: str) -> str:
    """To widen a whole number or a text leaves its meaning."""
    name = kind.lower().partition("(")[0].strip()
    return "int" if _WHOLE.fullmatch(name) else "text" if "char" in name else name


def _follow_a_rule(moves: set[tuple[Decimal, Decimal]]) -> bool:
    old, new = max(moves, key=lambda move: abs(move[0]))
    factor = new / old if old else Decimal(0)
    if len(moves) == 1:
        return factor.normalize().as_tuple().digits == (1,) and factor > 0
    if len({b for _, b in moves}) == 1:
        return False
    shifted = len({b - a for a, b in moves}) == 1
    return shifted or all(abs(a * factor - b) <= _last_place(b) for a, b in moves)


def _shared(change: TableChange) -> Iterator[tuple[int, int, Column, Column]]:
    """Each column's places before and after, and what it was there."""
    before, after = change.before or change.table, change.table
    for id in change.shared:
        at, place = before.ids.index(id), after.ids.index(id)
        yield at, place, before.columns[at], after.columns[place]


def _was_cast(
    change: TableChange, at: int, place: int, earlier: Iterable[Value], blobs: Blobs
) -> bool:
    """Whether no value changed its meaning, and one that could have shown it is still there."""
    kind, emptied = change.table.columns[place].type, 0
    # Rows that no key pairs are compared as two bags of values.
    counts, sums = [0, 0], [0, 0]
    for old, new in pairs(change, blobs):
        values = old[at] if old else None, new[place] if new else None
        if old is None or new is None:
            for side, value in enumerate(values):
                if meaning := _meaning(value):
                    counts[side] += 1
                    sums[side] += hash(meaning)
        elif values[1] is None:
            emptied += bool(_meaning(values[0]))
        elif values[0] is not None and not _casts_to(*values, kind):
            return False
    if all(counts) and sums[0] != sums[1]:
        return False
    lost = emptied + (0 if counts[1] else counts[0])
    return any(islice(filter(None, map(_meaning, earlier)), lost, None))


def _casts_to(old: Value, new: Value, kind: str) -> bool:
    """A cast may round a number, cut a text to its type's length, or drop the time of day."""
    was, now = _meaning(old), _meaning(new)
    if isinstance(was, Decimal) and isinstance(now, Decimal):
        return abs(was - now) * 2 <= _last_place(now)
    cuts = kind.lower() == "date" or kind.endswith(f"({len(str(new))})")
    return was == now or (cuts and str(old).startswith(str(new)))


def _last_place(number: Decimal) -> Decimal:
    return Decimal(1).scaleb(min(0, int(number.as_tuple().exponent)))


def _amount(value: Value) -> Decimal | None:
    found = _meaning(value) if value not in _TRUTHS else None
    if isinstance(found, datetime):
        return Decimal(str(found.timestamp()))
    return found if isinstance(found, Decimal) else None


def _meaning(value: Value) -> Decimal | datetime | str | None:
    """Equal for one value in any type. It is false for NULL, 0 and '', which show no formula."""
    if value is None:
        return None
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    text = _TRUTHS.get(text, text)
    if len(text) < 200 and _NUMBER.fullmatch(text):
        return Decimal(text)
    with suppress(ValueError, RecursionError):
        if _MOMENT.match(text):
            moment = datetime.fromisoformat(text)
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        if text.startswith(("{", "[")):
            return json.dumps(json.loads(text), sort_keys=True)
    return text
