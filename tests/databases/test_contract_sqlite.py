import pytest

from backout.testing import Scenario
from tests.databases.sqlite_undoing import FAMILY, Database
from tests.support.contract import Contract


class SqliteScenario(Scenario):
    def __init__(self, folder):
        self.database = Database(folder)
        self.context = self.database.context
        self.database.sql(f"PRAGMA journal_mode = WAL; {FAMILY}")

    def observe(self):
        return self.database.dump()

    def record(self, run):
        half = "UPDATE p SET name = 'ours';"
        whole = f"{half} DROP TABLE c; ALTER TABLE p ADD age DEFAULT 0"
        return self.database.step({"whole": whole, "half": half, "never": ""}[run])

    def drift(self):
        self.database.sql("UPDATE p SET name = 'theirs' WHERE id = 1")

    def drift_again(self):
        self.database.sql("UPDATE p SET name = 'theirs again' WHERE id = 1")


class TestSqlite(Contract):
    kinds = frozenset({"sqlite:database"})

    @pytest.fixture
    def scenario(self, tmp_path):
        return SqliteScenario(tmp_path)
