"""All of a home's tables."""

from pathlib import Path

from backout.store.blobs import Blobs
from backout.store.calls import Calls
from backout.store.changes import Changes
from backout.store.database import Database
from backout.store.gates import Gates
from backout.store.rollbacks import Rollbacks
from backout.store.tasks import Tasks
from backout.store.texts import Texts
from backout.store.tickets import Tickets


class Store:
    def __init__(self, home: Path) -> None:
        self.database = Database(home / "store")
        self.blobs = Blobs(self.database)
        self.tasks = Tasks(self.blobs)
        self.texts = Texts(self.blobs)
        self.tickets = Tickets(self.database)
        self.changes = Changes(self.database)
        self.calls = Calls(self.database)
        self.gates = Gates(self.database)
        self.rollbacks = Rollbacks(self.database)
