"""Schemas are taken back on a real server, and `pg_dump` says whether they are as they were."""

import re
from contextlib import contextmanager
from dataclasses import replace

import pytest

from backout.compensations.postgres.catalog import read, stamp
from backout.compensations.postgres.link import ServerError, connect
from backout.compensations.postgres.reverse import describe, join, reverse, schema_diff
from tests.databases.postgres_schemas import EVERYTHING, ROLES, STEPS


class Site:
    def __init__(self, database, link):
        self.database, self.link = database, link
        self._stamp = self._catalog = None

    def read(self):
        """Only if the stamp has changed, so every test also shows that it does."""
        if (now := stamp(self.link)) != self._stamp:
            self._stamp, self._catalog = now, read(self.link)
        return self._catalog

    def dump(self):
        return self.database.dump("-s", "--create").split("\n")

    def do(self, sql):
        """Returns the catalogs before and after."""
        before = self.read()
        self.link.execute(f"SET LOCAL search_path = public; {sql}")
        return before, self.read()

    def plan(self, step, **options):
        return reverse(*step, self.read(), **options)

    def run(self, plan, rows=None):
        with self.link.transaction():
            for each in (*plan.before_rows, *[rows] * bool(rows), *plan.after_rows):
                sql = getattr(each, "sql", each)
                assert "CASCADE" not in re.sub(r"ON \w+ CASCADE", "", sql)
                try:
                    self.link.execute(sql)
                except ServerError as error:
                    error.statement = each
                    error.add_note(sql)
                    raise

    def undo(self, step, rows=None):
        """Returns the undo as a step, with the forecast for its after."""
        now = self.read()
        plan = reverse(*step, now)
        assert (plan.conflicts, plan.losses) == ((), ())
        self.run(plan, rows)
        return now, plan.result


@contextmanager
def visiting(database):
    database.admin.sql(ROLES)
    with connect(database.url) as link:
        yield Site(database, link)


@pytest.fixture
def site(postgres):
    with visiting(postgres) as site:
        yield site


@pytest.fixture(scope="module")
def full(postgres_server):
    """Each test leaves it as it was, so after a failure look at the first."""
    with postgres_server.database() as database, visiting(database) as site:
        site.do(EVERYTHING)
        yield site, site.dump()


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_undone_redone_and_undone(full, name):
    site, was = full
    step = site.do(STEPS[name])
    assert describe(*step)
    undo = site.undo(step)
    assert describe(step[0], site.read()) == []
    assert describe(undo[1], site.read()) == []
    again = site.plan(step)
    assert (again.before_rows, again.after_rows, again.conflicts) == ((), (), ())
    site.undo(undo)
    assert describe(step[1], site.read()) == []
    # The redo gave new oids, and the step's own record must still find everything.
    site.undo(step)
    assert site.dump() == was


@pytest.fixture(scope="module")
def shared(postgres_server):
    with postgres_server.database() as database, visiting(database) as site:
        yield site


@pytest.fixture
def small(shared):
    shared.link.execute("""DROP SCHEMA IF EXISTS s, public CASCADE; CREATE SCHEMA public;
        CREATE TABLE public.t (id int PRIMARY KEY, a text, b text)""")
    return shared


def names(catalog):
    return sorted(catalog.title(each.id) for each in catalog.things)


ADD = "ALTER TABLE t ADD c int"
CONFLICTS = [
    (ADD, "CREATE INDEX i ON t (c)",
     "index t.i came later and depends on column t.c, which the undo drops. Force drops it too."),
    (ADD, "ALTER TABLE t ALTER c TYPE bigint",
     "column t.c was changed since (definition). Force drops it."),
    ("CREATE TABLE u ()", "CREATE VIEW v AS TABLE u",
     "view v came later and depends on table u, which the undo drops. Force drops it too."),
    ("ALTER TABLE t RENAME a TO x", "ALTER TABLE t RENAME x TO y",
     "column t.y was changed since (name). Force puts back the earlier."),
    ("ALTER TABLE t RENAME b TO x", "ALTER TABLE t DROP x",
     "column t.b was dropped since. Force goes on without it."),
    ("ALTER TABLE t DROP b", "ALTER TABLE t ADD b int",
     "column t.b was made again since, and differs (definition). Force puts back the earlier."),
    ("DROP TABLE t", "CREATE TABLE t (id int, a text)",
     "table t was made again since, without b. Force adds it."),
]  # fmt: skip


@pytest.mark.parametrize(("step", "later", "message"), CONFLICTS)
def test_a_later_change_is_a_conflict_and_force_can_be_redone(small, step, later, message):
    step = small.do(step)
    _, now = small.do(later)
    plan = small.plan(step)
    assert plan.conflicts == ((message, True),)
    small.run(plan)
    assert describe(plan.result, small.read()) == []
    small.undo((now, plan.result))
    assert describe(now, small.read()) == []


REFUSALS = [
    ("CREATE SCHEMA s", "CREATE TABLE s.u ()", "table s.u came later and depends on schema s"),
    ("CREATE TYPE e AS ENUM ()", "ALTER TABLE t ADD e e", "column t.e came later and depends on"),
    ("CREATE DOMAIN d int", "CREATE TYPE r AS RANGE (subtype = d)", "type public.r came later"),
    (
        "ALTER TABLE t RENAME TO u",
        "CREATE VIEW t AS SELECT",
        "view t has a name that table u needs",
    ),
    (
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "ALTER TABLE t RENAME id TO n",
        "t.n has been renamed",
    ),
]


@pytest.mark.parametrize(("step", "later", "words"), REFUSALS)
def test_what_could_not_be_redone_or_made_right_is_refused(small, step, later, words):
    step = small.do(step)
    small.do(later)
    assert [each.forcible for each in small.plan(step).conflicts if words in each.message] == [
        False
    ]


def test_later_changes_to_other_things_stay(small):
    step = small.do("""ALTER TABLE t ADD c int, ALTER a TYPE varchar(9), SET (fillfactor = 50);
        GRANT SELECT ON t TO reader""")
    small.do("""ALTER TABLE t ADD d int, SET (parallel_workers = 1); CREATE INDEX i ON t (a);
        CREATE VIEW v AS SELECT a FROM t; GRANT INSERT ON t TO PUBLIC;
        ALTER TABLE t RENAME TO u""")
    small.undo(step)
    undone = small.dump()
    small.do("""DROP TABLE u CASCADE;
        CREATE TABLE t (id int PRIMARY KEY, a text, b text, d int) WITH (parallel_workers = 1);
        CREATE INDEX i ON t (a); CREATE VIEW v AS SELECT a FROM t; GRANT INSERT ON t TO PUBLIC;
        ALTER TABLE t RENAME TO u""")
    assert undone == small.dump()


def test_a_later_partition_loses_a_column_only_as_the_plan_says(small):
    small.do("CREATE TABLE p (k int, x int) PARTITION BY LIST (k)")
    step = small.do("""ALTER TABLE p ADD c int NOT NULL DEFAULT 1; CREATE INDEX ON p (c);
        ALTER TABLE p RENAME x TO y; ALTER TABLE p ALTER y TYPE bigint""")
    small.do("CREATE TABLE later PARTITION OF p DEFAULT")
    _, forecast = small.undo(step)
    assert describe(forecast, small.read()) == []
    assert [each.name for each in forecast.tables[-1].columns] == ["k", "x"]


def test_a_partition_does_not_come_back_to_a_table_with_other_columns(small):
    small.do("CREATE TABLE p (k int) PARTITION BY LIST (k); CREATE TABLE q PARTITION OF p DEFAULT")
    step = small.do("DROP TABLE q")
    small.do("ALTER TABLE p ADD c int")
    message = "table q no longer has the columns of table p. Undo the later change first."
    assert small.plan(step).conflicts == ((message, False),)


def test_an_enum_that_partitions_a_table_is_not_made_again(small):
    small.do("CREATE TYPE e AS ENUM ('a'); CREATE TABLE p (k e) PARTITION BY LIST (k)")
    message = "column p.k is a partition key, so its type cannot be made again."
    assert small.plan(small.do("ALTER TYPE e ADD VALUE 'b'")).conflicts == ((message, False),)


def test_partitions_of_partitions_come_back_with_their_identity(small):
    small.do("""CREATE TABLE p (n int GENERATED ALWAYS AS IDENTITY UNIQUE) PARTITION BY RANGE (n);
        CREATE TABLE q PARTITION OF p DEFAULT PARTITION BY RANGE (n);
        CREATE TABLE r PARTITION OF q DEFAULT""")
    was = small.dump()
    small.undo(small.do("DROP TABLE p"))
    assert small.dump() == was
    assert small.link.value("INSERT INTO public.r DEFAULT VALUES RETURNING n") == 1


def test_a_table_that_was_made_again_keeps_its_later_rows(small):
    table = "CREATE TABLE t (id int PRIMARY KEY, a text, b text, c int)"
    step = small.do(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {table}")
    small.do("INSERT INTO t VALUES (1, 'later')")
    small.undo(step)
    assert small.database.sql("TABLE t") == "1|later|"


def test_a_column_that_comes_back_goes_last_and_fills_later_rows(small):
    small.do(
        "ALTER TABLE t ALTER a SET DEFAULT 'usual', ADD n serial, ADD z int NOT NULL CHECK (z > 0)"
    )
    step = small.do("ALTER TABLE t DROP a, DROP n, DROP z")
    small.do("INSERT INTO t VALUES (1)")
    plan = small.plan(step, positions={step[0].sequences[0].id: 40})
    assert plan.losses == (
        "table t has its columns in another order, since one that is added goes last.",
    )
    left_off = []
    with small.link.transaction():
        for each in plan.before_rows:
            small.link.execute(each.sql)
        small.link.execute("INSERT INTO public.t (id, z) VALUES (2, 0)")
        for each in plan.after_rows:
            try:
                with small.link.transaction():
                    small.link.execute(each.sql)
            except ServerError:
                left_off.append((each.thing, each.optional, each.finish))
                small.link.execute(each.fallback or "SELECT")
    assert left_off == [
        ("NOT NULL on t.z", True, None),
        ("check t.t_z_check", True, 'ALTER TABLE "public"."t" VALIDATE CONSTRAINT "t_z_check"'),
    ]
    assert small.database.sql("TABLE t") == "1||usual|41|\n2||usual|42|0"


CASTS = [
    # The earlier type, the step's, a saved value, a later one that fits and as what, and one not.
    ("varchar(3)", "text", "abc", "ab", "ab", "abcd"),
    ("varchar(3)", "text", "abc", "", "", "abc  "),
    ("char(3)", "text", "a  ", "ab", "ab ", "abcd"),
    ("varchar(3)[]", "text[]", "{abc}", "{a,b}", "{a,b}", "{abcd}"),
    ("int", "bigint", "7", "8", "8", "3000000000"),
    ("int", "numeric(9,2)", "7", "8", "8", "8.5"),
    ("numeric(5,2)", "int", "1.25", "8", "8.00", "1000"),
    ("numeric(5,2)", "float8", "1.25", "0.1", "0.10", "0.125"),
    ("real", "float8", "0.1", "0.5", "0.5", "0.1234567890123"),
    ("date", "timestamp", "2020-01-02", "2021-01-01", "2021-01-01", "2021-01-01 10:00"),
    ("timestamp(0)", "timestamptz", "2020-01-02 03:04:05", "2021-01-01", "2021-01-01 00:00:00",
     "2021-01-01 00:00:00.5"),
    ("bool", "text", "t", "f", "f", "maybe"),
    ("text", "bool", "yes", "true", "t", None),
    ("few", "more", "b", "a", "a", "c"),
]  # fmt: skip


@pytest.mark.parametrize(("old", "new", "saved", "later", "reads", "unfit"), CASTS)
def test_a_type_goes_back_with_no_value_cut(small, old, new, saved, later, reads, unfit):
    small.link.execute(f"""SET LOCAL search_path = public; CREATE TYPE few AS ENUM ('a', 'b');
        CREATE TYPE more AS ENUM ('a', 'c'); ALTER TABLE t ADD v {old};
        INSERT INTO t VALUES (1), (2), (3)""")
    step = small.do(f"ALTER TABLE t ALTER v TYPE {new} USING NULL")
    put = "UPDATE public.t SET v = '{}' WHERE id = {}".format
    plan = small.plan(step)
    if unfit:
        small.link.execute(put(unfit, 2))
        with pytest.raises(ServerError) as error:
            small.run(plan, put(saved, 1))
        assert error.value.sqlstate[:2] in ("22", "23")
        assert error.value.statement.refusal.startswith("column t.v has later values that")
    small.link.execute(put(later, 2))
    small.run(plan, put(saved, 1))
    values = small.link.copy_rows("SELECT v FROM public.t ORDER BY id")
    assert list(values) == [(saved,), (reads,), (None,)]
    kind = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attname = 'v'"
    assert small.link.value(kind) == step[0].tables[0].columns[-1].type


def test_what_cannot_be_made_again_is_named(site):
    site.do("""CREATE TYPE r AS RANGE (subtype = text); CREATE TABLE t (id int, r r);
        CREATE OPERATOR === (FUNCTION = int4eq, LEFTARG = int, RIGHTARG = int);
        CREATE VIEW v AS SELECT 1 === 2; CREATE PUBLICATION p FOR TABLE t;
        ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO reader""")
    step = site.do("""DROP SCHEMA public CASCADE; CREATE PUBLICATION q;
        ALTER PUBLICATION p SET (publish = 'insert'); SELECT lo_create(0)""")
    plan = site.plan(step)
    assert sorted(plan.losses) == [
        "column t.r comes back as text, for lack of type public.r.",
        "default acl for role app in schema public on tables cannot be made again.",
        "operator public.===(integer,integer) cannot be made again.",
        "publication p cannot be given its earlier definition again.",
        "publication q stays, since a redo could not make it again.",
        "publication relation public.t in publication p cannot be made again.",
        "the set of large objects stays, since a redo could not make it again.",
        "type public.r cannot be made again.",
        "view v does not come back, for lack of operator public.===(integer,integer).",
    ]
    site.run(plan)
    assert describe(plan.result, site.read()) == []


def test_default_privileges_do_not_open_a_table_that_comes_back(site):
    site.do("CREATE TABLE t (n serial); ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO reader")
    was = site.dump()
    site.undo(site.do("DROP TABLE t"))
    assert site.dump() == was


def test_a_dropped_database_comes_back(postgres):
    name, beside = postgres.name, replace(postgres, name="postgres")
    beside.sql(f"""DROP DATABASE {name};
        CREATE DATABASE {name} TEMPLATE template0 ENCODING 'LATIN1' CONNECTION LIMIT 9;
        ALTER DATABASE {name} SET search_path = "$user", "a, b", public;
        ALTER ROLE app IN DATABASE {name} SET work_mem = '8MB';
        REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC; COMMENT ON DATABASE {name} IS 'ours'""")
    with visiting(postgres) as site:
        _, before = site.do("CREATE TABLE t (n serial PRIMARY KEY)")
        was = site.dump()
    beside.sql(f"DROP DATABASE {name}")
    assert describe(before, None) == [f"dropped database {name}"]
    forecast = reverse(before, None, None)
    assert names(forecast.result) == names(before)
    beside.sql(forecast.create_database)
    with visiting(postgres) as site:
        site.undo((before, None))
        assert site.dump() == was


HISTORY = [
    "CREATE TABLE u (n serial, s text, CHECK (n BETWEEN 1 AND 9 AND s > ''))",
    "ALTER TABLE t RENAME b TO c; ALTER TABLE t RENAME TO old; CREATE VIEW v AS TABLE old",
    "DROP TABLE old, u CASCADE; CREATE TABLE old (id int, a text, c int)",
    "ALTER TABLE old RENAME TO u; CREATE TABLE t (other int)",
]


def test_older_steps_are_forecast_and_found_after_newer_ones_are_undone(small):
    was = small.dump()
    steps = [small.do(each) for each in HISTORY]
    forecast = small.read()
    for step in reversed(steps):
        plan = reverse(*step, forecast)
        assert (plan.conflicts, plan.losses) == ((), ())
        forecast = plan.result
    for step in reversed(steps):
        small.undo(step)
    assert small.dump() == was
    assert describe(forecast, small.read()) == []


def test_joined_steps_go_straight_back_and_keep_what_came_between(small):
    first = whole = small.do(HISTORY[0])
    small.do("CREATE TABLE between_steps ()")
    table = first[0].tables[0].id
    for each in HISTORY[1:]:
        joined = join(whole, small.do(each))
        whole, table = joined[:2], joined.older_ids[table]
    assert (whole[0].title(table), whole[1].title(table)) == ("table t", "table u")
    small.undo(whole)
    assert describe(first[0], small.read()) == ["added table between_steps"]


def test_steps_are_not_joined_over_a_conflict(small):
    older = small.do(ADD)
    small.do("CREATE INDEX ON t (c)")
    assert join(older, small.do("DROP TABLE t")) is None


def test_a_step_is_described_by_names_and_shown_as_a_diff(small):
    step = small.do("""CREATE TABLE u (n serial PRIMARY KEY); ALTER TABLE t DROP a,
        ALTER b SET DEFAULT 'secret'; ALTER TABLE t RENAME id TO k; COMMENT ON TABLE t IS 'x'""")
    assert describe(*step) == [
        "added table u",
        "changed table t (comment)",
        "dropped column t.a",
        "renamed column t.id to k",
        "added default of t.b",
    ]
    lines = schema_diff(*step).splitlines()
    assert {"-column t.a: text", "+default of t.b: 'secret'::text", "+    comment: x"} < set(lines)
    assert schema_diff(step[1], step[1]) == ""
