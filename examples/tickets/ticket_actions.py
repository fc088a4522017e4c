"""Actions on tickets, with their compensation. Add this file to `plugins`, as ../README.md says."""

import json
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import backout


class TicketAction(backout.Action, thing="ticket", reversibility="exact"):
    """How to read a ticket and put it back. That is all that undo and redo need."""

    server: str

    def read(self, id: str) -> Any:
        try:
            return self.call("GET", id)
        except HTTPError as error:
            if error.code == 404:
                return None
            raise

    def restore(self, id: str, state: Any) -> None:
        self.call("DELETE" if state is None else "PUT", id, state)

    def where(self) -> str:
        return self.server

    def call(self, method: str, id: str = "", body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with urlopen(
            Request(f"{self.server}/tickets/{id}", data, method=method), timeout=30
        ) as got:
            return json.load(got)


class OpenTicket(TicketAction, name="open-ticket"):
    title: str

    def run(self) -> str:
        return str(self.call("POST", body={"title": self.title, "status": "open"})["id"])


class CloseTicket(TicketAction, name="close-ticket"):
    id: str

    def locate(self) -> str:
        return self.id

    def run(self) -> None:
        self.call("PUT", self.id, {**self.call("GET", self.id), "status": "closed"})


if __name__ == "__main__":
    with backout.connect_sync() as client:
        task = client.start(title="Tickets")
        opened = task.action(OpenTicket(server=sys.argv[1], title="The disk is full"))
        task.action(CloseTicket(server=sys.argv[1], id=opened.response["id"]))
        print(f"To undo: backout rollback --task {task.id}")
