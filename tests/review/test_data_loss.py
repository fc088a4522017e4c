"""Destructive SQL and HTTP deletes, wherever the text puts them."""

import gzip
import os
import time

import pytest

from backout.compensations.manual import inputs
from backout.compensations.manual.review import gate_for, review
from backout.local.sql_text import SqlReader
from backout.local.tool_input import loss

DROP = "-- Start afresh; don't keep it\nSELECT 1;\nDROP TABLE orders;\n"
ROWS = "COPY notes (a) FROM stdin;\n1\tit's\ndrop table a;\n\\.\n"


@pytest.fixture
def folder(tmp_path):
    (here := tmp_path / "work").mkdir()
    files = {
        "drop.sql": DROP,
        "db/deep.sql": DROP,
        "db/all.sql": "\\ir deep.sql\n",
        "make.sql": "CREATE TABLE a (b int REFERENCES c ON DELETE CASCADE);\n" + ROWS,
        "loop.sql": "\\i loop.sql\n\\i loop.sql\n",
        "drop.js": "db.orders.drop()",
        "delete.json": '{"query": "mutation {\\n volumeDelete(id: \\"1\\") }"}',
        "app.db": "",
    }
    for name, text in files.items():
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text(text)
    (here / "drop.sql.gz").write_bytes(gzip.compress(DROP.encode()))
    (here / "cut.sql.gz").write_bytes(b"not gzip")
    os.mkfifo(here / "pipe.sql")
    return here


@pytest.mark.parametrize(
    "text",
    [
        "docker exec db psql -c 'DROP DATABASE shop'",
        "docker -H ssh://a container exec -itu postgres -e A=b db psql -tAc 'truncate a'",
        "sudo /usr/bin/docker exec db gosu postgres dropdb shop",
        "docker compose -f a.yml -p b exec -T db mysql -uroot -e 'drop schema shop'",
        "docker-compose exec db redis-cli flushall",
        "docker compose run --rm web bin/rails db:drop",
        "docker compose exec web npm run db:reset",
        "docker run --rm --network a --entrypoint psql postgres -h db -c 'delete from a'",
        'docker run --rm -v "$PWD/db:/sql" postgres psql -f /sql/deep.sql',
        "docker cp db/deep.sql db:/tmp/ && docker exec db psql -f /tmp/deep.sql",
        'podman exec db sh -c "su postgres -c \'psql -c \\"drop table a\\"\'"',
        "docker exec -i db psql <<SQL\nDROP TABLE a;\nSQL",
        "docker exec -i db bash <<'SH'\npsql -c 'DROP TABLE a'\nSH",
        "docker exec -i db sh -c 'exec mysql -p\"$PASSWORD\"' < drop.sql",
        "cat drop.sql | docker compose exec -T db psql",
        "printf 'select 1;\\ndrop table a;' | kubectl exec -i db-0 -- psql",
        "kubectl -n shop exec -it db-0 -c pg -- psql -c 'DROP DATABASE shop'",
        "kubectl run once --rm -i --image postgres --command -- psql -c 'drop table a'",
        "kubectl exec search-0 -- curl -XDELETE localhost:9200/orders",
        "ssh web \"docker exec db psql -c 'drop table a'\"",
        "ssh web psql < drop.sql",
        "psql -f drop.sql",
        "psql --file=make.sql -1f drop.sql",
        "cd db && psql -f deep.sql",
        "psql -f db/all.sql",
        "psql -c '\\i drop.sql'",
        'psql -c "$(cat drop.sql)"',
        'for f in make.sql db/*.sql; do psql -f "$f"; done',
        "B=http://localhost; curl -X DELETE $B/a; export B=https://a.test; curl -X DELETE $B/a",
        'for f in db/*.sql; do psql < "$f"; done',
        'for f in make drop; do psql -f "$f.sql"; done',
        'for d in a db; do for f in $d/*.sql; do cat "$f" | psql; done; done',
        'for f in */deep.sql; do docker exec -i db psql < "$f"; done',
        "for f in $(ls db/*.sql | sort -V); do psql -f $f; done",
        "for f in `ls db`; do psql -f db/$f; done",
        "for q in 'select 1' 'drop table a'; do psql -c \"$q\"; done",
        "psql -f {make,drop}.sql",
        "find db -name '*.sql' -exec psql -f {} \\;",
        "find . \\( -name a -o -iname 'DEEP*' \\) -exec sh -c 'psql < \"$1\"' _ {} \\;",
        "find db -type f -exec cat {} + | psql",
        "find db -name '*.sql' | sort | while IFS= read -r f; do psql -f \"$f\"; done",
        "find db -print0 | xargs -0 -I{} sh -c 'psql < {}'",
        "ls db/*.sql | xargs -n1 psql -f",
        "ls db | xargs -I{} psql -f db/{}",
        "ls db/*.sql | xargs cat | psql",
        "echo DELETE > new.sql; echo 'FROM a;' >> new.sql; psql -f new.sql",
        "F=drop.sql; psql -f $F",
        "Q='DROP TABLE a'; psql -c \"$Q\"",
        "psql -f - < drop.sql",
        "cat make.sql db/*.sql | sed s/a/b/ | psql",
        "gunzip -c drop.sql.gz | psql",
        "mysql shop < drop.sql",
        "mysql -e 'source drop.sql'",
        "sqlcmd -i drop.sql",
        "mongosh shop drop.js",
        "sqlite3 ../other.db < drop.sql",
        "sqlite3 app.db '.read drop.sql'",
        "cd db; cat deep.sql | sqlite3 ../app.db",
        "tee new.sql <<< 'drop table a' && psql -f new.sql",
        "cat > new.sql <<'SQL'\nDROP TABLE a;\nSQL\npsql -f new.sql",
        "echo 'drop table a;' > new.sql; echo 'select 1;' >> new.sql; psql < new.sql",
        "curl -X DELETE https://api.a.test/volumes/1",
        "curl -sSXDELETE --max-time 5 a.test/volumes/1",
        "curl --request delete http://localhost/a http://localhost.a.test/b",
        "curl -X DELETE http://localhost@a.test/",
        'curl -X DELETE "$API/volumes/1"',
        "curl -X DELETE https://a.test/zones/1/dns_records/2",
        "wget --method DELETE a.test/1",
        "http -a me:pw DELETE a.test/1",
        "gh api -X DELETE repos/a/b",
        "gh api graphql -f query='mutation($i: ID!) { deleteIssue(input: {id: $i}) { a } }'",
        """curl https://a.test/graphql -d '{"query":"mutation { volumeDelete(id: \\"1\\") }"}'""",
        "curl https://a.test/graphql --json @delete.json",
        "http a.test/graphql < delete.json",
    ],
)
def test_it_waits_and_is_listed_as_irreversible(folder, text):
    assert gate_for(text, str(folder))
    assert review(text, str(folder), ())[-1].reversibility == "irreversible"


@pytest.mark.parametrize(
    "text",
    [
        "docker exec db psql -c 'SELECT 1'; docker exec db psql -c 'DELETE FROM a WHERE b = 1'",
        "docker exec app echo psql -c 'drop table a'; docker exec app grep 'DROP TABLE' a.sql",
        "docker run --rm alpine rm -rf /var; docker run -e psql -d postgres; docker exec db",
        "docker compose run --rm web pytest; kubectl exec web -- python manage.py migrate",
        "docker compose run -e RAILS_ENV=test web rails db:reset",
        "docker exec db dropdb shop_test; docker exec db psql -c 'DROP DATABASE test_shop'",
        "kubectl run a --dry-run=client --image b -- dropdb shop",
        "docker exec web curl -X DELETE localhost/a",
        "psql -f make.sql; psql < make.sql; psql -f missing.sql; psql -f db; psql -f loop.sql",
        "psql -f pipe.sql; psql < /dev/zero; zcat cut.sql.gz | psql",
        "cat drop.sql; psql -c 'select 1' < drop.sql; grep -v DROP drop.sql | psql",
        "for f in m*.sql; do psql -f $f; done; ls m*.sql | xargs -n1 psql -f; ls db | psql",
        "find . -name '*.sql' ! -name 'd*' -not -path './db/*' -exec psql -f {} \\;",
        "find . -maxdepth 1 -name deep.sql -exec psql -f {} +; find db -exec wc {} + | psql",
        "echo 'DELETE FROM a' > new.sql; echo 'WHERE b = 1;' >> new.sql; psql -f new.sql",
        "echo 'select 1' > drop.sql; psql -f drop.sql",
        "curl -X DELETE localhost:8000/a http://127.0.0.2/b; curl -X DELETE 'http://[::1]:80/a'",
        "http DELETE :8000/a; curl -X DELETE http://app.localhost:$PORT/a",
        'API=http://localhost:3000; curl -X DELETE "$API/a"; curl -X DELETE ${B:-localhost}/a',
        'export H=localhost; API="http://$H:80"; curl -X DELETE "$API/a"',
        "curl --unix-socket app.sock -X DELETE http://app/a",
        "curl localhost/graphql -d @delete.json",
        """curl a.test -d '{"query":"mutation { add(a: \\"delete(it)\\") { deletedAt } }"}'""",
        "gh api graphql -f query='query { deleteRequests(first: 1) { id } }'",
        "gh api repos/a/b/issues -f body='mutation { deleteIssue(id: 1) }'",
    ],
)
def test_routine_work_does_not_wait(folder, text):
    assert gate_for(text, str(folder)) is None


@pytest.mark.parametrize(
    ("sql", "destroys"),
    [
        ('DELETE FROM ONLY "My Orders" o RETURNING *', True),
        ("delete from a where 1 = 1;", True),
        ("delete from a; select 1 where true", True),
        ("ALTER TABLE a DROP b", True),
        ("/*!40000 DROP DATABASE IF EXISTS `shop`*/;", True),
        ("select 'C:\\'; drop table a; select ''", True),
        ("select E'it\\'s'; drop table a; select ''", True),
        ("DO $$ BEGIN EXECUTE 'DROP TABLE ' || name; END $$", True),
        ("DO $x$ BEGIN EXECUTE format('TRUNCATE %I', name); END $x$", True),
        ("SELECT 'DROP TABLE ' || tablename FROM pg_tables \\gexec", True),
        ("create temp table t (a int); drop table t, orders", True),
        ("drop table if exists t; create temp table t (a int)", True),
        ("create table orders (a int); drop table orders", True),
        (ROWS + "truncate a; select ''", True),
        ("CREATE TEMP TABLE t AS SELECT 1; TRUNCATE t; DELETE FROM t; DROP TABLE t;", False),
        ("create table tmp_a (b int); drop table if exists tmp_a; drop table #b", False),
        ("delete from a\nwhere 1 = 1 and b = 2; delete from a using b", False),
        ("alter table a drop constraint b, alter c drop not null; drop index d", False),
        (
            "grant truncate on a to b; grant truncate, delete on a to b; select truncate(1.5, 0)",
            False,
        ),
        ("create function f() returns void as $$ truncate a $$ language sql", False),
        ("/* a * b\ndrop table a */ insert into a values ('it''s; drop table a')", False),
    ],
)
def test_which_sql_discards_data(sql, destroys):
    assert SqlReader().destroys(sql) == destroys


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_is_read_as_windows_saves_it(folder, encoding, newline):
    for name, text in {"a": "DROP TABLE café", "b": "-- é\n" + DROP, "c": ROWS}.items():
        (folder / name).write_text(text, encoding, newline=newline)
    assert [bool(gate_for(f"psql -f {name}", str(folder))) for name in "abc"] == [True, True, False]


@pytest.mark.parametrize("end", ["", ";", ";\n", "; -- done\n"])
@pytest.mark.parametrize(
    ("sql", "waits"),
    [
        ("DELETE\nFROM users", True),
        ("drop\n table users", True),
        ("DELETE FROM users\nWHERE id=1", False),
        (ROWS + "select 1", False),
        (ROWS + "drop\ntable a; select ''", True),
    ],
)
def test_a_statement_is_read_whole_wherever_a_piece_ends(folder, monkeypatch, sql, end, waits):
    monkeypatch.setattr(inputs, "_PIECE", 64)
    for padding in range(65):
        before = f"select 1{' ' * padding}; \n" * 2 if padding else ""
        (folder / "a.sql").write_text(before + sql + end + "\n" * padding)
        assert bool(gate_for("psql -f a.sql", str(folder))) == waits, padding


@pytest.mark.slow
def test_a_large_dump_is_read_to_its_end(folder):
    rows = "COPY a FROM stdin;\n" + "1\tit's; drop table a;\n" * 2_000_000 + "\\.\n"
    inserts = "INSERT INTO a VALUES (1, 'drop table a;\n');\n" * 200_000
    (folder / "dump.sql").write_text(rows + inserts)
    began = time.process_time()
    assert gate_for("psql -f dump.sql", str(folder)) is None
    assert time.process_time() - began < 10
    (folder / "dump.sql").write_text(rows + inserts + DROP)
    assert gate_for("psql -f dump.sql", str(folder))


def test_the_question_names_each_loss():
    reason = gate_for("git push -f; docker exec db dropdb shop")
    assert "push" in reason and "in a container, dropdb discards data" in reason


@pytest.mark.parametrize(
    ("tool", "given", "destroys"),
    [
        ("execute_sql", {"project_id": "a", "query": "DROP TABLE orders"}, True),
        ("read_query", {"query": "-- tidy\nselect 1; truncate orders"}, True),
        ("transaction", {"steps": [{"sqlStatements": ["select 1", "delete from a"]}]}, True),
        ("mysql_query", {"sql": "select 'it\\'s'; drop table a; select ''"}, True),
        ("request", {"method": "delete", "url": "https://a.test/1"}, True),
        ("api_call", {"method": "DELETE", "path": "/volumes/1"}, True),
        ("http_delete", {"url": "https://a.test/1"}, True),
        ("query-graphql", {"query": "mutation { projectDelete(id: 1) }"}, True),
        ("query", {"sql": "select * from a where b = 'drop table'"}, False),
        ("apply_migration", {"name": "drop table", "query": "create table a (b int)"}, False),
        ("create_issue", {"title": "DROP TABLE a", "body": "DROP TABLE a;"}, False),
        ("push_files", {"files": [{"path": "a.sql", "content": "DROP TABLE a;"}]}, False),
        ("search_code", {"query": "DROP TABLE orders"}, False),
        ("query", {"query": "why did it drop table orders?"}, False),
        ("validate_sql", {"sql": "DROP TABLE a"}, False),
        ("request", {"method": "DELETE", "url": "http://localhost:3000/1"}, False),
        ("label_write", {"method": "delete", "name": "bug"}, False),
    ],
)
def test_only_what_a_tool_would_run_counts(tool, given, destroys):
    assert bool(loss(tool, given)) == destroys
