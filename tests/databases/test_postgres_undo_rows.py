"""Rows go back on a real PostgreSQL, whatever their table is like. `pg_dump` is the judge."""

import pytest

from backout.compensations.postgres import writing
from backout.model.errors import Conflict, FirmConflict
from tests.databases.postgres_undoing import SHOP, Undoable

LOUD = """
CREATE TABLE log (what text);
CREATE FUNCTION loud() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO public.log VALUES (TG_OP); RETURN NULL; END';
"""
PARTS = """
CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
CREATE TABLE p2 (v text, id int NOT NULL); ALTER TABLE p ATTACH PARTITION p2 DEFAULT;
CREATE TABLE kid (id int PRIMARY KEY, p int REFERENCES p ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO p VALUES (1, 'a'), (2, 'b'), (11, 'c'); INSERT INTO kid VALUES (1, 1), (2, 11), (3, 2);
"""
ODD = r"""
CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
CREATE TYPE pair AS (a int, b text);
CREATE TABLE "O'dd $1 ""t" (j json, x xml, p point, a text[], b bytea, m mood, d positive, c pair,
    f float8, t timestamptz, ch char(3), bits bit(3), ok bool, ip inet, r regclass, kind text);
INSERT INTO "O'dd $1 ""t" SELECT '{"a":  1}', '<a>é</a>', '(1,0.1)', '{"x,y",NULL,""}', '\x00ff5c',
    'sad', n / 3 + 1, '(,)', 0.1::float8 + 0.2, '2020-01-01 00:00+05', 'a', '101', true, '10.0.0.1',
    '"O''dd $1 ""t"', E'tab\t\\N\n"' FROM generate_series(1, 4) n;
INSERT INTO "O'dd $1 ""t" (d) VALUES (9);
"""
CASES = {
    "cascade": (SHOP, "DELETE FROM users; INSERT INTO users VALUES (7, 'a@x', 'new')"),
    "cycle": (
        """CREATE TABLE a (id int PRIMARY KEY, b int NOT NULL,
            up int REFERENCES a ON DELETE RESTRICT);
        CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a);
        INSERT INTO a VALUES (1, 1, 2), (2, 1, 1); INSERT INTO b VALUES (1, 2);
        ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b""",
        "TRUNCATE a, b",
    ),
    "swapped unique values that others refer to": (
        SHOP
        + """CREATE TABLE mail (email text REFERENCES users (email) ON UPDATE CASCADE, n int);
        COMMENT ON CONSTRAINT mail_email_fkey ON mail IS 'it''s';
        INSERT INTO mail VALUES ('a@x', 1)""",
        """UPDATE users SET email = 't' WHERE id = 1; UPDATE users SET email = 'a@x' WHERE id = 2;
        UPDATE users SET email = 'b@x' WHERE id = 1""",
    ),
    "swapped keys": (
        SHOP + "DELETE FROM orders",
        "UPDATE users SET id = id + 10; UPDATE users SET id = 13 - id",
    ),
    "a referred value that changes hands": (
        SHOP
        + """CREATE TABLE mail (email text REFERENCES users (email) ON DELETE CASCADE);
        INSERT INTO mail VALUES ('a@x')""",
        "DELETE FROM users; INSERT INTO users VALUES (7, 'a@x'); INSERT INTO mail VALUES ('a@x')",
    ),
    "odd types with no key": (
        ODD,
        """DELETE FROM "O'dd $1 ""t" WHERE ctid = '(0,1)' OR d = 9;
        UPDATE "O'dd $1 ""t" SET j = '[]', c = NULL WHERE ctid = '(0,3)'""",
    ),
    "an extension's key": (
        """CREATE EXTENSION ltree; CREATE TABLE t (k ltree PRIMARY KEY, v int);
        INSERT INTO t VALUES ('a.b', 1), ('a.c', 2)""",
        "UPDATE t SET v = 5; UPDATE t SET k = 'z' WHERE k = 'a.c'",
    ),
    "identity and generated columns": (
        """CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v int,
            s int GENERATED ALWAYS AS (v * 2) STORED, n int GENERATED ALWAYS AS IDENTITY);
        INSERT INTO t (v) VALUES (1), (2)""",
        "DELETE FROM t WHERE v = 1; UPDATE t SET v = 5, n = DEFAULT",
    ),
    "partitions": (PARTS, "UPDATE p SET id = 12 WHERE id = 1; DELETE FROM p WHERE id IN (2, 11)"),
    "inheritance": (
        """CREATE TABLE a (id int PRIMARY KEY, v int); CREATE TABLE b (w int) INHERITS (a);
        INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (1, 1, 1), (2, 2, 2)""",
        "UPDATE ONLY a SET v = 3; DELETE FROM a WHERE id = 2; INSERT INTO a VALUES (2, 2)",
    ),
    "triggers and rules": (
        SHOP
        + PARTS
        + LOUD
        + """CREATE TRIGGER a AFTER INSERT OR DELETE ON users FOR EACH ROW EXECUTE FUNCTION loud();
        CREATE TRIGGER b AFTER INSERT ON orders EXECUTE FUNCTION loud();
        CREATE TRIGGER c AFTER INSERT ON orders EXECUTE FUNCTION loud();
        CREATE TRIGGER d AFTER INSERT OR DELETE ON p FOR EACH ROW EXECUTE FUNCTION loud();
        CREATE CONSTRAINT TRIGGER e AFTER INSERT ON users INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION loud();
        ALTER TABLE orders ENABLE ALWAYS TRIGGER b, DISABLE TRIGGER c;
        CREATE RULE r AS ON INSERT TO orders DO INSTEAD NOTHING""",
        "DELETE FROM users; DELETE FROM p",
    ),
    "row security": (
        SHOP
        + "ALTER TABLE users ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON users USING (false)",
        "DELETE FROM users",
    ),
    "deferred constraints": (
        """CREATE TABLE t (id int PRIMARY KEY, rank int UNIQUE DEFERRABLE INITIALLY DEFERRED,
            up int REFERENCES t INITIALLY DEFERRED); INSERT INTO t VALUES (1, 1, 2), (2, 2, 1)""",
        "UPDATE t SET rank = 3 - rank, up = id; CREATE INDEX ON t (up); ALTER TABLE t ADD w int",
    ),
    "rows older than a check": (
        SHOP + "ALTER TABLE orders ADD CHECK (n > 15) NOT VALID",
        "DELETE FROM orders",
    ),
    "a check that counts on the search path": (
        """CREATE FUNCTION a(int) RETURNS bool LANGUAGE sql RETURN true;
        CREATE FUNCTION b(n int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN a(n); END';
        CREATE TABLE t (n int CHECK (b(n))); INSERT INTO t VALUES (1)""",
        "DELETE FROM t",
    ),
    "no columns": (
        "CREATE TABLE t (); INSERT INTO t SELECT FROM generate_series(1, 2)",
        "TRUNCATE t",
    ),
    "many deletes": (
        SHOP,
        f"""INSERT INTO users SELECT n, n FROM generate_series(3, {writing.MANY_DELETES + 9}) n;
        INSERT INTO orders (user_id) SELECT id FROM users""",
    ),
    "columns and tables": (
        SHOP + "CREATE TABLE notes (a int, b text); INSERT INTO notes VALUES (1, 'x'), (1, 'y')",
        """DROP TABLE orders; ALTER TABLE users DROP name, ADD age int DEFAULT 3,
            ALTER id TYPE text;
        ALTER TABLE users RENAME TO people; ALTER TABLE notes DROP b;
        CREATE TABLE fresh AS SELECT 1 AS one""",
    ),
    "a new table that old and new columns refer to": (
        SHOP,
        """CREATE TABLE kinds (n int PRIMARY KEY); INSERT INTO kinds VALUES (10), (20);
        ALTER TABLE orders ADD FOREIGN KEY (n) REFERENCES kinds;
        ALTER TABLE users ADD kind int REFERENCES kinds; UPDATE users SET kind = 10;
        INSERT INTO users VALUES (7, 'c@x'); ALTER TABLE orders ADD buyer int REFERENCES users;
        UPDATE orders SET buyer = 7""",
    ),
    "a reset": (SHOP, "DROP TABLE users, orders;" + SHOP.replace("ann", "seed")),
}


@pytest.fixture
def db(postgres, tmp_path):
    return Undoable(postgres, tmp_path)


@pytest.mark.parametrize(("start", "step"), CASES.values(), ids=CASES)
def test_a_step_is_undone_and_redone(db, start, step):
    db.sql(start)
    before = db.dump()
    changes = db.step(step)
    after = db.dump()
    redo = db.undo(changes)
    assert db.dump() == before != after
    db.undo(redo)
    assert db.dump() == after


def test_after_restart_identity_the_next_insert_works_and_no_sequence_goes_back(db):
    db.sql(SHOP)
    changes = db.step("TRUNCATE users RESTART IDENTITY CASCADE")
    db.sql("SELECT setval('orders_id_seq', 50)")
    db.undo(changes)
    assert db.sql("INSERT INTO users (email) VALUES ('c@x') RETURNING id") == "3"
    assert db.sql("INSERT INTO orders (n) VALUES (1) RETURNING id") == "51"


@pytest.mark.parametrize(
    ("start", "step", "later"),
    [
        # Only the server knows what an index on an expression takes for equal.
        (
            "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'secret');"
            "CREATE UNIQUE INDEX ON t (lower(v))",
            "DELETE FROM t",
            "INSERT INTO t VALUES (2, 'SECRET')",
        ),
        (PARTS, "DELETE FROM kid", "DELETE FROM p"),
        (PARTS, "INSERT INTO p VALUES (12)", "INSERT INTO kid VALUES (9, 12)"),
        (
            "CREATE TABLE t (v numeric); INSERT INTO t VALUES (1.25)",
            "DELETE FROM t",
            "ALTER TABLE t ALTER v TYPE numeric(5, 1)",
        ),
    ],
    ids=["expression index", "parent in a partition is gone", "child of a partition", "rounding"],
)
def test_what_is_in_the_way_changes_nothing(db, start, step, later):
    db.sql(start)
    changes = db.step(step)
    db.sql(later)
    now = db.dump()
    with pytest.raises(Conflict) as refusal:
        db.undo(changes)
    assert db.dump() == now and "secret" not in str(refusal.value).lower()


def test_a_cascade_that_the_merge_missed_is_rolled_back(db, monkeypatch):
    db.sql(SHOP)
    changes = db.step("INSERT INTO users VALUES (7, 'c@x')")
    db.sql("INSERT INTO orders (user_id) VALUES (7)")
    now = db.dump()
    monkeypatch.setattr(
        "backout.compensations.postgres.undo_live.LiveRows.foreign_keys", lambda _: []
    )
    with pytest.raises(FirmConflict, match="orders"):
        db.undo(changes)
    assert db.dump() == now


def test_a_restored_row_gets_the_default_of_a_later_column(db):
    db.sql(SHOP)
    changes = db.step("DELETE FROM orders WHERE id = 1")
    db.sql("ALTER TABLE orders ADD at timestamptz NOT NULL DEFAULT now(), ADD k int DEFAULT 4")
    db.undo(changes)
    assert db.sql("SELECT n, k, at IS NULL FROM orders ORDER BY id") == "10|4|f\n20|4|f"


def test_with_no_counters_no_cascade_is_risked(db):
    db.database.admin.sql(f"ALTER DATABASE {db.database.name} SET track_counts = off")
    db.sql(SHOP)
    before = db.dump()
    db.undo(db.step("UPDATE users SET name = 'x'"))
    assert db.dump() == before
    db.sql("ALTER TABLE orders ADD FOREIGN KEY (n) REFERENCES users ON DELETE SET NULL NOT VALID")
    with pytest.raises(FirmConflict, match="track_counts"):
        db.undo(db.step("UPDATE users SET name = 'x'"))
    assert db.sql("SELECT sum(n) FROM orders") == "30"
