"""A number that has passed to another row, and migrations that must not be half undone."""

import pytest

from backout.compensations.chains import join_newest
from backout.compensations.context import Chosen
from backout.model.errors import Conflict, RowConflict
from tests.databases.postgres_undoing import Undoable
from tests.databases.sqlite_undoing import Database

SHOP = """
CREATE TABLE u (id integer PRIMARY KEY, name text, admin int);
CREATE TABLE o (id integer PRIMARY KEY, u int REFERENCES u, item text);
CREATE TABLE m (id integer PRIMARY KEY, email text UNIQUE, city text, role text);
CREATE TABLE r (u int REFERENCES u, area text, level int, PRIMARY KEY (u, area));
CREATE TABLE p (id integer PRIMARY KEY, name text, role text);
CREATE TABLE e (id integer PRIMARY KEY, created_at text, kind text, seen int);
INSERT INTO u VALUES (1, 'al', 0), (2, 'bob', 1); INSERT INTO o VALUES (1, 2, 'of bob');
INSERT INTO m VALUES (1, 'a@x', 'Oslo', 'boss'); INSERT INTO e VALUES (1, 'may', 'call', 7);
INSERT INTO p VALUES (1, 'al', 'user'), (2, 'bob', 'boss');
"""
CAROL = "DELETE FROM o; DELETE FROM u WHERE id = 2; INSERT INTO u VALUES (2, 'carol', 0)"
RESEED = "DELETE FROM o; DELETE FROM u; INSERT INTO u VALUES (2, 'demo', 0)"
OWNERS = "SELECT name || ': ' || item FROM u JOIN o ON o.u = u.id ORDER BY o.id"
DJANGO = "CREATE TABLE django_migrations (id integer PRIMARY KEY, name text);"
PRICE = "ALTER TABLE p ADD price int; UPDATE p SET price = 0;"
NOTED = "INSERT INTO django_migrations VALUES (1, '0002');"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request, tmp_path):
    if request.param == "sqlite":
        made = Database(tmp_path)
        made.column = lambda query: [str(value) for (value,) in made.ask(query)]
    else:
        made = Undoable(request.getfixturevalue("postgres"), tmp_path)
        made.column = lambda query: made.sql(query).splitlines()
    made.sql(SHOP + DJANGO)
    return made


REUSED = {
    "an edited row": (
        ("UPDATE u SET admin = 0", CAROL),
        ("SELECT name FROM u WHERE admin = 1", []),
    ),
    "with a value that others have too": (
        ("UPDATE p SET role = 'user'", "UPDATE p SET name = 'carol' WHERE id = 2"),
        ("SELECT name FROM p WHERE role = 'boss'", []),
    ),
    "with another unique value": (
        ("UPDATE m SET role = 'none'", "UPDATE m SET email = 'c@x'"),
        ("SELECT role FROM m", ["none"]),
    ),
    "made at another time": (
        ("UPDATE e SET seen = 0", "UPDATE e SET created_at = 'june'"),
        ("SELECT seen FROM e", ["0"]),
    ),
    "the parent of a deleted row": (("DELETE FROM o", CAROL), (OWNERS, [])),
    "the parent of a row that was moved": (
        ("UPDATE o SET u = 1", CAROL.removeprefix("DELETE FROM o;")),
        (OWNERS, ["al: of bob"]),
    ),
    "a seed's later child": (
        (RESEED, "INSERT INTO o VALUES (5, 2, 'of demo')"),
        (OWNERS, ["demo: of demo"]),
    ),
    "a seed's later child, with a reused key too": (
        (RESEED, "INSERT INTO o VALUES (1, 2, 'of demo')"),
        (OWNERS, ["demo: of demo"]),
    ),
    "a seed's own child that stays": (
        (f"{RESEED}; INSERT INTO o VALUES (5, 2, 'seed')", "UPDATE o SET item = 'of demo'"),
        (OWNERS, ["demo: of demo"]),
    ),
    "a seed's child in a later table": (
        (RESEED, "CREATE TABLE n (u int REFERENCES u); INSERT INTO n VALUES (2)"),
        ("SELECT name FROM u JOIN n ON n.u = u.id", ["demo"]),
    ),
}


@pytest.mark.parametrize("case", REUSED)
def test_a_row_never_gets_what_was_anothers(db, case):
    (step, later), (query, expected) = REUSED[case]
    changes = db.step(step)
    db.sql(later)
    with pytest.raises(RowConflict):
        db.undo(changes)
    db.undo(changes, keep=True)
    assert db.column(query) == expected


def test_force_takes_them_for_one_row_and_deletes_nothing(db):
    changes = db.step(RESEED)
    db.sql("INSERT INTO o VALUES (5, 2, 'later')")
    redo = db.undo(changes, force=True)
    assert db.column(OWNERS) == ["bob: of bob", "bob: later"]
    db.undo(redo)
    assert db.column(OWNERS) == ["demo: later"]


def test_a_row_whose_key_holds_its_parents_is_known_by_that_parent(db):
    db.sql("INSERT INTO r VALUES (2, 'pay', 9)")
    changes = db.step("UPDATE r SET level = 0")
    db.sql(f"DELETE FROM r; {CAROL}; INSERT INTO r VALUES (2, 'pay', 0)")
    with pytest.raises(RowConflict, match="r: 1 row whose parent's key may now be another row's"):
        db.undo(changes)


def test_a_dropped_columns_value_goes_to_no_other_row(db):
    changes = db.step("ALTER TABLE u DROP admin")
    db.sql(CAROL.replace(", 0)", ")"))
    db.undo(changes, keep=True)
    assert db.column("SELECT name FROM u WHERE admin IS NULL") == ["carol"]


def test_steps_are_not_joined_across_a_reuse(db):
    older = db.step("UPDATE u SET admin = 0")
    db.sql(CAROL)
    newer = db.step("UPDATE u SET name = 'caro' WHERE id = 2")
    assert join_newest([Chosen(each, False) for each in newer + older], db.context)[1] == 1


def test_a_wipe_and_a_seed_in_two_steps_are_a_replacement_too(db):
    changes = db.step("DELETE FROM o; DELETE FROM u") + db.step("INSERT INTO u VALUES (2, 'd', 0)")
    db.sql("INSERT INTO o VALUES (5, 2, 'later')")
    with pytest.raises(RowConflict, match="may have replaced"):
        db.undo(changes)


def test_edits_still_merge_and_earlier_children_stay(db):
    changes = db.step("UPDATE u SET name = 'x'; UPDATE m SET role = 'x'; UPDATE p SET role = 'x'")
    db.sql("UPDATE o SET item = 'pen'; UPDATE m SET city = 'Rome'; UPDATE p SET name = 'y'")
    db.undo(changes)
    assert db.column(OWNERS) == ["bob: pen"]
    assert db.column("SELECT city || role FROM m") == ["Romeboss"]
    assert db.column("SELECT name || role FROM p ORDER BY id") == ["yuser", "yboss"]


def test_the_value_that_a_step_gave_every_row_is_nobodys_data(db):
    changes = db.step(PRICE + NOTED) + db.step("UPDATE p SET price = 5 WHERE id = 1")
    db.sql("INSERT INTO p VALUES (3, 'later', 'user', 0)")
    redo = db.undo(changes)
    assert db.column("SELECT name FROM p ORDER BY id") == ["al", "bob", "later"]
    db.undo(redo)
    assert db.column("SELECT price FROM p ORDER BY id") == ["5", "0", "0"]


def test_a_value_that_it_gave_only_some_rows_is(db):
    changes = db.step("ALTER TABLE p ADD price int; UPDATE p SET price = 0 WHERE id = 1")
    db.sql("UPDATE p SET price = 0")
    with pytest.raises(RowConflict, match="later data"):
        db.undo(changes)


@pytest.mark.parametrize("rest", [NOTED, "ALTER TABLE m DROP city"])
def test_keeping_theirs_never_leaves_half_of_a_migration(db, rest):
    changes = db.step(PRICE + rest)
    db.sql("INSERT INTO p VALUES (3, 'later', 'user', 9)")
    now = db.dump()
    for keep in (False, True):
        with pytest.raises(Conflict, match="half undone") as raised:
            db.undo(changes, keep=keep)
        assert not isinstance(raised.value, RowConflict), "that would offer --keep-theirs"
    assert db.dump() == now
    db.sql("UPDATE p SET price = 0")
    db.undo(changes)
    assert db.column("SELECT count(*) FROM p") == ["3"]
