"""Reads what happened in a rollback from its history. No worker needs to run."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import ValidationError
from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowFailureError

from backout.connection.boundary import whole, whole_json
from backout.connection.codec import read_events
from backout.connection.endpoint import Link
from backout.model.approvals import Claim, Ruling
from backout.model.rollback import (
    Batch,
    Begun,
    Confirmed,
    Discovery,
    ItemList,
    ItemResult,
    RollbackRequest,
    RollbackState,
)
from backout.model.text import count, one_line, summarize
from backout.reports.records.model import Moment
from backout.store.store import Store

_CLOSING_SECONDS = 5
_STOPPED = ("terminated", "canceled", "timed_out", "failed")


@dataclass
class RollbackHistory:
    id: str
    started: datetime
    request: RollbackRequest | None = None
    sheet: ItemList = field(default_factory=ItemList)
    """The newest plan or offer."""
    confirmations: list[tuple[str, str]] = field(default_factory=list)
    """The digest and the name in each `confirm` signal that came before any undo."""
    must_sign: bool = False
    signed_with: dict[str, str] = field(default_factory=dict)
    """The names that were proved for the newest plan, and their keys."""
    objectors: list[str] = field(default_factory=list)
    confirmed: Confirmed | None = None
    confirmed_at: datetime | None = None
    step: int = 0
    results: dict[str, ItemResult] = field(default_factory=dict)
    final: RollbackState | None = None
    stopped: str | None = None
    """How its workflow was ended from outside."""
    ended: datetime | None = None
    timeline: list[Moment] = field(default_factory=list)


async def read_rollback(link: Link, rollback: str, run_id: str) -> RollbackHistory:
    reader = await _read(link, rollback, run_id)
    if reader.history.ended is None and {"forget", "report"} & set(reader.activities.values()):
        # A command reports the outcome a moment before the workflow closes with it.
        with suppress(TimeoutError, WorkflowFailureError):
            handle = link.temporal.get_workflow_handle(rollback, run_id=run_id)
            await asyncio.wait_for(handle.result(), _CLOSING_SECONDS)
        reader = await _read(link, rollback, run_id)
    return reader.history


async def _read(link: Link, rollback: str, run_id: str) -> "_HistoryReader":
    events: list[HistoryEvent] = []
    while run_id:
        events[:0] = await read_events(link.temporal, rollback, run_id)
        run_id = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return _HistoryReader(rollback, events, link.store)


class _HistoryReader:
    def __init__(self, rollback: str, events: Sequence[HistoryEvent], store: Store | None) -> None:
        self.store = store
        self.now = events[0].event_time.ToDatetime(UTC)
        self.history = history = RollbackHistory(rollback, self.now)
        self.activities: dict[int, str] = {}
        self.claimant = ""
        with suppress(ValidationError):
            given = self._first(events[0].workflow_execution_started_event_attributes.input)
            history.request = RollbackRequest.model_validate_json(given)
        self._tell("the rollback was requested")
        for event in events:
            self.now = event.event_time.ToDatetime(UTC)
            self._take(event)

    def _take(self, event: HistoryEvent) -> None:
        history, kind = self.history, event.WhichOneof("attributes") or ""
        found = getattr(event, kind, None)
        if found is None:
            return
        match kind.removesuffix("_event_attributes").removeprefix("workflow_execution_"):
            case "activity_task_scheduled":
                self.activities[event.event_id] = found.activity_type.name
                if found.activity_type.name == "check_approval":
                    self.claimant = Claim.model_validate_json(self._first(found.input)).by
                elif found.activity_type.name == "begin_undo":
                    history.confirmed = Confirmed.model_validate_json(self._first(found.input))
                    history.confirmed_at = self.now
            case "activity_task_completed":
                self._result(self.activities[found.scheduled_event_id], self._first(found.result))
            case "signaled" if not found.signal_name.startswith("_"):
                self._signal(found.signal_name, self._first(found.input))
            case "workflow_properties_modified" if "rejected" in found.upserted_memo.fields:
                newest = whole(
                    self.store, json.loads(found.upserted_memo.fields["rejected"].data)[-1]
                )
                self._tell(f"rejected {newest}")
            case "completed":
                final = history.final = RollbackState.model_validate_json(self._first(found.result))
                history.ended = self.now
                if final.check:
                    self._tell(f"the check {final.check.text}")
                self._tell(f"it ended {final.phase}" + (final.detail and f": {final.detail}"))
            case how if how in _STOPPED:
                history.stopped, history.ended = f"its workflow ended: {how}", self.now
                self._tell(history.stopped)

    def _result(self, activity: str, raw: bytes) -> None:
        history = self.history
        if activity == "discover":
            self._sheet(Discovery.model_validate_json(raw).sheet)
        elif activity == "plan":
            self._sheet(ItemList.model_validate_json(raw))
        elif activity == "check_approval":
            ruling = Ruling.model_validate_json(raw)
            history.must_sign = bool(ruling.approvers)
            if key := ruling.signed_with:
                history.signed_with[self.claimant] = key
                self._tell("the signature was verified", self.claimant, key)
        elif activity == "begin_undo":
            history.step = Begun.model_validate_json(raw).step
            if history.step:
                self._tell(f"the undo began, as step {history.step} of the task")
        elif activity == "undo":
            results = Batch.model_validate_json(raw).results
            history.results |= {each.item: each for each in results}
            for result in dict.fromkeys(each.result for each in results):
                items = [each.item for each in results if each.result == result]
                self._tell(f"{', '.join(items[:5])}{', …' if items[5:] else ''} ended {result}")

    def _sheet(self, sheet: ItemList) -> None:
        self.history.sheet, self.history.signed_with = sheet, {}
        if sheet.plan:
            self._tell(f"a plan of {count(sheet.selected, 'item')} was made")

    def _signal(self, name: str, raw: bytes) -> None:
        history, given = self.history, None
        with suppress(ValueError, RecursionError):
            given = json.loads(raw)
        given = given if isinstance(given, dict) else {}
        by = given["by"].strip() if isinstance(given.get("by"), str) else None
        reason = f": {summarize(str(given['reason']))}" if given.get("reason") else ""
        self._tell(f"signal {name[:100]}{reason}", by and one_line(by[:100]))
        if by and history.confirmed is None:
            if name == "confirm":
                history.confirmations.append((str(given.get("plan")), one_line(by)))
            elif name == "object" and given.get("reason"):
                history.objectors.append(one_line(by))

    def _tell(self, event: str, by: str | None = None, key: str | None = None) -> None:
        moment = Moment(at=self.now, event=one_line(event), by=by, signed_with=key)
        self.history.timeline.append(moment)

    def _first(self, payloads: Payloads) -> bytes:
        return whole_json(self.store, payloads.payloads[0].data) if payloads.payloads else b""
