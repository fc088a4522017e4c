"""A step beside an app that connects for each request: whose rows are whose."""

import re
import shlex
import sqlite3
import sys
from contextlib import closing

import pytest

from backout.compensations.shared.rows import Column, Table, difference
from backout.compensations.shared.rows.claims import Layout
from backout.compensations.shared.rows.whose import Signs, divide
from backout.store.store import Store

SEEN = "Another client was writing."


def changed(blobs, name, verbs):
    """`d`, `u` and `i` each stand for a row, and `n` for one that was set to NULL."""
    columns = (Column(id="id", name="id"), Column(id="a", name="a"))
    table = Table(id=name, name=name, columns=columns, key=("id",))
    olds = [(n, 0) for n, verb in enumerate(verbs) if verb != "i"]
    news = [(n, None if verb == "n" else 1) for n, verb in enumerate(verbs) if verb != "d"]
    return difference(table, table, olds, news, blobs)


@pytest.mark.parametrize(
    ("tables", "signs", "parts"),
    [
        # The developer has clicked through the app, which is idle now.
        ("users:ddd", {"text": "psql -c 'DELETE FROM users'"}, ["users:ddd"]),
        ("users:ddd", {"text": "python wipe.py"}, ["users:ddd"]),
        ("users:u", {"text": 'psql -c "UPDATE public.\\"Users\\" SET a = 1"'}, ["users:u"]),
        ("users:d orders:dn", {"text": "truncate cfg, users cascade"}, ["users:d orders:dn"]),
        ("cfg:d log:i", {"text": "delete from cfg"}, ["cfg:d log:i"]),
        ("users:ii", {"alone": True, "client": True}, ["users:ii"]),
        ("cfg:iu", {}, ["cfg:iu"]),
        # It is at work.
        ("users:i", {"alone": True}, ["users:i?"]),
        ("users:u", {"text": "select * from users"}, ["users:u?"]),
        ("users:ii", {"text": "insert into users", "crowded": True}, ["users:ii?"]),
        ("users:ddi", {"text": "delete from users"}, ["users:dd", "users:i?"]),
        ("users:ddu", {"text": "delete from users"}, ["users:ddu?"]),
        ("cfg:i users:d", {"text": "insert into cfg"}, ["cfg:i", "users:d?"]),
        ("users:i immigration:i", {"seen": SEEN}, ["immigration:i?", "users:i?"]),
        ("users:i schema_migrations:i", {}, ["schema_migrations:i", "users:i?"]),
        ("cfg:d users:i", {}, ["cfg:d", "users:i?"]),
        ("cfg:d users:i", {"seen": SEEN}, ["cfg:d?", "users:i?"]),
        (f"cfg:{'d' * 20} users:i", {"seen": SEEN}, [f"cfg:{'d' * 20}", "users:i?"]),
        ("cfg:u users:i orders:i", {"seen": SEEN}, ["cfg:u?", "users:i orders:i?"]),
        ("cfg:d", {"text": "delete from cfg", "seen": SEEN}, ["cfg:d?"]),
        ("cfg:d new:i", {"text": "delete from cfg", "crowded": True}, ["cfg:d", "new:i?"]),
    ],
)
def test_only_what_the_command_accounts_for_is_ticked(tmp_path, tables, signs, parts):
    blobs = Store(tmp_path).blobs
    changes = [changed(blobs, *each.split(":")) for each in tables.split()]
    layout = Layout(parents={"orders": {"users"}}, triggers={"cfg": "INSERT INTO log VALUES (1)"})
    found = divide(changes, layout, Signs(others={"users", "log"}, **signs), blobs)
    assert [
        " ".join(f"{t.name}:{'d' * t.deleted}{'i' * t.inserted}{'u' * t.updated}" for t in own)
        + "?" * bool(doubt)
        for own, doubt in found
    ] == [each.replace("dn", "du") for each in parts]


class Site:
    """Its app's requests come from a file, so that no step's command shows their SQL."""

    def __init__(self, backout, postgres):
        self.postgres, self.here = postgres, backout.workspace
        if postgres:
            self.agent = backout.using(postgres.bin.parent, DATABASE_URL=postgres.url)
            self.client = 'psql "$DATABASE_URL" -qc'
        else:
            code = "import sqlite3, sys; sqlite3.connect('app.db').executescript(sys.argv[1])"
            self.agent, self.client = backout, shlex.join([sys.executable, "-c", code])

    def request(self, sql):
        if self.postgres:
            return self.postgres.sql(sql).split()
        with closing(sqlite3.connect(self.here / "app.db", isolation_level=None)) as database:
            run = database.execute if sql.startswith("SELECT") else database.executescript
            return [row[0] for row in run(sql)]

    def step(self, own, theirs):
        (self.here / "request").write_text(theirs)
        self.agent.sh(f'{self.client} "$(cat request)"; {self.client} {shlex.quote(own)}')

    def ids(self, table):
        return [int(each) for each in self.request(f"SELECT id FROM {table} ORDER BY 1")]

    def take(self, *command):
        """What the plan said."""
        said = self.agent(*command).stdout
        self.agent(*shlex.split(re.findall(r"backout (confirm .*)", said)[-1]))
        return " ".join(said.split())


def offered(said):
    return re.findall(r"To include it: backout (undo --item \S+)", said)[0].split()


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, backout):
    site = Site(backout, request.getfixturevalue("postgres") if request.param != "sqlite" else None)
    site.request(
        "CREATE TABLE users (id int PRIMARY KEY, name text); CREATE TABLE cfg (id int PRIMARY KEY);"
        "CREATE TABLE visits (id int PRIMARY KEY); CREATE TABLE django_migrations (id int);"
        "INSERT INTO cfg VALUES (1); INSERT INTO django_migrations VALUES (1);"
    )
    site.agent("db", "add") if site.postgres else None
    site.request("INSERT INTO users VALUES (1, 'ann')")
    yield site
    site.agent("db", "remove") if site.postgres else None


@pytest.mark.slow
def test_undo_takes_back_a_migration_and_leaves_the_signups(site):
    migration = "DROP TABLE visits; ALTER TABLE users ADD age int; DELETE FROM django_migrations"
    site.step(migration, "INSERT INTO users VALUES (2, 'bob')")
    said = site.take("undo")
    assert "someone else writes to users" in said and offered(said)
    assert "depend on it" not in said
    assert [site.ids(each) for each in ("users", "visits", "django_migrations")] == [
        [1, 2],
        [],
        [1],
    ]
    site.take("redo")
    assert "someone else writes to users" in site.take(*offered(said))
    assert (site.ids("users"), site.ids("visits")) == ([1], [])


@pytest.mark.slow
def test_a_wipe_goes_back_beside_signups_and_its_parts_join(site):
    site.step("DELETE FROM users WHERE id = 1; DELETE FROM cfg", "INSERT INTO users VALUES (2, '')")
    said = site.take("undo")
    assert (site.ids("users"), site.ids("cfg")) == ([1, 2], [1])
    site.take("redo")
    assert (site.ids("users"), site.ids("cfg")) == ([2], [])
    assert "it goes straight to the state before" in site.take(*offered(said))
    assert (site.ids("users"), site.ids("cfg")) == ([1], [1])


@pytest.mark.slow
def test_the_plan_warns_of_a_table_that_others_have_written_to_since(site):
    site.agent.sh(f"{site.client} 'INSERT INTO cfg VALUES (2); INSERT INTO visits VALUES (1)'")
    site.request("INSERT INTO cfg VALUES (3)")
    assert "the step's (cfg: deletes 1 row)" in site.take("undo")
    assert (site.ids("cfg"), site.ids("visits")) == ([1, 3], [])
