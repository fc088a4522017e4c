"""Gives a remote agent's request its ticket. The home decides, since a workflow's input is
whatever its sender likes."""

import hashlib
import json

from backout.compensations.files.names import is_inside
from backout.engine.remote.replies import Replies
from backout.engine.runtime import Runtime
from backout.model.errors import BadInput, Refused, StepNotRun
from backout.model.order import Order, TaskRecord
from backout.model.remote import NOT_ACCEPTED, NOT_OPEN, Lookup, Offer, Receipt, StepReply
from backout.model.spec import StepSpec
from backout.model.task import Progress
from backout.store.tickets import Ticket

_UNKNOWN = "This task has no such step. Nothing ran under that name."


class Requests:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store, self.replies = runtime, runtime.store, Replies(runtime)

    def offer(self, task: str, offer: Offer) -> Receipt:
        """One key has one ticket for good, whichever run of the workflow brings it."""
        record, request = self._accepted(task), offer.request
        if request.do and request.key:
            self.replies.learn_settings(record.workspace)
            self._issue(record, offer.first_run, _ticket(task, request.key), request.do)
        known = self._find(task, request)
        if known is None:
            raise BadInput(_UNKNOWN)
        return Receipt(
            ticket=known.id,
            summary=known.order.summary,
            step=known.start and known.start.step,
            next_step=self.store.tickets.next_number(task),
            reply=known.result and self.replies.for_history(known),
        )

    def look(self, task: str, lookup: Lookup, progress: Progress) -> StepReply:
        """The answer to the `step` query."""
        self._accepted(task)
        known = self._find(task, lookup)
        if known and known.result:
            return self.replies.for_query(known)
        for number, start in progress.open.items():
            if number == lookup.step or (known and known.id == start.ticket):
                return progress.unended(number)
        if known and known.start:
            return progress.unended(known.start.step)
        raise BadInput(_UNKNOWN)

    def _accepted(self, task: str) -> TaskRecord:
        record, root = self.store.tasks.find(task), self.runtime.accepts_under
        if not (root and record and record.accepted and is_inside(record.workspace, root)):
            raise Refused(NOT_ACCEPTED)
        return record

    def _issue(self, record: TaskRecord, first_run: str, ticket: str, step: StepSpec) -> None:
        note = f"task:{record.id} request {ticket}"
        # A spent ticket no longer has its step.
        asked = self.store.texts.fingerprint(_canonical(step))
        with self.store.database.transaction():
            known = self.store.tickets.find(ticket)
            if known and self.store.blobs.recall(note) not in (None, asked):
                raise BadInput("That key or Update id was used for another step. Use a new one.")
            if known and known.start:
                return
            if not record.stays_open:
                raise Refused(NOT_OPEN)
            if record.first_run != first_run:
                raise StepNotRun("The task is closed. Start another.")
            order = Order.executing(record.id, step, None, self.runtime.environments.own)
            self.store.tickets.issue(ticket, order.model_copy(update={"accepted": True}))
            self.store.blobs.remember(note, asked)

    def _find(self, task: str, lookup: Lookup) -> Ticket | None:
        if lookup.key:
            return self.store.tickets.find(_ticket(task, lookup.key))
        return self.store.tickets.at(task, lookup.step or 0)


def _ticket(task: str, key: str) -> str:
    return "request." + hashlib.sha256(f"{task} {key}".encode()).hexdigest()[:32]


def _canonical(step: StepSpec) -> str:
    return json.dumps(step.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
