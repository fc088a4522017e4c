"""The rows about a large database: one table of users, in PostgreSQL and in SQLite."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

from benchmarks.bench import Home
from benchmarks.measure import Row, interleave, less, timed
from tests.support.postgres import server

TABLE = "CREATE TABLE users (id integer PRIMARY KEY, name text, email text, score real, at text)"
SQLITE = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
SQLITE_DUMP = "import sqlite3, sys; sys.stdout.writelines(sqlite3.connect(sys.argv[1]).iterdump())"
APPEND = ("sh", "-c", "echo one more line >> notes.txt")


def _fill(rows, random_hex):
    return (
        f"WITH RECURSIVE ids (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < {rows})"
        f" INSERT INTO users SELECT n, 'user ' || n, {random_hex} || '@example.com', n / 7.0,"
        " '2025-01-01 12:00:' || n % 60 FROM ids"
    )


async def postgres(bench):
    with server() as started, started.database() as database:
        database.sql(f"{TABLE}; {_fill(bench.sizes.database_rows, 'md5(n::text)')}; VACUUM")
        home, tree = await bench.home("postgres"), bench.tree(100)
        home = Home(home.folder, {**home.env, "DATABASE_URL": database.url})
        dump = database.bin / "pg_dump", "-d", database.url

        def register():
            home.backout("db", "add", "--env", "DATABASE_URL", cwd=tree.root)

        return await _rows(
            bench,
            "PostgreSQL",
            _Steps(home, tree.root, (database.bin / "psql", "-X", database.url, "-c")),
            size=int(database.sql("SELECT pg_table_size('users')")),
            register=register,
            dumps={"its `pg_dump`": dump, "its `pg_dump -Fc`, which compresses": (*dump, "-Fc")},
            elsewhere=partial(started.admin.sql, "SELECT pg_current_xact_id()"),
        )


async def sqlite(bench):
    home, tree = await bench.home("sqlite"), bench.tree(100)
    path = tree.root / "app.db"
    with closing(sqlite3.connect(path)) as app:
        rows = _fill(bench.sizes.database_rows, "lower(hex(randomblob(16)))")
        app.executescript(f"PRAGMA journal_mode = WAL; {TABLE}; {rows}")
    return await _rows(
        bench,
        "SQLite",
        _Steps(home, tree.root, (sys.executable, "-Sc", SQLITE, path)),
        size=path.stat().st_size,
        dumps={"its dump by Python's `iterdump`": (sys.executable, "-Sc", SQLITE_DUMP, path)},
    )


class _Steps:
    def __init__(self, home, workspace, client):
        self.home, self.workspace, self.client = home, workspace, client

    def run(self, *command):
        self.home.backout("run", "--", *command, cwd=self.workspace)

    def sql(self, text):
        self.run(*self.client, text)

    def limit(self, size):
        (self.home.folder / "settings.toml").write_text(f"[databases]\nmax_mb = {size / 1e6}\n")

    def expect(self, pattern, back=1):
        """In what the last step recorded, or one before it."""
        steps = json.loads(self.home.backout("log", "--json", cwd=self.workspace))["steps"]
        if not re.search(pattern, found := json.dumps(steps[-back]["changes"])):
            raise RuntimeError(f"Backout recorded {found}, with no {pattern!r}")

    async def peak(self, action):
        """Its time, and the worker's peak memory."""
        self.home.reset_peak_memory()
        return [await timed(action)], [self.home.memory_mb("VmHWM")]


async def _rows(bench, name, steps, *, size, dumps, register=lambda: None, elsewhere=None):
    """The first of `dumps` is the baseline of the target."""
    home, count = steps.home, bench.sizes.database_rows
    plain = _Steps(home, bench.tree(100).root, ())

    def change_ten(number):
        ids = ", ".join(str(1 + number + n * count // 10) for n in range(10))
        steps.sql(f"UPDATE users SET score = score + 1 WHERE id IN ({ids})")

    def dump_all(command, _):
        subprocess.run(command, stdout=subprocess.DEVNULL, env=home.env, check=True)

    steps.limit(1.01 * size)
    first, first_peak = await steps.peak(lambda: (register(), steps.run("true")))
    bare, with_none, alone = await interleave(
        bench.sizes.rounds,
        lambda _: home.run(*APPEND, cwd=plain.workspace),
        lambda _: plain.run(*APPEND),
        lambda _: steps.run(*APPEND),
    )
    with_none, rounds = less(with_none, bare), bench.sizes.first_captures
    work = f"A step that leaves {name} alone, {count:,} rows"
    rows = [Row(work, less(alone, bare), "a step with no database", with_none, 1.5)]
    if elsewhere:
        busy = [await timed(partial(steps.run, *APPEND)) for _ in range(rounds) if elsewhere()]
        work = "The same, after a write in another database of that server"
        rows.append(Row(work, less(busy, bare), "a step with no database", with_none))

    stored = home.store_bytes()
    client, ten, *times = await interleave(
        rounds,
        lambda _: home.run(*steps.client, "SELECT 1"),
        change_ten,
        *(partial(dump_all, command) for command in dumps.values()),
        warm_up=0,
    )
    ten, (dump, *others) = less(ten, client), zip(dumps, times, strict=True)
    stored = (home.store_bytes() - stored) / rounds / 1e6
    steps.expect("10 rows updated|updated 10 rows")

    steps.limit(0.9 * size)
    over = less([await timed(partial(change_ten, number)) for number in range(rounds)], client)
    steps.expect("max_mb", back=rounds)
    steps.limit(2 * size)
    steps.run("true")
    wipe, wipe_peak = await steps.peak(partial(steps.sql, "DELETE FROM users"))
    steps.expect(f"{count:,} rows deleted|deleted {count:,} rows")
    return [
        *rows,
        Row(f"A step that changes ten of those rows in {name}", ten, *dump, 0.3),
        *(Row("The same step", ten, *other) for other in others),
        Row("What it stores", [stored], limit=10, unit="MB"),
        Row("The same step over the size limit, unrecorded", over, *dump),
        Row(f"The first copy of those {size / 1e6:,.0f} MB", first, *dump),
        Row("The worker's peak memory during it", first_peak, limit=250, unit="MB"),
        Row("A step that deletes every row", wipe, *dump),
        Row("The worker's peak memory during it", wipe_peak, limit=250, unit="MB"),
    ]
