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
from backout.model.change import ACCOUNTED_FOR
from backout.store.store import Store

SEEN = "Another client was writing."


def changed(blobs, name, verbs):
    """`d`, `u` and `i` each stand for a row, `n` for one set to NULL, `r` for a reused key."""
    columns = (Column(id="id", name="id"), Column(id="a", name="a"))
    table = Table(id=name, name=name, columns=columns, key=("id",))
    olds = [(n, "ann" if verb == "r" else 0) for n, verb in enumerate(verbs) if verb != "i"]
    news = [(n, None if verb == "n" else 1) for n, verb in enumerate(verbs) if verb != "d"]
    return difference(table, table, olds, news, blobs)


@pytest.mark.parametrize(
    ("tables", "signs", "parts"),
    [
        # The developer has clicked through the app, which is idle now.
        ("users:ddd", {"text": "psql -c 'DELETE FROM users'"}, ["users:ddd"]),
        ("users:ddd", {"text": "python wipe.py"}, ["users:ddd"]),
        ("users:u", {"text": 'psql -c "UPDATE public.\\"Users\\" SET a = 1"'}, ["users:u!"]),
        ("users:u", {"text": "update users set a = 1", "client": True}, ["users:u"]),
        ("users:d orders:dn", {"text": "truncate cfg, users cascade"}, ["users:d orders:dn"]),
        ("cfg:d log:i", {"text": "delete from cfg", "client": True}, ["cfg:d log:i"]),
        ("users:ii", {"alone": True, "client": True}, ["users:ii"]),
        ("cfg:iu", {}, ["cfg:iu"]),
        # It is at work. With `!` an undo stops for a decision, and with `?` it passes over.
        ("users:i", {"text": "echo 'insert into users' > seed", "alone": True}, ["users:i!"]),
        (f"users:{'i' * 25}", {"alone": True}, [f"users:{'i' * 25}?"]),
        ("users:dd", {"crowded": True}, ["users:dd?"]),
        ("users:ddu", {"client": True}, ["users:ddu!"]),
        ("users:ddr", {"text": "delete from users where a"}, ["users:ddd", "users:i?"]),
        ("users:uu", {"text": "truncate users restart identity"}, ["users:dd", "users:ii?"]),
        ("users:du", {"text": 'sqlite3 a "DELETE FROM users;"'}, ["users:dd", "users:i?"]),
        ("cfg:i", {"seconds": 3}, ["cfg:i?"]),
        ("cfg:i", {"seconds": 3, "others": ()}, ["cfg:i?"]),
        ("cfg:d", {"seconds": 3, "others": ()}, ["cfg:d"]),
        ("cfg:i", {"seconds": 3, "others": (), "text": "insert into cfg"}, ["cfg:i"]),
        ("users:i", {"alone": True}, ["users:i?"]),
        ("users:u", {"text": "select * from users"}, ["users:u?"]),
        ("users:ii", {"text": "insert into users", "crowded": True}, ["users:ii!"]),
        ("users:ddi", {"text": "delete from users"}, ["users:dd", "users:i?"]),
        ("users:ddu", {"text": "delete from users where a"}, ["users:dd", "users:u?"]),
        ("cfg:i users:d", {"text": "insert into cfg"}, ["cfg:i!", "users:d?"]),
        ("users:i immigration:i", {"seen": SEEN}, ["immigration:i?", "users:i?"]),
        ("users:i schema_migrations:i", {}, ["schema_migrations:i", "users:i?"]),
        ("cfg:d users:i", {}, ["cfg:d", "users:i?"]),
        ("cfg:d users:i", {"seen": SEEN}, ["cfg:d?", "users:i?"]),
        (f"cfg:{'d' * 20} users:i", {"seen": SEEN}, [f"cfg:{'d' * 20}", "users:i?"]),
        ("cfg:u users:i orders:i", {"seen": SEEN}, ["cfg:u?", "users:i orders:i?"]),
        ("cfg:d", {"text": "delete from cfg", "seen": SEEN}, ["cfg:d!"]),
        ("cfg:d new:i", {"text": "delete from cfg", "crowded": True}, ["cfg:d", "new:i?"]),
    ],
)
def test_only_what_the_command_accounts_for_is_ticked(tmp_path, tables, signs, parts):
    blobs = Store(tmp_path).blobs
    changes = [changed(blobs, *each.split(":")) for each in tables.split()]
    layout = Layout(parents={"orders": {"users"}}, triggers={"cfg": "INSERT INTO log VALUES (1)"})
    found = divide(changes, layout, Signs(**{"others": {"users", "log"}, **signs}), blobs)
    assert [
        " ".join(f"{t.name}:{'d' * t.deleted}{'i' * t.inserted}{'u' * t.updated}" for t in own)
        + ("!" if ACCOUNTED_FOR in notes else "?" * bool(doubt))
        for own, doubt, notes in found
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


@pytest.mark.slow
def test_undo_stops_at_a_change_that_may_hold_others_rows(site):
    """It must not take the backup away and leave the damage, nor go on to an earlier step."""
    site.agent.sh("touch wanted")
    site.agent.sh(
        f"touch backup; {site.client} \"UPDATE users SET name = ''\"; "
        f"{site.client} \"$(echo INSERT INTO) users VALUES (2, 'bob')\""
    )
    said = site.agent("undo").stdout
    assert "backout confirm" not in said and "Decide about a database" in said
    [command] = re.findall(r"To undo it with the rest: backout (.*)", said)
    site.take(*command.split())
    assert site.request("SELECT name FROM users ORDER BY id") == ["ann", "bob"]
    assert (site.here / "wanted").exists() and not (site.here / "backup").exists()


@pytest.mark.slow
def test_a_row_under_a_wiped_row_s_key_is_not_overwritten(site):
    site.request("INSERT INTO users VALUES (2, 'bob')")
    wipe, signup = "DELETE FROM users;", "$(echo INSERT INTO) users VALUES (1, 'cy')"
    site.agent.sh(f'{site.client} "{wipe}"; {site.client} "{signup}"')
    wiped = next(each["item"] for each in site.agent.changes() if "deleted" in each["label"])
    report = site.agent.rollback("--item", wiped, "--keep-theirs", wiped, expect=1)
    assert site.request("SELECT name FROM users ORDER BY id") == ["cy", "bob"]
    assert "cannot come back" in str(report["items"])
