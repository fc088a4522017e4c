"""Schemas are taken back on a real server, and `pg_dump` says whether they are as they were."""

from contextlib import contextmanager

import pytest

from backout.compensations.postgres.catalog import read
from backout.compensations.postgres.link import ServerError, connect
from backout.compensations.postgres.reverse import describe, join, reverse, schema_diff
from tests.databases.postgres_schemas import EVERYTHING, ROLES, STEPS, WIPE


class Site:
    def __init__(self, database, link):
        self.database, self.link = database, link

    def dump(self):
        return self.database.dump("-s", "--create").split("\n")

    def do(self, sql):
        """Returns the catalogs before and after."""
        before = read(self.link)
        self.database.sql(sql)
        return before, read(self.link)

    def plan(self, step, **options):
        return reverse(*step, read(self.link), **options)

    def run(self, plan, rows=None):
        with self.link.transaction():
            for each in (*plan.before_rows, *[rows] * bool(rows), *plan.after_rows):
                sql = getattr(each, "sql", each)
                assert "CASCADE" not in sql.replace("ON DELETE CASCADE", "")
                try:
                    self.link.execute(sql)
                except ServerError as error:
                    error.statement = each
                    error.add_note(sql)
                    raise

    def undo(self, step, rows=None):
        """Returns the undo as a step, with the forecast for its after."""
        now = read(self.link)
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


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_undone_redone_and_undone(site, name):
    site.database.sql(EVERYTHING)
    was = site.dump()
    step = site.do(STEPS[name])
    became = site.dump()
    assert describe(*step)
    undo = site.undo(step)
    assert site.dump() == was
    assert describe(undo[1], read(site.link)) == []
    again = site.plan(step)
    assert (again.before_rows, again.after_rows, again.conflicts) == ((), (), ())
    redo = site.undo(undo)
    assert site.dump() == became
    site.undo(redo)
    assert site.dump() == was
