from backout.compensations.postgres.catalog import Catalog, pair, read, stamp
from backout.compensations.postgres.link import connect

SHOP = """
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE TABLE users (id serial PRIMARY KEY, email citext NOT NULL UNIQUE, moods mood[]);
CREATE TABLE orders (n int GENERATED ALWAYS AS IDENTITY UNIQUE, who int REFERENCES users,
    twice int GENERATED ALWAYS AS (who * 2) STORED);
CREATE TABLE log (line varchar(9) DEFAULT 'x');
CREATE UNIQUE INDEX ON log (line);
"""


def test_tables_have_their_columns_and_keys(postgres):
    postgres.sql(SHOP)
    with connect(postgres.url) as link:
        catalog = Catalog.model_validate_json(read(link).model_dump_json())
    users, orders, log = catalog.tables
    assert (users.key, users.unique_keys) == (("id",), (("id",), ("email",)))
    assert (orders.key, log.key, log.unique_keys) == (("n",), (), (("line",),))
    assert orders.foreign_keys == (("orders_who_fkey", ("who",), users.id, ("id",)),)
    assert [(c.identity, c.generated) for c in orders.columns] == [(1, 0), (0, 0), (0, 1)]
    assert log.columns[0][1:5] == ("line", "character varying(9)", False, "'x'::character varying")
    assert {each.name: each.column for each in catalog.sequences} == {
        "users_id_seq": users.columns[0].id,
        "orders_n_seq": orders.columns[0].id,
    }
    assert not [each for each in catalog.things if each.kind in ("other", "function")]


def test_tables_pair_by_oid_and_then_by_name(postgres):
    postgres.sql(SHOP)
    with connect(postgres.url) as link:
        before, first = read(link), stamp(link)
        postgres.sql("INSERT INTO log VALUES ('a')")
        assert stamp(link) == first
        postgres.sql("""ALTER TABLE users RENAME TO old; CREATE TABLE users (id int);
            DROP TABLE log; CREATE TABLE log (at date, line text);
            ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'""")
        after = read(link)
        assert stamp(link) != first
    names = {before.path(a)[1:]: after.path(b)[1:] for a, b in pair(before, after).items()}
    assert (names["users",], names["log", "line"]) == (("old",), ("log", "line"))
    assert before.tables[0].layout != after.tables[0].layout
    assert before.tables[1].layout == after.tables[1].layout
