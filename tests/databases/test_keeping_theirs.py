"""A rollback that leaves the rows in conflict. Each test reads the database."""

import sqlite3
import sys
from contextlib import closing

import pytest

from backout.engine.hooks.briefing import undone_since
from backout.model.errors import BadInput
from backout.model.signals import Scope, Select
from backout.model.text import command_line
from backout.store.store import Store
from tests.picker.person import at_the_picker
from tests.support.trees import changes, confirm, plan, results, undo

SHOP = """
CREATE TABLE users (id int PRIMARY KEY, name text);
CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES users);
INSERT INTO users VALUES (1, 'Annika'), (2, 'Bob'), (3, 'Cy');
INSERT INTO orders VALUES (10, 1), (20, 2);
"""
WIPE = "DELETE FROM orders; DELETE FROM users"
EVE = "INSERT INTO users VALUES (1, 'Eveline')"
PARTLY = [(1, "Eveline"), (2, "Bob"), (3, "Cy")], [(20, 2)]


class Shop:
    def __init__(self, task, path):
        self.task, self.path = task, path

    def app(self, script):
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(script)

    async def step(self, script):
        code = "import sqlite3, sys; sqlite3.connect('shop.db').executescript(sys.argv[1])"
        await self.task.shell(command_line([sys.executable, "-c", code, script]))

    @property
    def rows(self):
        with closing(sqlite3.connect(self.path)) as connection:
            tables = ("users", "orders")
            return tuple(sorted(connection.execute(f"SELECT * FROM {each}")) for each in tables)

    async def marks(self):
        return [each.marks for each in await changes(self.task) if not each.undoes]


@pytest.fixture
async def shop(client, in_process):
    made = Shop(None, in_process.workspace / "shop.db")
    made.app(SHOP)
    made.task = await client.start(in_process.workspace)
    return made


def words(done):
    return " ".join(done.stdout.split())


async def test_the_plan_and_report_say_what_stays_and_redo_takes_just_the_rest(shop, in_process):
    task = shop.task
    await shop.step(WIPE)
    shop.app(EVE)
    assert "-id=1, name='Annika'" in in_process("diff", "1.1", "--task", task.id).stdout

    rollback, plain = await plan(task, "1.1")
    assert plain.items[0].can_keep_theirs and not plain.items[0].reverts
    assert "users: 1 row whose key a later row has" in plain.items[0].forecast[0]
    assert "--keep-theirs 1.1" in plain.items[0].forecast[0]
    with pytest.raises(BadInput, match=r"either force or keeping theirs for 1\.1"):
        await rollback.select([], force=["1"], keep_theirs=["1.1"])

    shown = words(in_process("select", rollback.id, "--keep-theirs", "1.1"))
    assert "Only partly undone: 1 item (1.1)." in shown
    assert "users: will insert 2 rows" in shown and "orders: will insert 1 row" in shown
    state = await rollback.state()
    assert sorted(state.items[0].left.split("; ")) == ["orders: 1 row", "users: 1 row"]
    assert f"held back: {state.items[0].left}" in shown

    done = in_process("confirm", rollback.id, "--plan", state.plan, expect=1)
    assert shop.rows == PARTLY
    assert "Not wholly undone" in words(done) and "users: inserted 2 rows" in words(done)
    report = await rollback.wait()
    assert (report.counts, report.remaining.counts) == ({"skipped": 1, "held": 1}, {"held back": 1})
    assert await shop.marks() == [["partly undone"]]
    assert "(only some of its rows)" in undone_since(Store(in_process.home), task.id, 1)[0]
    history = (await rollback._handle.fetch_history()).events
    assert not any(b"Annika" in e.SerializeToString() for e in history)

    redo = await task.redo()
    redone = await confirm(redo, await redo.state())
    assert (shop.rows, await shop.marks()) == (([(1, "Eveline")], []), [[]])
    await undo(task, str(redone.step))
    assert (shop.rows, await shop.marks()) == (PARTLY, [["partly undone"]])


async def test_finishing_leaves_alone_what_became_of_the_restored_rows(shop):
    task = shop.task
    await shop.step("DELETE FROM orders")
    await shop.step("DELETE FROM users")
    shop.app(EVE)
    await undo(task, "1.1", keep_theirs=["2.1"])
    assert (shop.rows, await shop.marks()) == (PARTLY, [["partly undone"]] * 2)
    again = await undo(task, "1.1", keep_theirs=["2.1"])
    assert again.failed and any("nothing more could go back" in i.detail for i in again.items)

    shop.app("DELETE FROM users WHERE id = 3; UPDATE users SET name = 'Rob' WHERE id = 2")
    assert results(await undo(task, "1.1", force=["2.1"])) == {"1.1": "ok", "2.1": "ok"}
    assert shop.rows == ([(1, "Annika"), (2, "Rob")], [(10, 1), (20, 2)])
    assert await shop.marks() == [["undone"]] * 2


async def test_rollback_takes_the_option_too(shop, in_process):
    await shop.step(WIPE)
    shop.app(EVE)
    report = in_process.rollback("--task", shop.task.id, "--keep-theirs", "1.1", expect=1)
    assert (shop.rows, report["counts"]) == (PARTLY, {"skipped": 1, "held": 1})


async def test_with_no_conflict_it_is_whole_and_still_part_of_the_digest(shop):
    before = shop.rows
    await shop.step(WIPE)
    rollback, plain = await plan(shop.task, "1.1")
    keeping = await rollback.select([], keep_theirs=["1.1"])
    assert keeping.plan != plain.plan
    report = await confirm(rollback, keeping)
    assert (report.failed, shop.rows) == (False, before)
    assert "users: inserted 3 rows" in report.items[0].detail


def test_an_earlier_worker_is_sent_no_key_that_it_would_reject():
    assert "keep_theirs" not in Select(items=["1"]).model_dump_json() + Scope().model_dump_json()


@pytest.mark.slow
async def test_the_picker_shows_rows_and_offers_to_keep_theirs(shop):
    await shop.step(WIPE)
    shop.app(EVE)
    async with at_the_picker(await shop.task.rollback("all"), (160, 40)) as person:
        await person.sees("t keep theirs", without="--keep-theirs")
        await person.press("t")
        await person.sees("Only partly undone")
        await person.press("c")
        await person.sees("-id=1, name='Annika'")
        await person.press("enter")
        await person.sees("Only partly undone")
        await person.confirms()
    assert shop.rows == PARTLY


@pytest.mark.slow
def test_a_postgres_wipe_is_partly_undone_and_then_finished(backout, postgres):
    postgres.sql(SHOP)
    shop = backout.using(postgres.bin.parent, DATABASE_URL=postgres.url)
    shop("db", "add")
    try:
        shop.sh('psql "$DATABASE_URL" -qc "TRUNCATE users CASCADE"')
        postgres.sql(EVE)
        asked = shop.json("undo", "--keep-theirs", "1.1")
        shop("confirm", asked["rollback"], "--plan", asked["plan"], expect=1)
        assert postgres.sql("SELECT id FROM orders").split() == ["20"]
        postgres.sql("DELETE FROM users WHERE id IN (1, 3)")
        asked = shop.json("undo")
        shop("confirm", asked["rollback"], "--plan", asked["plan"])
        assert postgres.sql("SELECT name FROM users ORDER BY id").split() == ["Annika", "Bob"]
        assert postgres.sql("SELECT id FROM orders ORDER BY id").split() == ["10", "20"]
    finally:
        shop("db", "remove")
