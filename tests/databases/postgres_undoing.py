"""Steps on a real PostgreSQL, recorded and undone through the compensation."""

from dataclasses import replace

from backout.compensations.postgres import watch
from backout.compensations.postgres.link import connect
from backout.compensations.postgres.registered import Address
from backout.compensations.postgres.undo import Database
from backout.compensations.postgres.url import Url
from backout.testing import scratch_context, undo_all

SHOP = """
CREATE TABLE users (id serial PRIMARY KEY, email text NOT NULL UNIQUE, name text);
CREATE TABLE orders (id serial PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE, n int);
INSERT INTO users (email, name) VALUES ('a@x', 'ann'), ('b@x', 'bob');
INSERT INTO orders (user_id, n) VALUES (1, 10), (2, 20);
"""


class Undoable:
    def __init__(self, database, folder):
        self.database, self.sql, self.dump, self.url = (
            database,
            database.sql,
            database.dump,
            database.url,
        )
        self.context = scratch_context(folder, {"URL": self.url})
        self.compensation = Database()
        with connect(self.url) as link:
            system = link.identity().system
        self.address = Address.of(Url.parse(self.url), str(folder), "URL", system)

    def step(self, sql, client=None):
        start = watch.before(self.address, self.url, self.context.blobs, 10**10)
        assert start.kept, start.why
        (client or self.database).sql(sql)
        return watch.after(start, self.url, self.context.blobs).findings

    def undo(self, changes, *, keep=False, **how):
        return undo_all(changes, replace(self.context, keep_theirs=keep), **how)

    def check(self, changes, *, keep=False, force=False):
        (change,) = changes
        context = replace(self.context, keep_theirs=keep)
        return self.compensation.check(change, context, force=force)

    def finish(self, changes, reversal, **context):
        """What follows a check. Returns the redo."""
        context = replace(self.context, **context)
        redo = self.compensation.undo(changes[0], reversal, context)
        self.compensation.verify(changes[0], reversal, context)
        return redo
