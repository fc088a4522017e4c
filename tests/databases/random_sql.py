"""Random schemas, and random statements that the database accepts."""

from collections import defaultdict
from copy import deepcopy
from itertools import count

from tests.databases import schemas
from tests.databases.apps import SqliteApp, quoted
from tests.databases.schemas import ACTIONS, FILLER, ODD_NAMES, TAG, Column, Link, Table, number


def by_number(rows):
    """What `App.rows` gives, with numbers for names, so that states compare across renames.

    It leaves out generated columns, which nobody writes.
    """
    return {
        number(table): [{number(c): v for c, v in row.items() if "twice" not in c} for row in found]
        for table, found in rows.items()
    }


class Writer:
    """Each `write`, `wipe`, `alter` and `rename` method gives a script, and updates `tables`.

    One that has nothing to choose from raises `IndexError`, as `random.choice` does. In SQLite
    only values can show a rename, so only what has some is renamed.
    """

    def __init__(self, app, random):
        self.app, self.random, self.pick = app, random, random.choice
        self.sqlite, self.values = app.dialect == "sqlite", schemas.VALUES[app.dialect]
        self.tables, self.indexes, self.log, self._numbers = {}, [], [], count(100)
        self.given = defaultdict(list)

    def fresh(self):
        return next(self._numbers)

    def name(self, letter, id=None):
        return f"{letter}{id or self.fresh()}{self.pick(ODD_NAMES)}"

    def chance(self, share):
        return self.random.random() < share

    def table(self):
        return self.pick(list(self.tables.values()))

    def tags(self, table):
        return [tag for (tag,) in self.app.ask(f"DISTINCT c0 FROM {table} ORDER BY 1")]

    def some_rows(self, table):
        tags = self.tags(table)
        return f"c0 IN ({', '.join(str(self.pick(tags)) for _ in range(self.pick([1, 1, 2, 4])))})"

    def do(self, times, *kinds):
        """Runs so many statements, of the methods whose names start with one of `kinds`."""
        methods = [name for kind in kinds for name in dir(self) if name.startswith(kind)]
        for _ in range(times * 20):
            kept = deepcopy((self.tables, self.indexes))
            try:
                script = getattr(self, self.pick(methods))()
            except IndexError:
                script = None
            if script and self.app.attempt(script):
                self.log.append(script)
                if not (times := times - 1):
                    return
            else:
                self.tables, self.indexes = kept

    def run(self, script):
        self.app.run(script)
        self.log.append(script)

    def start(self):
        self.run(schemas.PREAMBLE[self.app.dialect])
        tables = [self.new_table() for _ in range(self.random.randint(1, 4))]
        for table in tables:
            for _ in range(self.pick([0, 1, 1, 2])):
                self.add_link(table)
        self.run(schemas.create_all(tables, self.tables, self.app.dialect))
        for table in tables:
            for _ in range(self.pick([0, 3, 5, 8])):
                if self.app.attempt(script := self.insert(table)):
                    self.log.append(script)
        self.do(6, "write_link")
        self.do(2, "alter_add_index")
        if self.chance(0.3):
            self.run(f"CREATE TABLE t{schemas.AUDIT} (c0 integer)")
            self.run(schemas.audit(self.table(), self.app.dialect))
        if self.chance(0.3):
            self.run(f"CREATE VIEW tags AS SELECT c0 FROM {self.table()}")

    def add_column(self, table, type, role, **more):
        column = Column(self.name("c"), type, role, **more)
        table.columns[column.id] = column
        return column.id

    def new_table(self):
        table = Table(self.name("t"), '"odd Place".' * (not self.sqlite and self.chance(0.2)))
        table.columns[TAG] = Column("c0", "integer", "tag")
        shape = self.pick(["serial", "serial", "text", "pair", "child", "none"])
        if shape == "serial":
            table.key = [
                self.add_column(table, self.pick(schemas.SERIALS[self.app.dialect]), shape)
            ]
        elif shape != "none":
            if shape == "child" and (link := self.add_link(table)):
                table.key += link.columns
            for type in ["integer", "text"] if shape == "pair" else ["text"]:
                table.key.append(self.add_column(table, type, "key"))
            for each in table.key:
                table.columns[each].required = True
            table.options = "WITHOUT ROWID" * (self.sqlite and self.chance(0.4))
        for _ in range(self.random.randint(1, 4)):
            type = self.pick([*self.values, "text", "integer"])
            default = self.pick(self.values[type][:2]) if self.chance(0.3) else None
            self.add_column(table, type, "plain", required=self.chance(0.25), default=default)
        if self.chance(0.6):
            type, required = self.pick(["integer", "text"]), self.chance(0.5)
            table.uniques[f"u{self.fresh()}"] = [
                self.add_column(table, type, "unique", required=required)
            ]
        if self.chance(0.2):
            id = self.add_column(table, "integer GENERATED ALWAYS AS (c0 * 2) STORED", "generated")
            table.columns[id].name += " twice"
        if self.chance(0.3):
            table.checks[f"k{self.fresh()}"] = "c0 > 0"
        self.tables[table.id] = table
        return table

    def add_link(self, table):
        """To any table with a key, so there are cycles, and tables that refer to themselves."""
        if not (parents := [each for each in self.tables.values() if each.key]):
            return None
        parent = self.pick(parents)
        required = parent.id < table.id and self.chance(0.4)
        types = ["text" if parent.columns[c].type == "text" else "integer" for c in parent.key]
        ids = [self.add_column(table, type, "link", required=required) for type in types]
        link = table.links[f"f{self.fresh()}"] = Link(ids, parent.id, self.pick(ACTIONS))
        return link

    def value(self, column):
        if not column.required and column.role != "serial" and self.chance(0.2):
            return "NULL"
        if column.role == "plain":
            return self.pick(self.values.get(column.type, ["'new'"]))
        # Below zero, where no sequence goes.
        value = f"'k''\\{self.fresh()}'" if column.type == "text" else str(-self.fresh())
        self.given[column.id].append(value)
        return value

    def insert(self, table):
        values = {TAG: str(self.fresh())}
        for column in table.having("plain", "key", "unique"):
            if not column.default or self.chance(0.6):
                values[column.id] = self.value(column)
        for link in table.links.values():
            if tags := self.tags(self.tables[link.parent]):
                values |= link.to(self.pick(tags), self.tables)
        rows = [f"({', '.join(values.values())})"] * (1 if table.key else self.pick([1, 1, 2]))
        return f"INSERT INTO {table} ({table.listed(values)}) VALUES {', '.join(rows)}"

    def write_insert(self):
        return self.insert(self.table())

    write_insert_more = write_insert

    def write_update(self):
        column = self.pick((table := self.table()).having("plain", "unique"))
        where = "true" if self.chance(0.2) else self.some_rows(table)
        return f"UPDATE {table} SET {column} = {self.value(column)} WHERE {where}"

    write_update_more = write_update

    def write_key(self):
        column = self.pick((table := self.table()).having("key", "serial"))
        return f"UPDATE {table} SET {column} = {self.value(column)} WHERE {self.some_rows(table)}"

    def write_link(self):
        link = self.pick(list((table := self.table()).links.values()))
        values = link.to(self.pick(self.tags(self.tables[link.parent])), self.tables)
        pairs = ", ".join(f"{table.columns[own]} = {value}" for own, value in values.items())
        return f"UPDATE {table} SET {pairs} WHERE {self.some_rows(table)}"

    def write_delete(self):
        return f"DELETE FROM {(table := self.table())} WHERE {self.some_rows(table)}"

    def _held(self, table, column, tag):
        literal = "quote" if self.sqlite else "quote_nullable"
        return self.app.ask(f"{literal}({column}) FROM {table} WHERE c0 = {tag}")[0][0]

    def write_swap(self):
        column = self.pick((table := self.table()).having("unique", "key"))
        one, other = (self.pick(self.tags(table)) for _ in range(2))
        moves = [
            (one, self.value(column)),
            (other, self._held(table, column, one)),
            (one, self._held(table, column, other)),
        ]
        return "; ".join(f"UPDATE {table} SET {column} = {v} WHERE c0 = {tag}" for tag, v in moves)

    def write_freed_value(self):
        """Takes a key or a unique value that some row has had."""
        column = self.pick((table := self.table()).having("unique", "key"))
        value = self.pick(self.given[column.id])
        return f"UPDATE {table} SET {column} = {value} WHERE {self.some_rows(table)}"

    def wipe(self):
        if self.sqlite:
            forget = "; DELETE FROM sqlite_sequence" * self.chance(0.3)
            return f"DELETE FROM {self.table()}{forget}"
        return f"TRUNCATE {self.table()} {self.pick(['', 'RESTART IDENTITY'])} CASCADE"

    def _altered(self, table, action):
        """SQLite's own way to any other change is to replace the table."""
        if not self.sqlite:
            return f"ALTER TABLE {table} {action}"
        stored = table.listed(c.id for c in table.columns.values() if c.role != "generated")
        return (
            f"{SqliteApp.REBUILD}{table.create(table.constraints(self.tables).values(), 'new')}; "
            f"INSERT INTO new ({stored}) SELECT {stored} FROM {table}; "
            f"DROP TABLE {table}; ALTER TABLE new RENAME TO {table}"
        )

    def alter_add_table(self):
        self.add_link(table := self.new_table())
        return schemas.create_all([table], self.tables, self.app.dialect)

    def alter_drop_table(self):
        table = self.tables.pop(self.table().id)
        for other in self.tables.values():
            other.links = {n: link for n, link in other.links.items() if link.parent != table.id}
        return f"DROP TABLE {table}{' CASCADE' * (not self.sqlite)}"

    def rename_table(self):
        old = str(table := self.table())
        if self.sqlite and not self.tags(table):
            return None
        table.name = self.name("t", table.id) + "_2"
        return f"ALTER TABLE {old} RENAME TO {quoted(table.name)}"

    def alter_add_column(self):
        table, filled = self.table(), self.chance(0.5)
        type = "integer" if filled else self.pick(list(self.values))
        id = self.add_column(table, type, "plain", required=filled, default=FILLER * filled)
        definition = table.columns[id].definition().replace(f"({FILLER})", FILLER)
        return f"ALTER TABLE {table} ADD COLUMN {definition}"

    def alter_drop_column(self):
        column = self.pick((table := self.table()).having("plain", "unique", "generated"))
        del table.columns[column.id]
        table.uniques = {name: ids for name, ids in table.uniques.items() if column.id not in ids}
        if column.role == "unique" or self.chance(0.3):
            return self._altered(table, f"DROP COLUMN {column}")
        return f"ALTER TABLE {table} DROP COLUMN {column}"

    def rename_column(self):
        column = self.pick((table := self.table()).having("plain", "unique", "key", "link"))
        if self.sqlite and self.app.ask(f"count(DISTINCT {column}) < 2 FROM {table}") == [(1,)]:
            return None
        old, column.name = str(column), self.name("c", column.id) + "_2"
        return f"ALTER TABLE {table} RENAME COLUMN {old} TO {column}"

    def alter_type(self):
        table = self.table()
        column = self.pick([c for c in table.having("plain") if c.type == "text"])
        column.type = "varchar(3)"
        return self._altered(table, f"ALTER {column} TYPE varchar(3) USING left({column}, 3)")

    def alter_required(self):
        column = self.pick((table := self.table()).having("plain", "unique"))
        column.required = not column.required
        verb = "SET" if column.required else "DROP"
        return self._altered(table, f"ALTER {column} {verb} NOT NULL")

    def alter_add_constraint(self):
        table, name = self.table(), f"k{self.fresh()}"
        if self.chance(0.5):
            table.checks[name] = "c0 <> 5"
        else:
            table.uniques[name] = [TAG]
        return self._altered(table, f"ADD {table.constraints(self.tables)[name]}")

    def alter_drop_constraint(self):
        name = self.pick(list((table := self.table()).constraints(self.tables)))
        for each in (table.links, table.uniques, table.checks):
            each.pop(name, None)
        return self._altered(table, f"DROP CONSTRAINT {name}")

    def alter_add_index(self):
        column = self.pick((table := self.table()).having("plain", "link", "tag"))
        self.indexes.append(table.schema + (name := f"i{self.fresh()}"))
        shape = self.pick([f"({column})", f"({column} DESC, c0) WHERE c0 > 0", "((c0 + 1))"])
        return f"CREATE INDEX {name} ON {table} {shape}"

    def alter_drop_index(self):
        return f"DROP INDEX {self.pick(self.indexes)}"
