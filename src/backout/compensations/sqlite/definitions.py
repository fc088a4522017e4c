"""Edits the text of a CREATE TABLE, which is all that SQLite keeps of a table's definition."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from backout.compensations.sqlite.reading import WORD, folded, quoted, words

_OF_THE_TABLE = ("constraint", "primary", "unique", "check", "foreign")
_ALTERS = ", with SQLite 3.53 or later,"
"""No earlier one can add a NOT NULL or a CHECK to a table."""


class _Part(NamedTuple):
    """A word, or a pair of brackets with all that is between them."""

    text: str
    start: int
    end: int


class Constraint(NamedTuple):
    """A NOT NULL, UNIQUE or CHECK."""

    column: str | None
    """The one in whose definition it stands."""
    name: str | None
    text: str
    start: int
    end: int

    @property
    def kind(self) -> str:
        return words(self.text)[0]

    @property
    def bracket(self) -> str:
        return self.text[self.text.find("(") + 1 : -1] if "(" in self.text else ""

    def failed(self, table: str, message: str) -> bool:
        """Whether SQLite's error is about this one."""
        kind, _, what = message.partition(" constraint failed: ")
        if folded(kind).split()[0] != self.kind:
            return False
        if self.kind == "check":
            return what == self.name or words(what) == words(self.bracket)
        columns = [words(each)[0] for each in self.bracket.split(",") if words(each)]
        return folded(what) == folded(
            ", ".join(f"{table}.{c}" for c in columns or [self.column or ""])
        )

    def described(self, table: str) -> str:
        """For the plan, with the statement that adds it."""
        name, column = quoted(table), quoted(self.column or "")
        if self.kind == "not":
            finish = f"ALTER TABLE {name} ALTER COLUMN {column} SET NOT NULL"
            return left_off(f"NOT NULL on {table}.{self.column}", finish, _ALTERS)
        if self.kind == "check":
            return left_off(f"a CHECK on {table}", f"ALTER TABLE {name} ADD {self.text}", _ALTERS)
        columns = self.bracket or column
        index = quoted("_".join([table, *re.findall(r"\w+", columns), "unique"]))
        return left_off(f"a UNIQUE on {table}", f"CREATE UNIQUE INDEX {index} ON {name}({columns})")


def left_off(what: str, statement: str, how: str = "") -> str:
    """History gets nothing after "run: ", since the statement may quote the schema's literals."""
    return f"{what} is left off, since later rows break it. Mend them, then{how} run: {statement}"


def column_names(sql: str) -> set[str]:
    """Folded, and with the generated ones."""
    return {folded(_name(item)) for item in _columns(sql)}


def constraints(sql: str) -> list[Constraint]:
    found = []
    for item in _items(sql):
        column = _name(item) if _is_column(item) else None
        said = [folded(part.text) for part in item] + [""] * 3
        for at in range(column is not None, len(item)):
            if said[at] not in ("check", "unique") and said[at : at + 2] != ["not", "null"]:
                continue
            last = at + (said[at] == "not" or said[at + 1].startswith("("))
            end = last + 3 * (said[last + 1 : last + 3] == ["on", "conflict"])
            first = at - 2 if at >= 2 and said[at - 2] == "constraint" else at
            start = len(sql[: item[first].start].rstrip(" \t"))
            if first == 0 and end == len(item) - 1:
                start = max(p.start for p in _body(sql) if p.text == "," and p.start < start)
            name = _name(item[at - 1 :]) if first < at else None
            text = sql[item[at].start : item[last].end]
            found.append(Constraint(column, name, text, start, item[end].end))
    return found


def without(sql: str, constraint: Constraint) -> str:
    return sql[: constraint.start] + sql[constraint.end :]


def with_columns(sql: str, source: str, names: Collection[str]) -> str:
    """With those columns as `source` defines them, after its own."""
    lacking = set(names) - column_names(sql)
    taken = (item for item in _columns(source) if folded(_name(item)) in lacking)
    added = "".join(f", {source[item[0].start : item[-1].end]}" for item in taken)
    end = _columns(sql)[-1][-1].end if added else 0
    return sql[:end] + added + sql[end:]


def is_relaxed(sql: str, strict: str) -> bool:
    """Whether it is `strict`, with some constraints left off or none."""

    def split(text: str) -> tuple[list[str], set[object]]:
        own = constraints(text)
        for each in reversed(own):
            text = without(text, each)
        return words(text), {(each.column, *words(each.text)) for each in own}

    (rest, kept), (other, required) = split(sql), split(strict)
    return rest == other and kept <= required


def _parts(sql: str, start: int, end: int) -> Iterator[_Part]:
    depth = 0
    for word in WORD.finditer(sql, start, end):
        if word[0].startswith(("--", "/*")):
            continue
        start = start if depth else word.start()
        depth += (word[0] == "(") - (word[0] == ")")
        if not depth:
            yield _Part(sql[start : word.end()], start, word.end())


def _body(sql: str) -> list[_Part]:
    """Nothing for a virtual table, whose arguments only its module understands."""
    body = next((part for part in _parts(sql, 0, len(sql)) if part.text[0] == "("), None)
    plain = body and words(sql[: body.start])[1] == "table"
    return list(_parts(sql, body.start + 1, body.end - 1)) if body and plain else []


def _items(sql: str) -> list[list[_Part]]:
    items: list[list[_Part]] = [[]]
    for part in _body(sql):
        if part.text == ",":
            items.append([])
        else:
            items[-1].append(part)
    return [item for item in items if item]


def _is_column(item: list[_Part]) -> bool:
    return folded(item[0].text) not in _OF_THE_TABLE


def _columns(sql: str) -> list[list[_Part]]:
    return [item for item in _items(sql) if _is_column(item)]


def _name(parts: list[_Part]) -> str:
    text = parts[0].text
    return text[1:-1].replace(text[0] * 2, text[0]) if text[0] in "\"'`[" else text
