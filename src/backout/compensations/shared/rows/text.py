"""Rows for people: counts that history may hold, and a diff that stays in the home."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from backout.compensations.shared.masking import Names, mask_values
from backout.compensations.shared.rows.pages import pairs
from backout.compensations.shared.rows.tables import Pair, Row, Table, TableChange, Value, exact
from backout.model.text import REDACTED, count, redact
from backout.store.blobs import Blobs

SHOWN = 20
"""How many of a table's rows in conflict a plan shows."""
_TABLES = 8
_VALUE_LENGTH = 120
_NAMING = re.compile(r"(\w+_)?(name|key)|setting", re.IGNORECASE)
_SECRET = re.compile(
    r"passw|passphrase|(?<![a-z])(pass|pwd|pw|otp|salt)(?![a-z])|secret|token|credential"
    r"|(api|private|access|session|signing|encryption)_?key",
    re.IGNORECASE,
)


def row_count(number: int) -> str:
    return count(number, "row")


def by_table(told: Mapping[str, str], limit: int = _TABLES) -> list[str]:
    lines = [f"{_name(name)}: {text}" for name, text in islice(told.items(), limit)]
    more = len(told) - limit
    return lines + [count(more, "more table")] * (more > 0)


def counts(changes: Sequence[TableChange], limit: int = _TABLES) -> list[str]:
    """`users: 3 rows deleted, 1 updated` for each table whose rows changed, the most first."""
    told = {}
    for change in sorted(changes, key=lambda each: each.carried - each.rows):
        found = {"deleted": change.deleted, "updated": change.updated, "inserted": change.inserted}
        parts: list[str] = []
        for verb, number in found.items():
            if number:
                parts.append(f"{number:,} {verb}" if parts else f"{row_count(number)} {verb}")
        if change.carried:
            columns = ", ".join(_name(each.name) for each in change.dropped + change.added)
            parts.append(f"the values of {columns} in {row_count(change.carried)}")
        if parts:
            told[change.name] = ", ".join(parts)
    return by_table(told, limit)


def diff_text(changes: Sequence[TableChange], blobs: Blobs, limit: int = 200) -> str:
    """A unified diff with a line for each row, of about `limit` rows shared among the tables."""
    changed = [change for change in changes if change.rows]
    lines = []
    for change in changed:
        shown = list(islice(_rows(change, blobs), max(limit // len(changed), 3)))
        lines += [
            f"--- a/{_name(change.before.name)}" if change.before else "--- /dev/null",
            f"+++ b/{_name(change.after.name)}" if change.after else "+++ /dev/null",
            f"@@ {counts([change])[0]} @@",
            *(line for row in shown for line in row),
        ]
        if change.rows > len(shown):
            lines.append(f"\\ {row_count(change.rows - len(shown))} not shown")
    return "".join(f"{line}\n" for line in lines)


def staying_text(table: Table, have: int, rows: Iterable[Pair]) -> str:
    """Rows that do not go back, each as it is now and as the undo wanted it. They are no change,
    so they stand as a diff's context. The table has only its first `have` columns now."""
    lines, absent = [], set(table.ids[have:])
    for now, wanted in islice(rows, SHOWN + 1):
        if now is None:
            lines.append(f" not restored: {_row(table, wanted or (), set())}")
            continue
        lines.append(f" stays: {_row(table, now, absent)}")
        values = zip(table.ids, now, wanted or now, strict=True)
        same = {column for column, one, other in values if exact(one) == exact(other)}
        if wanted and len(same) < len(now):
            lines[-1] += f" (instead of {_row(table, wanted, same)})"
    if not lines:
        return ""
    lines[SHOWN:] = ["\\ more rows not shown"] * (len(lines) > SHOWN)
    return "".join(f"{line}\n" for line in (f"@@ {_name(table.name)}: held back @@", *lines))


def _rows(change: TableChange, blobs: Blobs) -> Iterator[list[str]]:
    """An update shows its key and the columns that changed."""
    before, after = change.before or change.table, change.table
    for old, new in pairs(change, blobs):
        same = set()
        if old is not None and new is not None:
            was = dict(zip(before.ids, map(exact, old), strict=True))
            same = {c for c, v in zip(after.ids, new, strict=True) if was.get(c) == exact(v)}
            if len(same) == len(old) == len(new):
                continue
        hidden = same - set(change.key) if change.key else set()
        sides = (("-", before, old), ("+", after, new))
        yield [sign + _row(table, row, hidden) for sign, table, row in sides if row is not None]


def _row(table: Table, row: Row, hidden: set[str]) -> str:
    names = [column.name for column in table.columns]
    # In a table of settings, one column says what the other holds.
    setting = " ".join(str(v) for n, v in zip(names, row, strict=True) if _NAMING.fullmatch(n))
    return ", ".join(
        f"{_name(name)}={_value(name + f' {setting}' * name.lower().endswith('value'), value)}"
        for column, name, value in zip(table.ids, names, row, strict=True)
        if column not in hidden
    )


def _masked(names: Names, value: Any) -> Any:
    return REDACTED if value is not None and _SECRET.search(" ".join(names)) else value


def _masked_text(text: str) -> str:
    with suppress(ValueError, RecursionError):
        if text.startswith(("{", "[")):
            parsed = json.loads(text)
            if (masked := mask_values(parsed, _masked)) != parsed:
                text = json.dumps(masked, ensure_ascii=False)
    # It is cut short only afterwards, or a secret could be cut to what is not known as one.
    return redact(text[: 40 * _VALUE_LENGTH])


def _value(column: str, value: Value) -> str:
    if value is None:
        return "NULL"
    if _SECRET.search(column):
        return REDACTED
    if isinstance(value, bytes):
        start = value[: _VALUE_LENGTH // 4]
        return f"x'{start.hex()}'" + f"… ({len(value):,} bytes)" * (start != value)
    if isinstance(value, str):
        text = _masked_text(value)
        cut = len(text) > _VALUE_LENGTH or len(value) > 40 * _VALUE_LENGTH
        return repr(text[:_VALUE_LENGTH]) + f"… ({len(value):,} characters)" * cut
    return repr(value)


def _name(name: str) -> str:
    return name if name.isprintable() else repr(name)
