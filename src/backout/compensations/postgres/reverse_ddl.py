"""The SQL that makes, drops, renames and adjusts each kind of thing."""

import json
import re
from collections.abc import Iterator

from backout.compensations.postgres.catalog import CONSTRAINTS, KEYS, OPTION, Catalog, Thing
from backout.compensations.postgres.link import identifier, literal
from backout.compensations.postgres.reverse_compare import GRANTS, OWNER, PUBLIC, grants

_WORDS = {"enum": "TYPE", "function": "ROUTINE", "identity": "SEQUENCE"}
_ON_A_TABLE = ("trigger", "rule", "policy")
_LIST_SETTINGS = ("search_path", "temp_tablespaces", "_preload_libraries")
_STORAGE = {"p": "PLAIN", "e": "EXTERNAL", "m": "MAIN", "x": "EXTENDED"}
_ENABLED = {None: "ENABLE", "D": "DISABLE", "R": "ENABLE REPLICA", "A": "ENABLE ALWAYS"}
_GO_BY_THEMSELVES = ("default acl", "publication relation", "publication namespace")
_VARCHAR = r"'(?:[^']|'')*'::character varying"
_VARCHAR_LIST = re.compile(rf"\((ARRAY\[{_VARCHAR}(?:, {_VARCHAR})*\])\)::text\[\]")
"""How `IN ('a', 'b')` on a varchar is printed. Read back as it is, it is printed otherwise."""
_UNSETTABLE = (
    "access method",
    "grantors",
    "row type",
    "state in partitions",
    "statistics targets",
    "template flag",
    "version",
)
PART_OF_MAKING = ("not valid", "no inherit")
"""Facts that only making the thing again can set."""


def can_make(thing: Thing) -> bool:
    return thing.kind != "other" and "untrusted" not in thing.hints


def can_set(thing: Thing, fact: str) -> bool:
    fixed = fact in _UNSETTABLE or (thing.kind, fact) == ("database", "tablespace")
    return can_make(thing) and not fixed


def create_database(thing: Thing) -> str:
    return f"CREATE DATABASE {identifier(thing.name)} TEMPLATE template0 {thing.definition}"


class Ddl:
    """It keeps the names that things have at this point of the transaction."""

    def __init__(self, now: Catalog, wanted: Catalog) -> None:
        self._now, self._wanted = now, wanted
        self._things = wanted.by_id | now.by_id
        self._made: set[str] = set()

    def settle(self, made: set[str]) -> None:
        """From here on, everything has its wanted name."""
        self._made = made
        self._things |= self._wanted.by_id

    def name(self, id: str) -> str:
        thing = self._things[id]
        if thing.kind in ("index", *KEYS):
            return identifier(self._things[self._things[thing.parent].parent].name, thing.name)
        if thing.kind == "extension" or not thing.parent:
            return identifier(thing.name)
        return f"{self.name(thing.parent)}.{identifier(thing.name)}"

    def _word(self, id: str) -> str:
        kind = self._things[id].kind
        return _WORDS.get(kind, kind.upper())

    def _object(self, id: str) -> str:
        """As in `DROP ...` and `COMMENT ON ...`."""
        thing = self._things[id]
        if thing.kind in ("column", "field"):
            return f"COLUMN {self.name(id)}"
        if thing.kind in CONSTRAINTS:
            domain = "DOMAIN " * (self._things[thing.parent].kind == "domain")
            return f"CONSTRAINT {identifier(thing.name)} ON {domain}{self.name(thing.parent)}"
        if thing.kind in _ON_A_TABLE:
            return f"{self._word(id)} {identifier(thing.name)} ON {self.name(thing.parent)}"
        arguments = f"({', '.join(self._arguments(id))})" if thing.kind == "function" else ""
        return f"{self._word(id)} {self.name(id)}{arguments}"

    def _arguments(self, id: str) -> Iterator[str]:
        """A type among them may have been renamed by now."""
        source = self._wanted if id in self._made else self._now
        function = source.by_id[id]
        made_here = (need for need in function.needs if can_make(source.by_id[need]))
        types = {".".join(source.path(need)).replace('"', ""): need for need in made_here}
        for each in function.arguments:
            base = each.removesuffix("[]")
            used = types.get(base.replace('"', ""))
            yield self.name(used) + each[len(base) :] if used else each

    def alter(self, id: str) -> str:
        return f"ALTER {self._object(id)}"

    def alter_column(self, id: str, *, only: bool = False) -> str:
        column = self._things[id]
        table = "ONLY " * only + self.name(column.parent)
        return f"ALTER TABLE {table} ALTER COLUMN {identifier(column.name)}"

    def rename(self, id: str, name: str) -> str:
        thing, new = self._things[id], identifier(name)
        if thing.kind in ("column", "field", *CONSTRAINTS):
            part = "ATTRIBUTE" if self._things[thing.parent].kind == "type" else "COLUMN"
            part = "CONSTRAINT" if thing.kind in CONSTRAINTS else part
            sql = f"{self.alter(thing.parent)} RENAME {part} {identifier(thing.name)} TO {new}"
        else:
            sql = f"{self.alter(id)} RENAME TO {new}"
        self._things[id] = thing.model_copy(update={"name": name})
        return sql

    def move(self, id: str, schema: str) -> str:
        sql = f"{self.alter(id)} SET SCHEMA {self.name(schema)}"
        self._things[id] = self._things[id].model_copy(update={"parent": schema})
        return sql

    def drop(self, thing: Thing) -> str | None:
        name, parent = identifier(thing.name), thing.parent
        match thing.kind:
            case "field":
                return None
            case "other":
                noun = thing.hints["noun"].replace("foreign-data", "foreign data")
                return None if noun in _GO_BY_THEMSELVES else f"DROP {noun.upper()} {thing.name}"
            case "setting":
                return f"{self._setting(thing)} RESET {identifier(*thing.name.split('.'))}"
            case "column":
                return f"{self.alter(parent)} DROP COLUMN {name}"
            case "default":
                return f"{self.alter_column(parent, only=True)} DROP DEFAULT"
            case "not null":
                return f"{self.alter_column(parent)} DROP NOT NULL"
            case "identity":
                return f"{self.alter_column(thing.references[0])} DROP IDENTITY"
            case "ownership":
                return f"{self.alter(parent)} OWNED BY NONE"
            case "partition":
                return f"{self.alter(thing.references[0])} DETACH PARTITION {self.name(parent)}"
            case "inheritance":
                return f"{self.alter(parent)} NO INHERIT {self.name(thing.references[0])}"
            case kind if kind in CONSTRAINTS:
                # A partition's copy may have gone with its table's.
                maybe = "IF EXISTS " * ("inherited" in thing.facts)
                return f"{self.alter(parent)} DROP CONSTRAINT {maybe}{name}"
        return f"DROP {self._object(thing.id)}"

    def create(self, thing: Thing) -> str | None:
        """Without its facts. It also changes a function or a setting that exists."""
        id, parent, text = thing.id, thing.parent, thing.definition
        if thing.kind not in ("function", "enum", "setting"):
            text = _VARCHAR_LIST.sub(r"(\1::character varying[])::text[]", text)
        name = identifier(thing.name)
        unchecked = " NOT VALID" * ("not valid" in thing.facts)
        match thing.kind:
            case "field":
                return None
            case "setting":
                values = [text]
                if thing.name.endswith(_LIST_SETTINGS):
                    items = re.findall(r'"((?:[^"]|"")*)"|([^,\s]+)', text)
                    values = [quoted.replace('""', '"') or bare for quoted, bare in items] or [""]
                setting = identifier(*thing.name.split("."))
                return f"{self._setting(thing)} SET {setting} TO {', '.join(map(literal, values))}"
            case "extension":
                schema = parent and f" SCHEMA {self.name(parent)}"
                return f"CREATE EXTENSION {name}{schema} VERSION {literal(thing.facts['version'])}"
            case "enum":
                labels = ", ".join(map(literal, json.loads(text or "[]")))
                return f"CREATE {self._object(id)} AS ENUM ({labels})"
            case "type":
                return f"CREATE {self._object(id)} AS ({text})"
            case "domain" | "view":
                return f"CREATE {self._object(id)} AS {text}"
            case "materialized view":
                return f"CREATE {self._object(id)} AS {text} WITH NO DATA"
            case "table":
                return self._create_table(thing)
            case "column":
                return f"{self.alter(parent)} ADD COLUMN {name} {text}"
            case "default":
                return f"{self.alter_column(parent, only=True)} SET DEFAULT {text}"
            case "not null" if called := thing.facts.get("constraint name"):
                column = self._things[parent]
                return (
                    f"{self.alter(column.parent)} ADD CONSTRAINT {identifier(called)} NOT NULL"
                    f" {identifier(column.name)}{' NO INHERIT' * ('no inherit' in thing.facts)}"
                    + unchecked
                )
            case "not null":
                return f"{self.alter_column(parent)} SET NOT NULL"
            case "identity":
                return (
                    f"{self.alter_column(thing.references[0])} ADD GENERATED"
                    f" {thing.facts['generated']} AS IDENTITY"
                    f" (SEQUENCE NAME {self.name(id)} {text})"
                )
            case "ownership":
                return f"{self.alter(parent)} OWNED BY {self.name(thing.references[0])}"
            case "partition":
                table = self.name(parent)
                return f"{self.alter(thing.references[0])} ATTACH PARTITION {table} {text}"
            case "inheritance":
                return f"{self.alter(parent)} INHERIT {self.name(thing.references[0])}"
            case "index":
                # Without ONLY it takes in the partitions' indexes, which are made first.
                return re.sub(r'^(CREATE (?:UNIQUE )?INDEX (?:"[^"]*"|\w)+ ON) ONLY ', r"\1 ", text)
            case "function" | "trigger" | "rule" | "statistics":
                return text
            case kind if kind in CONSTRAINTS:
                return f"{self.alter(parent)} ADD CONSTRAINT {name} {text}{unchecked}"
        return f"CREATE {self._object(id)} {text}"

    def _create_table(self, table: Thing) -> str:
        parents = [each.references[0] for each in self._wanted.children(table.id, "inheritance")]
        columns = ", ".join(
            f"{identifier(each.name)} {each.definition}"
            for each in self._wanted.children(table.id, "column")
            if not parents or "inherited" not in each.facts or "local" in each.hints
        )
        inherits = f"INHERITS ({', '.join(map(self.name, parents))}) " * bool(parents)
        unlogged = "UNLOGGED " * ("unlogged" in table.facts)
        return f"CREATE {unlogged}{self._object(table.id)} ({columns}) {inherits}{table.definition}"

    def _setting(self, thing: Thing) -> str:
        role = "".join(f"ROLE {identifier(each)} IN " for each in thing.arguments)
        return f"ALTER {role}{self._object(thing.parent)}"

    def adjust(self, thing: Thing, fact: str, had: str | None) -> str | None:
        """Give a thing the value that it has for one fact. None if no statement is needed."""
        id, value = thing.id, thing.facts.get(fact)
        text = "NULL" if value is None else literal(value)
        if thing.kind == "not null":
            table = self._things[thing.parent].parent
            called = identifier(thing.facts.get("constraint name", ""))
            if fact == "comment":
                return f"COMMENT ON CONSTRAINT {called} ON {self.name(table)} IS {text}"
            renamed = fact == "constraint name" and had and value
            rename = f"{self.alter(table)} RENAME CONSTRAINT {identifier(had or '')} TO {called}"
            return rename if renamed else None
        if thing.kind in ("column", "field"):
            alter = self.alter_column(id, only=True)
        else:
            alter = f"ALTER INDEX {self.name(id)}" if thing.kind in KEYS else self.alter(id)
        if fact.startswith(OPTION):
            option = identifier(*fact.removeprefix(OPTION).split("."))
            return (
                f"{alter} RESET ({option})" if value is None else f"{alter} SET ({option} = {text})"
            )
        match fact:
            case "comment":
                return f"COMMENT ON {self._object(id)} IS {text}"
            case "index comment":
                return f"COMMENT ON INDEX {self.name(id)} IS {text}"
            case "owner" if value and thing.kind != "identity":
                return f"{alter} OWNER TO {identifier(value)}"
            case "connection limit":
                return f"{alter} CONNECTION LIMIT {value or -1}"
            case "tablespace":
                return f"{alter} SET TABLESPACE {identifier(value or 'pg_default')}"
            case "unlogged":
                return f"{alter} SET {'UNLOGGED' if value else 'LOGGED'}"
            case "row security":
                return f"{alter} {'ENABLE' if value else 'DISABLE'} ROW LEVEL SECURITY"
            case "forced row security":
                return f"{alter} {'FORCE' if value else 'NO FORCE'} ROW LEVEL SECURITY"
            case "replica identity":
                return f"{alter} REPLICA IDENTITY {value or 'DEFAULT'}"
            case "replica index" if value:
                index = identifier(thing.name)
                return f"{self.alter(thing.parent)} REPLICA IDENTITY USING INDEX {index}"
            case "clustered" if value:
                return f"{self.alter(thing.parent)} CLUSTER ON {identifier(thing.name)}"
            case "clustered":
                return f"{self.alter(thing.parent)} SET WITHOUT CLUSTER"
            case "default":
                return f"{alter} SET DEFAULT {value}" if value else f"{alter} DROP DEFAULT"
            case "not null":
                return f"{alter} {'SET' if value else 'DROP'} NOT NULL"
            case "statistics" | "statistics target":
                return f"{alter} SET STATISTICS {value or -1}"
            case "storage":
                return f"{alter} SET STORAGE {_STORAGE[value or thing.hints['storage']]}"
            case "compression":
                return f"{alter} SET COMPRESSION {value or 'default'}"
            case "generated":
                return f"{self.alter_column(thing.references[0])} SET GENERATED {value}"
            case "enabled":
                which = f"{self._word(id)} {identifier(thing.name)}"
                return f"ALTER TABLE {self.name(thing.parent)} {_ENABLED[value]} {which}"
        return None

    def grant(self, thing: Thing, holders: list[str]) -> str:
        """Take all from those who may hold anything, then give each what the thing says."""
        is_column = thing.kind in ("column", "field")
        whole = self._things[thing.parent] if is_column else thing
        columns = f" ({identifier(thing.name)})" * is_column
        relation = whole.kind.endswith("view")
        on = f"TABLE {self.name(whole.id)}" if relation else self._object(whole.id)

        def who(grantee: str) -> str:
            if grantee == OWNER:
                return identifier(whole.facts.get("owner", self._now.user))
            return "PUBLIC" if grantee == PUBLIC else identifier(grantee)

        everyone = ", ".join(dict.fromkeys(map(who, [PUBLIC, OWNER, *holders])))
        sql = [f"REVOKE ALL{columns} ON {on} FROM {everyone}"] + [
            f"GRANT {each.privilege}{columns} ON {on} TO {who(each.grantee)}"
            + " WITH GRANT OPTION" * each.grantable
            for each in grants(thing, self._now.version)
        ]
        # Revoking from a table revokes from its columns.
        parts = self._wanted.children(thing.id, "column", "field")
        return "; ".join(sql + [self.grant(each, []) for each in parts if GRANTS in each.facts])
