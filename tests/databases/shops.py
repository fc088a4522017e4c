"""A workspace with a database of either kind, and an app that stays connected to it."""

import sqlite3
import zlib
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from tests.databases.apps import App, SqliteApp, postgres_app
from tests.support.product import Backout

PRIVATE = "zq7private"
"""Every row's text has this in it, so that it can be looked for where no row belongs."""
ENV_FILE = "# The test's own .env\n"


@dataclass
class Shop:
    agent: Backout
    app: App

    def watch(self):
        if self.app.dialect == "postgres":
            self.agent("db", "add", "--env", "DATABASE_URL")

    def change(self):
        """The one change to the database that stands."""
        [found] = [
            each
            for each in self.agent.changes()
            if each["kind"] == f"{self.app.dialect}:database"
            and not each["undoes"]
            and each["state"] == "applied"
        ]
        return found

    def assert_nothing_leaked(self, *rollbacks):
        """No row is in history or a log, and the password is nowhere in the home."""
        published = self.agent.history_and_logs(*rollbacks)
        assert f"{self.app.dialect}:database" in published
        assert PRIVATE not in published
        if self.app.dialect == "postgres":
            password, home = self.app.database.password, self._whole_home()
            assert any(PRIVATE.encode() in content for content in home.values())
            assert password not in published
            # A workspace's `.env` is copied like any other of its files.
            rest = {k: v for k, v in home.items() if not v.startswith(ENV_FILE.encode())}
            holders = [name for name, content in rest.items() if password.encode() in content]
            assert not holders, holders

    def _whole_home(self):
        """Its files, and the copies that the store holds compressed."""
        home, found = self.agent.home, {}
        with closing(sqlite3.connect(home / "store/store.db")) as store:
            for ref, body in store.execute("SELECT ref, body FROM blobs WHERE body NOT NULL"):
                found[ref] = zlib.decompress(body)
        for path in home.rglob("*"):
            with suppress(FileNotFoundError):
                found[path] = path.read_bytes() if path.is_file() else b""
        return found


@contextmanager
def open_shop(request, agent, dialect):
    if dialect == "postgres":
        with postgres_app(request.getfixturevalue("postgres_server")) as app:
            yield Shop(agent.using(DATABASE_URL=app.database.url), app)
    else:
        with closing(SqliteApp(agent.workspace / "shop.db")) as app:
            yield Shop(agent.using(DATABASE_URL=f"sqlite:///{app.path}"), app)
