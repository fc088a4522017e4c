"""Reads a task's ledger from its history. No worker needs to run."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from pydantic import TypeAdapter, ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError

from backout.connection.boundary import whole, whole_json
from backout.connection.codec import events_after, read_events
from backout.connection.endpoint import Link, is_not_found
from backout.model.change import Change
from backout.model.entries import Entry, Opened, Recorded, RunEntries, Sealed, StepResult, Stopped
from backout.model.errors import BadInput, StoreError
from backout.model.ledger import Ledger
from backout.model.task import RESUME
from backout.model.text import one_line
from backout.planning.fold import fold
from backout.store.store import Store

_ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)
_ACTIVITIES_WITH_ENTRIES = ("accept", "step", "seal")
_ENDED_BY = {
    "workflow_execution_terminated_event_attributes": "its workflow was terminated",
    "workflow_execution_canceled_event_attributes": "its workflow was cancelled",
    "workflow_execution_timed_out_event_attributes": "its workflow timed out",
}


@dataclass
class History:
    """Every entry of a task, oldest first."""

    entries: list[Entry] = field(default_factory=list)
    last_run: str | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Read:
    """A run, as far as it has been read."""

    run: RunEntries
    last: HistoryEvent
    wanted: set[int]

    def extended(self, events: list[HistoryEvent], store: Store | None) -> "_Read":
        wanted = set(self.wanted)
        new = (entry for event in events for entry in _entries(event, wanted, store))
        run = self.run.model_copy(update={"entries": (*self.run.entries, *new)})
        end = events[-1] if events else self.last
        last = HistoryEvent(
            event_id=end.event_id, event_type=end.event_type, event_time=end.event_time
        )
        return _Read(run, last, wanted)


_RECENT: WeakKeyDictionary[Client, dict[str, _Read]] = WeakKeyDictionary()
_RECENT_RUNS = 4


async def read_ledger(link: Link, task: str, newest: RunEntries | None = None) -> Ledger:
    """`newest` is its newest run, if that has just been read."""
    history = await read_history(link, task, newest)
    return await asyncio.to_thread(_assemble, task, history, link.store)


def ledger_at_home(store: Store, task: str) -> Ledger:
    """The ended steps and their changes, for a reader that cannot wait for history."""
    return _assemble(task, History(), store)


async def read_history(link: Link, task: str, newest: RunEntries | None = None) -> History:
    """An earlier run comes from the home if history holds its hash, or has expired."""
    store, history = link.store, History()
    part = newest or await read_run(link, task)
    if part is None:
        record = store.tasks.find(task) if store else None
        if not (store and record):
            raise BadInput(f'There is no task {one_line(task)}. See "backout tasks".')
        part = store.tasks.part(task, record.last_run) if record.last_run else None
        if part is None or not record.closed or record.lost:
            history.warnings.append(
                "Its newest history is gone, so this comes from the home alone."
            )
        history.entries.append(Stopped(state="aborted", reason="its history is gone"))
    history.last_run = part.run_id if part else None
    seen = set()
    while part and part.run_id not in seen:
        seen.add(part.run_id)
        history.entries[:0] = part.entries
        earlier = part.previous_run
        if earlier is None:
            break
        seals = [e.part for e in part.entries if isinstance(e, Sealed) and e.run_id == earlier]
        part = store.tasks.part(task, earlier, seals[-1]) if store and seals else None
        part = part or await read_run(link, task, earlier)
        part = part or (store.tasks.part(task, earlier) if store else None)
        if part is None:
            history.warnings.append("Its earlier history has expired, and no stored copy is here.")
    return history


async def read_run(link: Link, task: str, run_id: str | None = None) -> RunEntries | None:
    """The entries of one run, by default the newest. None if the server does not have it."""
    try:
        if run_id is not None:
            return _begun(link, run_id, await read_events(link.temporal, task, run_id)).run
        described = await link.temporal.get_workflow_handle(task).describe()
        if described.workflow_type != "Task":
            raise BadInput(f'{one_line(task)} is not a task. See "backout tasks".')
        return await _newest_run(link, task, described.run_id, described.history_length)
    except RPCError as error:
        if is_not_found(error):
            return None
        raise


async def _newest_run(link: Link, task: str, run_id: str, length: int) -> RunEntries:
    """A rollback reads it several times, and history only grows, so only its new end is fetched."""
    recent = _RECENT.setdefault(link.temporal, {})
    read, events = recent.pop(run_id, None), None
    if read and read.last.event_id > length / 2:
        events = await events_after(link.temporal, task, run_id, read.last, length)
    if read and events is not None:
        read = read.extended(events, link.store)
    else:
        read = _begun(link, run_id, await read_events(link.temporal, task, run_id))
    recent[run_id] = read
    for oldest in list(recent)[:-_RECENT_RUNS]:
        recent.pop(oldest, None)
    return read.run


def _begun(link: Link, run_id: str, events: list[HistoryEvent]) -> _Read:
    previous, ended = None, []
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        given = events[0].workflow_execution_started_event_attributes.input.payloads[0]
        resumed = json.loads(given.data)[RESUME]
        previous = str(resumed["previous_run"] or "") or None
        if resumed["state"] != "running":
            # The first one stands, so this counts only if the run that stopped it cannot be read.
            ended = [Stopped(state=resumed["state"], reason="its history is gone")]
    run = RunEntries(run_id=run_id, previous_run=previous, entries=tuple(ended))
    return _Read(run, HistoryEvent(), set()).extended(events, link.store)


def _entries(event: HistoryEvent, wanted: set[int], store: Store | None) -> Iterator[Entry]:
    """`wanted` collects the scheduled activities whose result is an entry."""

    def read(payload: Payload) -> Entry:
        return _ENTRY.validate_json(whole_json(store, payload.data))

    kind = event.WhichOneof("attributes") or ""
    if kind == "activity_task_scheduled_event_attributes":
        scheduled = event.activity_task_scheduled_event_attributes
        if scheduled.activity_type.name in _ACTIVITIES_WITH_ENTRIES:
            wanted.add(event.event_id)
        if scheduled.activity_type.name == "step":
            yield read(scheduled.input.payloads[0])
    elif kind == "activity_task_completed_event_attributes":
        completed = event.activity_task_completed_event_attributes
        if completed.scheduled_event_id in wanted:
            yield read(completed.result.payloads[0])
    elif kind == "workflow_properties_modified_event_attributes":
        memo = event.workflow_properties_modified_event_attributes.upserted_memo.fields
        if "entry" in memo:
            yield read(memo["entry"])
    elif kind == "workflow_execution_signaled_event_attributes":
        signal = event.workflow_execution_signaled_event_attributes
        if signal.signal_name == "_record" and len(signal.input.payloads) == 1:
            with suppress(ValidationError):
                yield Recorded.model_validate_json(whole_json(store, signal.input.payloads[0].data))
    elif kind == "workflow_execution_failed_event_attributes":
        failure = event.workflow_execution_failed_event_attributes.failure
        yield Stopped(state="aborted", reason=whole(store, failure.message))
    elif kind in _ENDED_BY:
        yield Stopped(state="aborted", reason=_ENDED_BY[kind])


def _assemble(task: str, history: History, store: Store | None) -> Ledger:
    def stored(step: int) -> Iterator[Change]:
        try:
            yield from store.changes.each_of(task, step) if store else ()
        except StoreError as error:
            history.warnings.append(f"Step {step}: {error}")

    entries, commands = list(history.entries), {}
    try:
        entries += _known_only_at_home(task, history, store) if store else ()
        commands = store.tickets.commands(task) if store else {}
    except StoreError as error:
        history.warnings.append(str(error))
    ledger = fold(task, entries, stored)
    for step in ledger.steps:
        step.command = commands.get(step.step)
    ledger.warnings = history.warnings
    return ledger


def _known_only_at_home(task: str, history: History, store: Store) -> Iterator[Entry]:
    """Results on their way to history, and whatever a reset or an expiry cut out of it."""
    opened = any(isinstance(entry, Opened) for entry in history.entries)
    if not opened and (record := store.tasks.find(task)):
        yield Opened(header=record.header)
    ended = {entry.step for entry in history.entries if isinstance(entry, StepResult)}
    for number in store.tickets.numbers(task):
        if number not in ended and (ticket := store.tickets.at(task, number)) and ticket.start:
            yield ticket.start
            if ticket.result:
                yield store.changes.listed(task, ticket.result)
    yield from store.tasks.keeps(task)
    block = store.approvals.of(task).block
    if block and not fold(task, history.entries).quality_block:
        yield block
