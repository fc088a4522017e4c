"""A PostgreSQL schema with every kind of thing, and steps that change it."""

ROLES = """
DO $$ BEGIN CREATE ROLE reader; CREATE ROLE "Odd ""one" ROLE app;
EXCEPTION WHEN duplicate_object THEN END $$;
"""

EVERYTHING = r"""
CREATE SCHEMA "Sales; ""x";
COMMENT ON SCHEMA "Sales; ""x" IS 'it''s \ odd';
GRANT ALL ON SCHEMA public TO "Odd ""one";
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('sad', 'ok', 'it''s');
CREATE DOMAIN price AS numeric(8, 2) DEFAULT 0 CHECK (VALUE >= 0);
CREATE TYPE spot AS (x int, label text COLLATE "C");
CREATE FUNCTION shout(t text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT upper(t)';
CREATE FUNCTION cheer(m mood, more mood[] = '{}') RETURNS mood LANGUAGE sql RETURN m;
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RETURN NEW; END$$;
REVOKE ALL ON FUNCTION shout FROM PUBLIC;
CREATE AGGREGATE joined(text) (SFUNC = textcat, STYPE = text, INITCOND = '', FINALFUNC = shout);
CREATE COLLATION plain (LOCALE = 'C');
CREATE SEQUENCE tickets AS int START 5 INCREMENT 5 CYCLE;
CREATE TABLE users (
    id serial PRIMARY KEY WITH (fillfactor = 80), email citext NOT NULL UNIQUE,
    name varchar(20) COLLATE "C", state varchar(5) CHECK (state IN ('new', 'old')),
    mood mood DEFAULT 'ok', prices price[], home spot, best int,
    loud text GENERATED ALWAYS AS (shout(name)) STORED, note text
) WITH (fillfactor = 70, toast.autovacuum_enabled = false);
CREATE TABLE orders (
    id int GENERATED ALWAYS AS IDENTITY (START 10) PRIMARY KEY,
    who int NOT NULL REFERENCES users ON DELETE CASCADE DEFERRABLE, total price,
    span int4range, EXCLUDE USING gist (span WITH &&), ticket int DEFAULT nextval('tickets')
);
ALTER TABLE users ADD FOREIGN KEY (best) REFERENCES orders;
ALTER TABLE orders ADD CONSTRAINT small CHECK (total < 99 AND who > 0) NOT VALID;
ALTER TABLE users ALTER note SET STORAGE EXTERNAL, ALTER note SET STATISTICS 5,
    ALTER note SET (n_distinct = 3), CLUSTER ON users_pkey,
    REPLICA IDENTITY USING INDEX users_email_key;
CREATE INDEX by_name ON users (shout(name) DESC) INCLUDE (id) WHERE mood <> 'sad';
CREATE STATISTICS related ON who, total FROM orders;
CREATE UNLOGGED TABLE "Sales; ""x"."a.b" ("c ""d" int, "select" text COLLATE plain);
CREATE TABLE theirs (n serial);
ALTER TABLE theirs OWNER TO "Odd ""one";
CREATE TABLE events (at date PRIMARY KEY, who int REFERENCES users, n int CHECK (n > 0))
    PARTITION BY RANGE (at);
CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
CREATE TABLE events_rest PARTITION OF events DEFAULT;
CREATE INDEX ON events (who);
CREATE TABLE sightings (at date REFERENCES events);
CREATE TABLE animals (legs int NOT NULL DEFAULT 4 CHECK (legs >= 0));
CREATE TABLE cats (lives int) INHERITS (animals);
CREATE VIEW happy WITH (security_barrier) AS SELECT id, name FROM users WHERE mood = 'ok'
    WITH CHECK OPTION;
CREATE VIEW grouped AS SELECT u.id, u.email, count(*) FROM users u, happy GROUP BY u.id;
CREATE MATERIALIZED VIEW totals AS SELECT who, sum(total) FROM orders GROUP BY 1;
CREATE UNIQUE INDEX ON totals (who);
CREATE FUNCTION happiest() RETURNS SETOF happy BEGIN ATOMIC SELECT * FROM happy; END;
CREATE PROCEDURE nothing(INOUT n int) LANGUAGE sql AS 'SELECT n';
CREATE TRIGGER touched BEFORE UPDATE OF name ON users FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TRIGGER seen AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION touch();
ALTER TABLE users DISABLE TRIGGER touched;
CREATE RULE keep AS ON DELETE TO animals DO INSTEAD NOTHING;
ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON orders FOR UPDATE TO reader USING (who = 1) WITH CHECK (total > 0);
GRANT SELECT ON users, happy TO reader WITH GRANT OPTION;
GRANT UPDATE (name) ON users TO reader;
GRANT USAGE ON tickets TO PUBLIC;
COMMENT ON TABLE users IS 'people'; COMMENT ON COLUMN happy.name IS 'theirs';
COMMENT ON CONSTRAINT small ON orders IS 'c'; COMMENT ON INDEX users_pkey IS 'i';
COMMENT ON TRIGGER touched ON users IS 't'; COMMENT ON FUNCTION cheer IS 'f';
"""

WIPE = 'DROP SCHEMA public, "Sales; ""x" CASCADE;'

STEPS = {
    "wipe": WIPE,
    "wipe and make public again": f"{WIPE} CREATE SCHEMA public; CREATE TABLE fresh (n int)",
    "drop a table that others need": "DROP TABLE users CASCADE",
    "drop the last column": "ALTER TABLE users DROP note",
    "add things": """CREATE SCHEMA s; CREATE TYPE s.e AS ENUM ('a'); CREATE EXTENSION hstore;
        CREATE TABLE s.t (id serial PRIMARY KEY, e s.e NOT NULL, h hstore, u int REFERENCES users);
        ALTER TABLE users ADD t int NOT NULL DEFAULT 1 REFERENCES s.t; ALTER TABLE events ADD e s.e;
        CREATE VIEW s.v AS SELECT t FROM users""",
    "rename everything": """ALTER TABLE users RENAME name TO called;
        ALTER TABLE users RENAME TO people; ALTER TYPE mood RENAME TO temper;
        ALTER FUNCTION cheer RENAME TO hail; ALTER INDEX by_name RENAME TO i;
        ALTER INDEX users_pkey RENAME TO k; ALTER TABLE orders RENAME CONSTRAINT small TO c;
        ALTER VIEW happy RENAME name TO n; ALTER TYPE spot RENAME ATTRIBUTE x TO y;
        ALTER TRIGGER touched ON people RENAME TO g; ALTER POLICY own ON orders RENAME TO p;
        ALTER SEQUENCE orders_id_seq RENAME TO q; ALTER TABLE events RENAME at TO day;
        ALTER DOMAIN price RENAME CONSTRAINT price_check TO d; ALTER SCHEMA public RENAME TO old""",
    "swap names": """ALTER TABLE users RENAME TO x; ALTER TABLE orders RENAME TO users;
        ALTER TABLE x RENAME TO orders; ALTER TABLE orders RENAME name TO x;
        ALTER TABLE orders RENAME note TO name; ALTER TABLE orders RENAME x TO note""",
    "reuse a name": """ALTER TABLE users RENAME TO old; CREATE TABLE users (id int PRIMARY KEY);
        ALTER SCHEMA public RENAME TO was; CREATE SCHEMA public""",
    "move to a new schema": """CREATE SCHEMA s; ALTER TABLE users SET SCHEMA s;
        ALTER TABLE orders SET SCHEMA s; ALTER TYPE mood SET SCHEMA s;
        ALTER FUNCTION cheer SET SCHEMA s""",
    "change types": """ALTER TABLE users ALTER note TYPE json USING NULL,
        ALTER state TYPE text; ALTER TABLE orders ALTER id TYPE bigint;
        ALTER TABLE events ALTER n TYPE numeric""",
    "change a key's type": """DROP VIEW happy CASCADE; ALTER TABLE users ALTER id TYPE bigint;
        ALTER SEQUENCE users_id_seq AS bigint""",
    "change columns' rules": """ALTER TABLE users ALTER note SET NOT NULL, ALTER mood DROP DEFAULT,
        ALTER best SET DEFAULT 1, ALTER note SET STORAGE MAIN, ALTER note RESET (n_distinct);
        ALTER TABLE orders ALTER who DROP NOT NULL, ALTER id SET GENERATED BY DEFAULT,
        ALTER id SET INCREMENT 2, VALIDATE CONSTRAINT small;
        ALTER TABLE events ALTER n SET NOT NULL; ALTER TABLE animals ALTER legs DROP NOT NULL""",
    "serial to identity": """ALTER TABLE users ALTER id DROP DEFAULT; DROP SEQUENCE users_id_seq;
        ALTER TABLE users ALTER id ADD GENERATED ALWAYS AS IDENTITY;
        ALTER TABLE orders ALTER id DROP IDENTITY; ALTER SEQUENCE tickets OWNED BY orders.ticket""",
    "add an enum value": "ALTER TYPE mood ADD VALUE 'glad' BEFORE 'ok'",
    "rename enum values": """ALTER TYPE mood RENAME VALUE 'ok' TO 'x';
        ALTER TYPE mood RENAME VALUE 'sad' TO 'ok'""",
    "rename and add enum values": """ALTER TYPE mood RENAME VALUE 'ok' TO 'fine';
        ALTER TYPE mood ADD VALUE 'ok'""",
    "change a domain and a type": """ALTER DOMAIN price DROP DEFAULT;
        ALTER TYPE spot ADD ATTRIBUTE z int""",
    "replace code": """CREATE OR REPLACE FUNCTION shout(t text) RETURNS text IMMUTABLE
        LANGUAGE sql AS 'SELECT t'; DROP FUNCTION happiest;
        CREATE OR REPLACE VIEW happy AS SELECT id, name, note FROM users;
        ALTER POLICY own ON orders USING (true); ALTER TABLE users ENABLE TRIGGER touched;
        DROP PROCEDURE nothing; CREATE FUNCTION nothing(n int) RETURNS text RETURN 'x'""",
    "change partitions": """ALTER TABLE events DETACH PARTITION events_1;
        CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM ('2020-06-01') TO (MAXVALUE);
        ALTER TABLE events DETACH PARTITION events_rest; DROP TABLE events_rest""",
    "change a partitioned table": """DROP INDEX events_who_idx; CREATE INDEX ON events (n);
        ALTER TABLE events DROP CONSTRAINT events_who_fkey, DROP n""",
    "drop a child table": "DROP TABLE cats",
    "change facts": """REVOKE ALL ON users FROM reader; GRANT ALL ON orders TO PUBLIC;
        GRANT EXECUTE ON FUNCTION shout TO PUBLIC; ALTER TABLE theirs OWNER TO app;
        ALTER TABLE orders OWNER TO "Odd ""one"; COMMENT ON TABLE users IS NULL;
        COMMENT ON TYPE mood IS 'new'; ALTER TABLE users RESET (fillfactor), SET WITHOUT CLUSTER,
        REPLICA IDENTITY FULL; ALTER TABLE orders DISABLE ROW LEVEL SECURITY,
        REPLICA IDENTITY USING INDEX orders_pkey, CLUSTER ON orders_pkey;
        ALTER TABLE "Sales; ""x"."a.b" SET LOGGED; ALTER SEQUENCE tickets NO CYCLE MAXVALUE 99;
        ALTER INDEX by_name SET (fillfactor = 50); ALTER VIEW happy RESET (security_barrier)""",
}
