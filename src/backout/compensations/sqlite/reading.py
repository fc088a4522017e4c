"""Reads a database's schema, tables and rows, through any connection."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import apsw
from pydantic import Field

from backout.model.base import Payload

Row = tuple[Any, ...]
ROWID = "rowid"
WORD = re.compile(r"""--.*|/\*(?s:.*?)\*/|(?:"[^"]*")+|(?:'[^']*')+|(?:`[^`]*`)+|\[.*?]|\w+|\S""")
_CONSTANT = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?|x?('[^']*')+|\"[^\"]*\"|true|false", re.IGNORECASE)
_FOLD = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")
_TEXT_SEARCH, _TREES = ("fts3", "fts4", "fts5"), ("rtree", "rtree_i32")


class Connection(Protocol):
    """An `apsw.Connection` to a private copy, or a `LiveConnection`."""

    def execute(self, statements: str, bindings: Any = None, /) -> Iterable[Any]: ...


class SchemaObject(NamedTuple):
    """A row of `sqlite_master`."""

    type: str
    name: str
    table: str
    sql: str


class Schema(Payload):
    objects: tuple[SchemaObject, ...] = ()
    """In the order of their making, with the shadow tables that a virtual table makes itself."""
    user_version: int = 0
    application_id: int = 0
    sequences: dict[str, int] = Field(default_factory=dict)
    """The rows of `sqlite_sequence`."""


class Column(NamedTuple):
    name: str
    type: str = ""
    not_null: bool = False
    default: str | None = None
    """As SQL."""
    generated: bool = False


class ForeignKey(NamedTuple):
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    """Names are spelled as the parent spells them, if it exists."""
    on_delete: str


class UniqueKey(NamedTuple):
    name: str
    """Its index's."""
    columns: tuple[str | None, ...]
    """None stands for an expression."""
    collations: tuple[str, ...]
    partial: bool


@dataclass(frozen=True)
class Table:
    name: str
    kind: Literal["plain", "virtual", "derived", "opaque", "shadow"]
    """A `virtual` one, such as FTS5 or an R-tree, is read and written like a plain one. A `derived`
    one is a text index of the table `owner`: it has no rows, and is rebuilt. An `opaque` one
    cannot be read. Its `shadow` tables, whose `owner` it is, go back all together or not at all."""
    columns: tuple[Column, ...] = ()
    key: tuple[str, ...] = ()
    """Empty if none is declared. Rowids are then not recorded, since a VACUUM may change them."""
    without_rowid: bool = False
    foreign_keys: tuple[ForeignKey, ...] = ()
    unique_keys: tuple[UniqueKey, ...] = ()
    """With the primary key, unless that is the rowid."""
    owner: str | None = None

    @property
    def stored(self) -> tuple[str, ...]:
        """The columns that a recorded row has, in its order."""
        return tuple(column.name for column in self.columns if not column.generated)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def folded(name: str) -> str:
    """SQLite ignores the case of ASCII letters in names, and of no others."""
    return name.translate(_FOLD)


def words(sql: str | None) -> list[str]:
    """A statement's tokens, without comments or the quotes of names, which a rename rewrites."""
    tokens = (each for each in WORD.findall(sql or "") if not each.startswith(("--", "/*")))
    return [t if t[0] == "'" else folded(t[1:-1] if t[0] in '"`[' else t) for t in tokens]


@contextmanager
def private(path: str | Path) -> Iterator[apsw.Connection]:
    """A connection to a copy that no other program has. For a user's file see `live.py`."""
    with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
        # Without some order for an app's own collation, its tables cannot even be scanned.
        connection.collation_needed(
            lambda own, name: own.create_collation(name, lambda a, b: (a > b) - (a < b))
        )
        connection.execute("PRAGMA synchronous = OFF")
        yield connection


def schema(connection: Connection, database: str = "main") -> Schema:
    """SQLite's own tables, such as the statistics of ANALYZE, are left out."""
    listed = f"SELECT type, name, tbl_name, sql FROM {database}.sqlite_master ORDER BY rowid"
    objects = [SchemaObject(*row) for row in connection.execute(listed)]
    counted = any(each.name == "sqlite_sequence" for each in objects)
    sequences = f"SELECT name, max(CAST(seq AS INT)) FROM {database}.sqlite_sequence GROUP BY 1"
    return Schema(
        objects=tuple(each for each in objects if not folded(each.name).startswith("sqlite_")),
        user_version=pragma(connection, f"{database}.user_version"),
        application_id=pragma(connection, f"{database}.application_id"),
        sequences={n: at or 0 for n, at in connection.execute(sequences) if n} if counted else {},
    )


def pragma(connection: Connection, name: str) -> Any:
    return list(connection.execute(f"PRAGMA {name}"))[0][0]  # noqa: RUF015


def tables(connection: Connection, database: str = "main") -> dict[str, Table]:
    """By name. Of shadow tables, only those of an `opaque` table are listed."""
    statements = {o.name: o.sql for o in schema(connection, database).objects if o.type == "table"}
    listed = "SELECT name, type, wr FROM pragma_table_list WHERE schema = ?"
    kinds = {name: (kind, wr) for name, kind, wr in connection.execute(listed, (database,))}
    virtual = {
        name: _virtual(connection, database, name, words(sql))
        for name, sql in statements.items()
        if kinds[name][0] == "virtual"
    }
    found = dict(virtual)
    for name in (each for each in statements if each not in virtual):
        owner = max((v for v in virtual if name.startswith(f"{v}_")), key=len, default=None)
        table = _plain(connection, database, name, bool(kinds[name][1]))
        # SQLite cannot tell the shadow tables of a module that it does not have.
        if owner and virtual[owner].kind == "opaque":
            found[name] = replace(table, kind="shadow", owner=owner)
        elif kinds[name][0] != "shadow":
            found[name] = table
    by_name = {folded(name): table for name, table in found.items()}
    return {name: _resolved(table, by_name) for name, table in found.items()}


def rows(
    connection: Connection, columns: Sequence[str], rest: str, bindings: Sequence[Any] = ()
) -> Iterator[Row]:
    """`SELECT columns rest`, where `columns` are SQL. Text that is not valid in the database's
    encoding comes with surrogates in it, and `bound` writes it back as it was."""
    given, encoding = 0, pragma(connection, "encoding")
    if encoding == "UTF-8":
        try:
            for row in connection.execute(f"SELECT {', '.join(columns)} {rest}", bindings):
                yield row
                given += 1
            return
        except UnicodeDecodeError:
            pass
    raw = ", ".join(
        f"iif(typeof({c}) = 'text', CAST({c} AS BLOB), {c}), typeof({c}) = 'text'" for c in columns
    )
    for row in islice(connection.execute(f"SELECT {raw} {rest}", bindings), given, None):
        pairs = zip(row[::2], row[1::2], strict=True)
        yield tuple(v.decode(encoding, _errors(encoding)) if text else v for v, text in pairs)


def bound(value: Any, encoding: str) -> tuple[str, Any]:
    """The SQL that stands for a value of `rows`, and what to bind to it."""
    if isinstance(value, str) and not value.isascii() and re.search("[\ud800-\udfff]", value):
        return f"CAST(x'{value.encode(encoding, _errors(encoding)).hex()}' AS TEXT) || ?", ""
    return "?", value


@lru_cache(1000)
def fill(column: Column) -> Any:
    """What a row that gives the column no value has there, if that is a constant. Else None."""
    if not _CONSTANT.fullmatch(column.default or ""):
        return None
    with private(":memory:") as model, suppress(apsw.SQLError, UnicodeError):
        declared = quoted(column.type) if column.type else ""
        model.execute(f"CREATE TABLE t (c {declared} DEFAULT {column.default})")
        return model.execute("INSERT INTO t DEFAULT VALUES; SELECT c FROM t").get
    return None


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "UTF-8" else "surrogatepass"


def _plain(connection: Connection, database: str, name: str, without_rowid: bool) -> Table:
    def ask(what: str, about: str, of: str, rest: str = "") -> list[Row]:
        return list(
            connection.execute(f"SELECT {what} FROM pragma_{about}(?, ?) {rest}", (of, database))
        )

    described = ask('name, type, "notnull", dflt_value, hidden, pk', "table_xinfo", name)
    links = ask('id, "from", "table", "to", on_delete', "foreign_key_list", name, "ORDER BY 1, seq")
    foreign = [tuple(zip(*each, strict=True)) for _, each in groupby(links, lambda row: row[0])]
    unique = []
    for index, partial in ask("name, partial", "index_list", name, 'WHERE "unique"'):
        names, collations = zip(*ask("name, coll", "index_xinfo", index, "WHERE key"), strict=True)
        unique.append(UniqueKey(index, names, collations, bool(partial)))
    return Table(
        name,
        "plain",
        tuple(
            Column(column, declared, bool(required), default, hidden > 1)
            for column, declared, required, default, hidden, _ in described
            if hidden != 1
        ),
        tuple(row[0] for row in sorted(described, key=lambda row: row[5]) if row[5]),
        without_rowid,
        tuple(
            ForeignKey(own, parent[0], tuple(filter(None, theirs)), action[0])
            for _, own, parent, theirs, action in foreign
        ),
        tuple(unique),
    )


def _virtual(connection: Connection, database: str, name: str, sql: list[str]) -> Table:
    module = sql[sql.index("using", 4) + 1].strip("'")
    options = {sql[at - 1]: sql[at + 1].strip("'") for at, word in enumerate(sql) if word == "="}
    content = options.get("content")
    if module not in (*_TEXT_SEARCH, *_TREES) or content in ("", ",", ")"):
        return Table(name, "opaque")
    if options.keys() & {"languageid", "locale", "compress"}:  # Its columns do not say it all.
        return Table(name, "opaque")
    try:
        columns = _plain(connection, database, name, False).columns
        if not content:
            list(connection.execute(f"SELECT * FROM {database}.{quoted(name)} LIMIT 1"))
    except apsw.SQLError:  # It needs a tokenizer of its app's own.
        return Table(name, "opaque")
    if content:
        return Table(name, "derived", owner=content)
    columns = columns if module in _TREES else (Column(ROWID, "INTEGER"), *columns)
    return Table(name, "virtual", columns, (columns[0].name,))


def _resolved(table: Table, by_name: dict[str, Table]) -> Table:
    def resolved(key: ForeignKey) -> ForeignKey:
        if not (parent := by_name.get(folded(key.parent))):
            return key
        spelled = {folded(column.name): column.name for column in parent.columns}
        columns = tuple(spelled.get(folded(each), each) for each in key.parent_columns)
        return key._replace(parent=parent.name, parent_columns=columns or parent.key)

    owner = by_name.get(folded(table.owner or ""))
    return replace(
        table,
        foreign_keys=tuple(map(resolved, table.foreign_keys)),
        owner=owner.name if owner else table.owner,
    )
