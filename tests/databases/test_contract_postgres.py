import pytest

from backout.testing import Contract, Scenario
from tests.databases.postgres_undoing import SHOP, Undoable


class Migrated(Scenario):
    def __init__(self, db):
        db.sql(SHOP)
        self.db, self.context = db, db.context

    def observe(self):
        return self.db.dump()

    def record(self, run):
        step = """UPDATE users SET name = 'ours'; DELETE FROM users WHERE id = 2;
            ALTER TABLE orders DROP n"""
        return self.db.step("" if run == "never" else step)

    def drift(self):
        self.db.sql("UPDATE users SET name = 'theirs'")

    def drift_again(self):
        self.db.sql("UPDATE users SET name = 'again'")


class TestPostgres(Contract):
    kinds = frozenset({"postgres:database"})

    @pytest.fixture
    def scenario(self, postgres, tmp_path):
        return Migrated(Undoable(postgres, tmp_path))
