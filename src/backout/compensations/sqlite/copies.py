"""The copies of a database from before and after its step, for what its rows do not tell."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from backout.compensations.files.databases import is_whole, restored
from backout.compensations.sqlite.reading import Connection
from backout.compensations.sqlite.record import DatabaseRecord
from backout.model.errors import StoreError
from backout.store.blobs import Blobs

Moment = Literal["earlier", "later"]


class Copies(ExitStack):
    """Each is unpacked when it is first needed."""

    def __init__(self, record: DatabaseRecord, blobs: Blobs) -> None:
        super().__init__()
        self._record, self._blobs = record, blobs
        self.paths: dict[Moment, Path | None] = {}

    def unpack(self, moment: Moment) -> Path | None:
        """None if there is no such copy any more."""
        if moment not in self.paths:
            files = {end: both[moment == "later"] for end, both in self._record.files.items()}
            self.paths[moment] = None
            if is_whole(files):
                with suppress(StoreError):
                    self.paths[moment] = self.enter_context(restored(files, self._blobs))
        return self.paths[moment]

    def attach(self, connection: Connection, moment: Moment) -> bool:
        """Under the name `moment`. False if there is no such copy."""
        attached = {row[1] for row in connection.execute("PRAGMA database_list")}
        if moment not in attached and (path := self.unpack(moment)):
            connection.execute(f"ATTACH ? AS {moment}", (str(path),))
            return True
        return moment in attached
