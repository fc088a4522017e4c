"""Later writes that have nothing to do with the steps, by construction.

Each is also made in a twin of the database, in which the steps never ran. So the twin is what
an undo must leave, and no merge is needed to know it.
"""

from tests.databases.random_sql import by_number
from tests.databases.schemas import AUDIT, TAG


class Independent:
    """Each `later_` method gives a function that spells one write for a set of tables."""

    def __init__(self, writer, twin, first_tables, states):
        self.writer, self.twin, self.first, self.states = writer, twin, first_tables, states
        self.pick = writer.pick

    def do(self, times):
        methods = [getattr(self, name) for name in dir(self) if name.startswith("later_")]
        lasting = [table for table in self.first.values() if table.id in self.writer.tables]
        for _ in range(times):
            try:
                spell = self.pick(methods)(self.pick(lasting))
            except IndexError:
                continue
            # The steps may have added or dropped a constraint, so both must accept it.
            ours, theirs = spell(self.writer.tables), spell(self.first)
            if self.twin.would_accept(theirs) and self.writer.app.attempt(ours):
                self.twin.run(theirs)
                self.writer.log.append(ours)
        if AUDIT in self.states[0]:  # A step may have dropped the trigger that fills it.
            now = by_number(self.writer.app.rows())[AUDIT]
            rows = self.states[0][AUDIT] + [r for r in now if r not in self.states[-1][AUDIT]]
            notes = [f"INSERT INTO t{AUDIT} VALUES ({row[TAG]})" for row in rows]
            self.twin.run("; ".join([f"DELETE FROM t{AUDIT}", *notes]))

    def kept(self, table, *roles):
        now = self.writer.tables[table.id].columns
        return [column for column in table.having(*roles) if column.id in now]

    def steady(self, table, columns):
        """The tags of the rows in which no step changed these columns, or the key."""

        def seen(state, tag):
            rows = [row for row in state.get(table.id, []) if row[TAG] == tag]
            wanted = [*table.key, *columns]
            return [[row.get(c, "gone") for c in wanted] if table.key else row for row in rows]

        tags = sorted({row[TAG] for row in self.states[0][table.id]})
        return [t for t in tags if all(seen(s, t) == seen(self.states[0], t) for s in self.states)]

    def recognised(self, table):
        """The rows that no step gave another unique value, which would make them other rows."""
        return self.steady(table, [each.id for each in table.having("unique")])

    def later_insert(self, table):
        writer = self.writer
        columns = self.kept(table, "plain", "key", "unique", "serial")
        values = {TAG: str(writer.fresh())} | {each.id: writer.value(each) for each in columns}
        parents = [
            (link, self.pick(tags))
            for link in table.links.values()
            if (tags := self.recognised(self.first[link.parent]))
        ]
        # No value is invented for a column that comes back, so it can no longer be required.
        gone = [column for column in table.columns.values() if column.id not in values]
        loose = [c for c in gone if c.role in ("plain", "unique") and c.required and not c.default]

        def spell(tables):
            own, row = tables[table.id], dict(values)
            for link, tag in parents:
                row |= link.to(tag, tables)
            loosen = [f"ALTER TABLE {own} ALTER {c} DROP NOT NULL; " for c in loose]
            override = "" if writer.sqlite else "OVERRIDING SYSTEM VALUE"
            insert = f"INSERT INTO {own} ({own.listed(row)}) {override}"
            return "".join(loosen) * (own is table) + f"{insert} VALUES ({', '.join(row.values())})"

        return spell

    later_insert_more = later_insert

    def later_update(self, table):
        column = self.pick(self.kept(table, "plain", "unique"))
        tags = self.apart(table) if column.role == "unique" else self.steady(table, [column.id])
        tag, value = self.pick(tags), self.writer.value(column)

        def spell(tables):
            own = tables[table.id]
            return f"UPDATE {own} SET {own.columns[column.id]} = {value} WHERE c0 = {tag}"

        return spell

    later_update_more = later_update_yet_more = later_update

    def apart(self, table):
        """The tags of the rows that no step changed, and that nothing has ever referred to."""
        states = [*self.states, by_number(self.writer.app.rows())]
        links = [
            (child.id, link)
            for child in (*self.first.values(), *self.writer.tables.values())
            for link in child.links.values()
            if link.parent == table.id
        ]
        used = [
            [row.get(c) for c in link.columns]
            for child, link in links
            for state in states
            for row in state.get(child, [])
        ]
        steady = self.steady(table, table.columns)
        rows = [row for row in self.states[0][table.id] if row[TAG] in steady]
        return [row[TAG] for row in rows if [row[c] for c in table.key] not in used]

    def later_delete(self, table):
        tag = self.pick(self.apart(table))
        return lambda tables: f"DELETE FROM {tables[table.id]} WHERE c0 = {tag}"

    def later_schema(self, table):
        number = self.writer.fresh()
        scripts = [f"CREATE TABLE t{number} (c0 integer); INSERT INTO t{number} VALUES ({number})"]
        # SQLite has only a table's text, so two changes to that are never independent.
        if not self.writer.sqlite or self.writer.tables == self.first:
            scripts.append(f"CREATE INDEX i{number} ON TABLE_NAME (c0)")
            scripts.append(f"ALTER TABLE TABLE_NAME ADD COLUMN c{number} text")
        script = self.pick(scripts)
        return lambda tables: script.replace("TABLE_NAME", str(tables[table.id]))
