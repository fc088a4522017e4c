"""An application that stays connected to its database, and reads it without Backout."""

import asyncio
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from multiprocessing import get_context

import apsw
import asyncpg


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Refused(Exception):
    """The database did not accept a statement."""


class App:
    def attempt(self, script):
        """Runs all of the script or none, and says which."""
        try:
            self.run(script)
        except Refused:
            return False
        return True

    def would_accept(self, script):
        try:
            self.run(f"{script}; {self.CHECK_NOW} SELECT * FROM the_end")
        except Refused as refusal:
            return "the_end" in str(refusal).partition("\n")[0]

    def rows(self):
        """Each table's rows by its name, as dicts of texts that tell all values apart."""
        found = {}
        for name, (place, columns) in self.tables().items():
            texts = ", ".join(self.TEXT.format(quoted(column)) for column in columns)
            rows = [
                dict(zip(columns, row, strict=True)) for row in self.ask(f"{texts} FROM {place}")
            ]
            found[name] = sorted(rows, key=lambda row: repr(sorted(row.items())))
        return found

    def dump(self):
        return {"schema": self.schema(), "rows": self.rows()}


class PostgresApp(App):
    dialect, TEXT, CHECK_NOW = "postgres", "{}::text", "SET CONSTRAINTS ALL IMMEDIATE;"

    def __init__(self, database):
        self.database, self._loop = database, asyncio.new_event_loop()
        self._wait = self._loop.run_until_complete
        self._connection = self._wait(asyncpg.connect(database.url, statement_cache_size=0))

    def close(self):
        self._wait(self._connection.close())
        self._loop.close()

    def run(self, script):
        try:
            self._wait(self._connection.execute(script))
        except asyncpg.PostgresError as error:
            raise Refused(f"{error}\n{script}") from None

    def ask(self, query):
        return [tuple(row) for row in self._wait(self._connection.fetch(f"SELECT {query}"))]

    def tables(self):
        found = self.ask(
            """relname, c.oid::regclass::text, array_agg(attname::text ORDER BY attnum)
            FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
            WHERE relkind = 'r' AND c.oid >= 16384 AND NOT attisdropped GROUP BY 1, 2"""
        )
        return {name: (place, columns) for name, place, columns in found}

    def schema(self):
        """`pg_dump`'s statements. A column that comes back goes last, so their lines are sorted."""
        statements = self.database.dump("--schema-only").split(";\n")
        return sorted(sorted(line.rstrip(",;") for line in each.split("\n")) for each in statements)

    def assert_sound(self):
        """No sequence would hand out a key that is taken."""
        for place, sequence, column in self.ask(
            """refobjid::regclass::text, objid::regclass::text, attname
            FROM pg_depend JOIN pg_sequence ON seqrelid = objid
            JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)"""
        ):
            [(coming,)] = self.ask(f"last_value + is_called::int FROM {sequence}")
            assert not self.ask(f"1 FROM {place} WHERE {quoted(column)} >= {coming}"), sequence


@cache
def _process():
    """SQLite's locks belong to a process, so an app in the tests' own would share Backout's."""
    return ProcessPoolExecutor(1, get_context("spawn"))


_connections = {}


def _execute(path, script):
    if script is None:
        return _connections.pop(path).close()
    if path not in _connections:
        _connections[path] = apsw.Connection(path)
        _connections[path].set_busy_timeout(60_000)
        _connections[path].execute("PRAGMA synchronous = OFF")
    try:
        return _connections[path].execute(script).fetchall()
    except apsw.Error as error:
        raise Refused(f"{error}\n{script}") from None


class SqliteApp(App):
    dialect, CHECK_NOW = "sqlite", ""
    TEXT = """iif(typeof({0}) = 'text', hex({0}) || 't', nullif(quote({0}), 'NULL'))"""
    REBUILD = "-- rebuild\n"
    """Starts a script that replaces a table, which SQLite's manual says to do with these off."""

    def __init__(self, path, journal="wal"):
        self.path = path
        self.execute(f"PRAGMA journal_mode = {journal}; PRAGMA foreign_keys = ON")

    def execute(self, script):
        return _process().submit(_execute, str(self.path), script).result()

    def close(self):
        self.execute(None)

    def run(self, script):
        if script.startswith(self.REBUILD):
            self.execute("PRAGMA foreign_keys = OFF; PRAGMA legacy_alter_table = ON")
        try:
            self.execute(f"BEGIN; {script}; COMMIT")
        except Refused:
            self.execute("ROLLBACK")
            raise
        finally:
            self.execute("PRAGMA foreign_keys = ON; PRAGMA legacy_alter_table = OFF")

    def ask(self, query):
        return self.execute(f"SELECT {query}")

    def tables(self):
        found = {}
        for table, column in self.ask(
            """t.name, c.name FROM sqlite_schema t, pragma_table_xinfo(t.name) c
            WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%'"""
        ):
            found.setdefault(table, (quoted(table), []))[1].append(column)
        return found

    def schema(self):
        """Each object's SQL, apart from the spaces and quotes that `ALTER TABLE` rewrites."""
        found = self.ask("sql FROM sqlite_schema WHERE sql NOT NULL AND name NOT LIKE 'sqlite%'")
        return sorted(re.sub(r'[\s"]', "", sql) for (sql,) in found)

    def assert_sound(self):
        assert self.execute("PRAGMA integrity_check") == [("ok",)]


@contextmanager
def postgres_app(server):
    with server.database() as database:
        app = PostgresApp(database)
        try:
            yield app
        finally:
            app.close()
