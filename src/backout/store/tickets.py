"""Single-use tickets. A step runs only by claiming one, so nothing can make it run twice."""

import time
from dataclasses import dataclass
from typing import Any

from backout.model.entries import StepResult, StepStart
from backout.model.order import Order
from backout.store.database import Table, load, pack, undamaged, unpack

_COLUMNS = "ticket, body, start, claimed, before, result"
_OPEN = "steps INDEXED BY open_steps WHERE closed IS NULL AND number IS NOT NULL"


@dataclass(frozen=True)
class Ticket:
    id: str
    order: Order
    start: StepStart | None
    """Set once history has numbered the step."""
    claimed: float | None
    before: Any
    result: StepResult | None


class TicketTable(Table):
    def issue(self, ticket: str, order: Order) -> None:
        """Not synced: a step whose ticket a power cut took does not run."""
        with self.database.transaction(sync=False):
            self.database.execute(
                "INSERT OR IGNORE INTO steps (ticket, task, body) VALUES (?, ?, ?)",
                *(ticket, order.task, pack(order.model_copy(update={"shown": None}))),
            )
            if order.shown:
                # Apart, so that a reader of the ledger need not open every ticket.
                row = (f"task:{order.task} command {ticket}", pack(order.shown))
                self.database.execute("INSERT OR IGNORE INTO notes VALUES (?, ?)", *row)

    def commands(self, task: str) -> dict[int, str]:
        """The whole command of each step whose summary has only its start. They expire with it."""
        rows = self.database.rows(
            "SELECT number, notes.body FROM notes"
            " CROSS JOIN steps ON ticket = substr(key, length(?1) + 1)"
            " WHERE key > ?1 AND key < ?1 || char(1114111) AND number IS NOT NULL",
            f"task:{task} command ",
        )
        return {number: unpack(body) for number, body in rows}

    def revoke(self, ticket: str) -> None:
        self.database.execute("DELETE FROM steps WHERE ticket = ? AND number IS NULL", ticket)

    def amend(self, ticket: str, order: Order) -> None:
        self.database.execute("UPDATE steps SET body = ? WHERE ticket = ?", pack(order), ticket)

    def amend_before(self, ticket: str, before: Any) -> None:
        sql = "UPDATE steps SET before = ? WHERE ticket = ? AND closed IS NULL"
        self.database.execute(sql, pack(before), ticket)

    def number(self, start: StepStart) -> None:
        self.database.execute(
            "UPDATE steps SET number = ?, start = ? WHERE ticket = ? AND number IS NULL",
            *(start.step, pack(start), start.ticket),
        )

    def claim(self, start: StepStart, order: Order, before: Any, at: float) -> bool:
        """True for one caller only. The before-state is durable when this returns."""
        return bool(
            self.database.execute(
                "UPDATE steps SET number = ?, start = ?, claimed = ?, body = ?, before = ?"
                " WHERE ticket = ? AND claimed IS NULL AND closed IS NULL",
                *(start.step, pack(start), at, pack(order), pack(before), start.ticket),
            )
        )

    def close(self, start: StepStart, order: Order, result: StepResult) -> None:
        """The result's changes are rows of their own, and the order's contents are done with."""
        spent = order.model_copy(update={"action": None, "command": None, "env": None})
        self.database.execute(
            "UPDATE steps SET number = ?, start = ?, closed = ?, body = ?, before = NULL,"
            " result = ? WHERE ticket = ?",
            *(start.step, pack(start), time.time(), pack(spent)),
            *(pack(result.model_copy(update={"changes": ()})), start.ticket),
        )

    def find(self, ticket: str) -> Ticket | None:
        return next(iter(self._where("ticket = ?", ticket)), None)

    def at(self, task: str, step: int) -> Ticket | None:
        return next(iter(self._where("task = ? AND number = ?", task, step)), None)

    def open(self, task: str) -> list[Ticket]:
        """The task's steps that have a number and no result."""
        return self._read(f"{_OPEN} AND task = ?", task)

    def running(self) -> list[Ticket]:
        """Those of every task that are claimed, but for any whose record is damaged."""
        by_task = undamaged(self.tasks_with_open_steps(), self.open)
        return [ticket for tickets in by_task for ticket in tickets if ticket.claimed]

    def tasks_with_open_steps(self) -> list[str]:
        sql = f"SELECT DISTINCT task FROM {_OPEN}"
        return [row[0] for row in self.database.rows(sql)]

    def running_since(self, moment: float) -> list[Ticket]:
        """Every step, of any task, that ran at some time after the moment, and is not damaged."""
        found, sql = self.running(), "SELECT ticket FROM steps WHERE closed > ? AND claimed NOTNULL"
        ended = undamaged(self.database.rows(sql, moment), lambda row: self.find(row[0]))
        return [*found, *filter(None, ended)]

    def rolled_back(self) -> list[str]:
        """The tasks in which a rollback has run, the latest first."""
        rows = self.database.rows(
            "SELECT task FROM steps WHERE ticket GLOB 'rollback.*' AND claimed IS NOT NULL"
            " GROUP BY task ORDER BY max(claimed) DESC"
        )
        return [row[0] for row in rows]

    def numbers(self, task: str) -> list[int]:
        sql = "SELECT number FROM steps WHERE task = ? AND number IS NOT NULL ORDER BY number"
        return [row[0] for row in self.database.rows(sql, task)]

    def packed(self, task: str) -> list[tuple[bytes, bytes | None]]:
        """Each step's start and result, for a reader that opens only those that it needs."""
        sql = "SELECT start, result FROM steps WHERE task = ? AND start IS NOT NULL ORDER BY number"
        return self.database.rows(sql, task)

    def tasks_since(self, moment: float) -> set[str]:
        """Those with a step that was open at some time after the moment."""
        ended = self.database.rows("SELECT DISTINCT task FROM steps WHERE closed >= ?", moment)
        return {*(row[0] for row in ended), *self.tasks_with_open_steps()}

    def next_number(self, task: str) -> int:
        return (self.database.row("SELECT max(number) FROM steps WHERE task = ?", task)[0] or 0) + 1

    def _where(self, condition: str, *values: object) -> list[Ticket]:
        return self._read(f"steps WHERE {condition}", *values)

    def _read(self, source: str, *values: object) -> list[Ticket]:
        return [
            Ticket(
                id=ticket,
                order=load(Order, body),
                start=load(StepStart, start) if start else None,
                claimed=claimed,
                before=unpack(before) if before else None,
                result=load(StepResult, result) if result else None,
            )
            for ticket, body, start, claimed, before, result in self.database.rows(
                f"SELECT {_COLUMNS} FROM {source}", *values
            )
        ]
