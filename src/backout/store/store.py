"""All of a home's tables."""

from pathlib import Path

from backout.store.approvals import ApprovalTable
from backout.store.blobs import Blobs
from backout.store.calls import CallTable
from backout.store.changes import ChangeTable
from backout.store.database import Database
from backout.store.gates import GateTable
from backout.store.rollbacks import RollbackTable
from backout.store.tasks import TaskTable
from backout.store.texts import TextTable
from backout.store.tickets import TicketTable


class Store:
    def __init__(self, home: Path) -> None:
        self.database = Database(home / "store")
        self.blobs = Blobs(self.database)
        self.tasks = TaskTable(self.blobs)
        self.texts = TextTable(self.blobs)
        self.tickets = TicketTable(self.database)
        self.changes = ChangeTable(self.database)
        self.calls = CallTable(self.database)
        self.gates = GateTable(self.database)
        self.approvals = ApprovalTable(self.blobs)
        self.rollbacks = RollbackTable(self.database)

    @staticmethod
    def exists(home: Path) -> bool:
        """Opening one makes it, which a mere look must not."""
        return (home / "store" / "store.db").exists()
