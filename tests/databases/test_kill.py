"""The worker is killed when an undo has made all its writes, and has asked to commit them."""

import json
import select
import signal
import socket
import socketserver
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from backout.compensations.postgres.link import connect
from backout.connection.session import published_endpoint
from tests.databases.apps import SqliteApp, postgres_app
from tests.databases.shops import ENV_FILE, PRIVATE, Shop
from tests.support.homes import own_home, product
from tests.support.isolation import eventually, is_running

pytestmark = pytest.mark.slow

TABLES = f"""
    CREATE TABLE customers (id integer PRIMARY KEY, email text, phone text);
    CREATE TABLE orders (id integer PRIMARY KEY, customer integer REFERENCES customers);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 500)
    INSERT INTO customers SELECT i, i || '@{PRIVATE}', '{PRIVATE}' || i FROM n;
    INSERT INTO orders SELECT id, id FROM customers"""
ACCIDENT = """DELETE FROM orders; DELETE FROM customers WHERE id > 100;
    ALTER TABLE customers DROP COLUMN phone"""
LATER = "INSERT INTO customers (id, email) VALUES (900, 'later')"


@pytest.fixture(scope="module")
def home(proxy):
    with own_home(proxy) as owner:
        yield owner.home


@pytest.fixture
def agent(home, tmp_path, proxy):
    return product(tmp_path, home, proxy)


def kill_worker(agent, *, children=False):
    worker = psutil.Process(published_endpoint(agent.home).worker.pid)
    connections = [each for each in worker.children() if "live.py" in " ".join(each.cmdline())]
    for each in [worker, *connections * children]:
        each.send_signal(signal.SIGKILL)
        eventually(lambda each=each: not is_running(each), "its end")
    return connections


def confirm(agent, plan):
    """By a signal, so that no command is waiting which would start the next worker."""
    agent.temporal(
        *("workflow", "signal", "-w", plan["rollback"], "--name", "confirm", "--input"),
        json.dumps({"plan": plan["plan"], "by": "sam"}),
    )


def final_items(agent, rollback):
    def report():
        now = agent.json("show", rollback, expect=None)
        return now["phase"] == "done" and now

    agent("up")
    return eventually(report, "the report")["items"]


class Accident:
    """A step that destroyed rows, a column and a file, and then a later write."""

    def __init__(self, shop, client):
        self.shop, app, agent = shop, shop.app, shop.agent
        app.run(f"{TABLES}; {LATER}")
        self.undone = app.dump()
        app.run("DELETE FROM customers WHERE id = 900")
        # The later row has no phone, so the undo leaves this off, and is never wholly done.
        app.run("ALTER TABLE customers ALTER phone SET NOT NULL")
        (agent.workspace / "notes").write_text("mine")
        (agent.workspace / "accident.sql").write_text(ACCIDENT)
        shop.watch()
        agent.sh(f"rm notes; {client} < accident.sql")
        app.run(LATER)
        self.done, self.item = app.dump(), shop.change()["item"]
        self.plan = agent.json("rollback", "--item", "1")

    def confirm(self):
        confirm(self.shop.agent, self.plan)

    def assert_carries_on(self, *, committed):
        app, agent, rollback = self.shop.app, self.shop.agent, self.plan["rollback"]
        assert app.dump() == (self.undone if committed else self.done)
        items = final_items(agent, rollback)
        assert [item["result"] for item in items] == ["ok", "ok"], items
        assert app.dump() == self.undone
        assert (agent.workspace / "notes").read_text() == "mine"
        app.assert_sound()
        self.shop.assert_nothing_leaked(rollback)
        [redo] = [each for each in agent.changes() if each["undoes"] == self.item]
        agent.rollback("--item", redo["item"])
        assert app.dump() == self.done


class Relay(socketserver.ThreadingTCPServer):
    """In front of PostgreSQL. `on_commit` says whether a client's COMMIT gets through."""

    daemon_threads = True

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            with socket.create_connection(self.server.upstream) as server, suppress(OSError):
                while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                    is_commit = source is client and data[5:].startswith(b"COMMIT")
                    if is_commit and not self.server.on_commit(server.getsockname()[1]):
                        return
                    (server if source is client else client).sendall(data)


@contextmanager
def relay(port):
    with Relay(("127.0.0.1", 0), Relay.Handler) as server:
        server.upstream, server.on_commit = ("127.0.0.1", port), lambda _port: True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize("committed", [False, True])
def test_postgres(agent, postgres_server, committed):
    with postgres_app(postgres_server) as app, relay(app.database.port) as wire:
        database, killed = app.database, []
        url = database.url.replace(f":{database.port}/", f":{wire.server_address[1]}/")
        (agent.workspace / ".env").write_text(f"{ENV_FILE}DATABASE_URL={url}\n")
        accident = Accident(Shop(agent, app), f'. ./.env; {database.bin}/psql "$DATABASE_URL"')

        def on_commit(port):
            has_written = f"client_port = {port} AND backend_xid IS NOT NULL"
            if killed or not database.sql(f"SELECT pid FROM pg_stat_activity WHERE {has_written}"):
                return True
            kill_worker(agent)
            killed.append(port)
            return committed

        wire.on_commit = on_commit
        accident.confirm()
        eventually(lambda: killed, "the undo's commit")
        session = f"1 FROM pg_stat_activity WHERE client_port = {killed[0]}"
        eventually(lambda: not app.ask(session), "the end of its session")
        accident.assert_carries_on(committed=committed)


def test_a_worker_that_is_killed_before_any_write_takes_the_environment_along(agent, postgres):
    postgres.sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1), (2)")
    agent = agent.using(DATABASE_URL=postgres.url)
    agent("db", "add", "--env", "DATABASE_URL")
    agent.sh(f'{postgres.bin}/psql "$DATABASE_URL" -c "DELETE FROM u"')
    plan = agent.json("rollback", "--item", "1")
    with connect(postgres.url) as other, other.transaction():
        other.execute("LOCK public.u IN SHARE MODE")
        confirm(agent, plan)
        eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), "its wait")
        kill_worker(agent)
    [item] = final_items(agent, plan["rollback"])
    assert item["result"] == "skipped"
    assert "approver's environment" in item["detail"] and "Roll back again" in item["detail"]
    assert not any(each["undoes"] for each in agent.changes())
    agent.rollback("--item", "1")
    assert postgres.sql("SELECT count(*) FROM u") == "2"


@pytest.mark.parametrize("committed", [False, True])
def test_sqlite(agent, committed):
    """A reader holds up the commit. The worker's child has the connection, and may outlive it."""
    path, client = agent.workspace / "shop.db", "import sqlite3, sys; sqlite3.connect('shop.db')"
    (agent.workspace / "client.py").write_text(f"{client}.executescript(sys.stdin.read())")
    with closing(SqliteApp(path, journal="delete")) as app:
        accident = Accident(Shop(agent, app), f"{sys.executable} client.py")
        app.execute("BEGIN; SELECT count(*) FROM customers")
        accident.confirm()
        eventually(lambda: is_committing(path), "the undo's commit")
        assert path.with_name("shop.db-journal").stat().st_size > 0
        connections = kill_worker(agent, children=not committed)
        app.execute("COMMIT")
        eventually(lambda: not any(map(is_running, connections)), "the end of its connection")
        accident.assert_carries_on(committed=committed)


def is_committing(path):
    """A writer that waits to commit keeps new readers out."""
    with closing(sqlite3.connect(path, timeout=0)) as reader:
        try:
            reader.execute("SELECT 1 FROM customers")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorname == "SQLITE_BUSY"
