"""A workspace with a database of either kind, and an app that stays connected to it."""

from contextlib import closing, contextmanager
from dataclasses import dataclass

from tests.databases.apps import App, SqliteApp, postgres_app
from tests.support.product import Backout

PRIVATE = "zq7private"
"""Every row's text has this in it, so that it can be looked for where no row belongs."""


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
        home = {path: path.read_bytes() for path in self.agent.home.rglob("*") if path.is_file()}
        if self.app.dialect == "postgres":
            password = self.app.database.password
            assert password not in published
            assert [path for path, content in home.items() if password.encode() in content] == []


@contextmanager
def open_shop(request, agent, dialect):
    if dialect == "postgres":
        with postgres_app(request.getfixturevalue("postgres_server")) as app:
            yield Shop(agent.using(DATABASE_URL=app.database.url), app)
    else:
        with closing(SqliteApp(agent.workspace / "shop.db")) as app:
            yield Shop(agent.using(DATABASE_URL=f"sqlite:///{app.path}"), app)
