"""A rollback: discover, select, confirm, undo, report. A person drives it with signals."""

import asyncio
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError

from backout.model import signals
from backout.model.approvals import Claim, proofs_of
from backout.model.entries import Rejected
from backout.model.rollback import (
    NO_MATCH,
    PHASE_ATTRIBUTE,
    WAITING,
    Batch,
    Begun,
    Confirmed,
    Discovery,
    ItemList,
    Opening,
    Phase,
    Planning,
    Report,
    RollbackRequest,
    RollbackState,
)
from backout.model.spec import explain
from backout.model.task import RESUME
from backout.model.text import count, redact
from backout.planning.policy import not_the_owner
from backout.workflows.approvals import check, home_checks_approvals, why_not
from backout.workflows.calls import HOURS, MAY_REFUSE, MINUTES, UNTIL_DONE, call, cause
from backout.workflows.pages import report_lines
from backout.workflows.search import Attributes, people
from backout.workflows.signals import publish, read_signal, rejection

INPUTS: dict[str, type[BaseModel]] = {
    "select": signals.Select,
    "confirm": signals.Confirm,
    "cancel": signals.Plain,
    "object": signals.Explained,
    "_recheck": signals.Plain,
}
ROLL_OVER = 2_000
"""History events."""


@workflow.defn(name="Rollback")
class RollbackWorkflow:
    def __init__(self) -> None:
        info = workflow.info()
        # The first run's id survives a reset, so a reset finds its earlier results in the home.
        self.now = RollbackState(rollback=info.workflow_id, key=info.first_execution_run_id)
        self.inbox: deque[tuple[str, BaseModel]] = deque()
        self.stopping: asyncio.Task[bool] | None = None

    @workflow.run
    async def run(self, given: Any = None) -> RollbackState:
        try:
            if self._continues(given):
                self.now = RollbackState.model_validate(given[RESUME])
            else:
                await self._discover(RollbackRequest.model_validate(given))
        except ValidationError as error:
            self._enter("refused", f'{explain(error)}. The input is like {{"task": "TASK"}}.')
        except ActivityError as error:
            self._enter("refused", cause(error))

        while self.now.phase in WAITING:
            await self._wait_for_a_person()
            self._roll_over_if_due()

        if self.now.phase == "running":
            while self.now.next:
                await self._undo_a_batch()
                self._roll_over_if_due()
            await self._report()
        else:
            summary = f"Close the rollback: {self.now.phase}"
            await call("forget", self.now.key, bool, summary, MINUTES, UNTIL_DONE)
        self._reject_the_rest()
        return self.now

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        self.inbox.append((name, read_signal(name, arguments, INPUTS)))
        if self.now.phase == "running":
            self._reject_the_rest()

    @workflow.query
    def state(self) -> RollbackState:
        return self.now.model_copy(update={"busy": bool(self.inbox)})

    @workflow.update(unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def settled(self) -> RollbackState:
        """Returns once every signal is dealt with, so that a client need not poll `state`.

        The result is written to history, so it leaves out the items.
        """
        await workflow.wait_condition(lambda: not self.inbox and self.now.phase != "discovering")
        omitted = self.now.omitted + len(self.now.items)
        return self.now.model_copy(update={"items": [], "omitted": omitted})

    def _continues(self, given: Any) -> bool:
        """A retry or a schedule continues a run too, but with input that its submitter wrote."""
        if not (workflow.info().continued_run_id and isinstance(given, dict) and RESUME in given):
            return False
        return RollbackState.model_validate(given[RESUME]).key == self.now.key

    async def _discover(self, request: RollbackRequest) -> None:
        now = self.now
        now.task = request.task
        opening = Opening(key=now.key, request=request)
        found = await call(
            "discover", opening, Discovery, "Find what can be undone", HOURS, MAY_REFUSE
        )
        now.header, now.searchable = found.header, found.searchable
        now.signal_command, now.attributes = found.signal_command, found.attributes
        now.deadline = workflow.now() + timedelta(seconds=found.timeout_seconds)
        self._take(found.sheet)
        if found.sheet.rejection:
            self._reject(rejection("select", found.sheet.rejection, bad_input=True))
        if found.refusal:
            self._enter("refused", found.refusal)
        elif not now.items:
            self._enter("empty", NO_MATCH + found.unended)
        else:
            self._enter("confirming" if now.plan else "selecting")

    async def _wait_for_a_person(self) -> None:
        left = ((self.now.deadline or workflow.now()) - workflow.now()).total_seconds()
        try:
            await workflow.wait_condition(
                lambda: bool(self.inbox),
                timeout=max(left, 0.001),
                timeout_summary="Waiting for a person",
            )
        except TimeoutError:
            self._enter("cancelled", "nobody confirmed it in time")
            return
        name, given = self.inbox[0]
        try:
            refusal = await self._obey(name, given)
        except ActivityError as error:
            refusal = rejection(name, cause(error), bad_input=True)
        if refusal:
            self._reject(rejection(name, refusal) if isinstance(refusal, str) else refusal)
        self.inbox.popleft()
        if self.now.phase not in WAITING:
            self._reject_the_rest()

    async def _obey(self, name: str, given: BaseModel) -> str | Rejected | None:
        """Carry a signal out, or say why not."""
        match given:
            case Rejected():
                return given
            case signals.Select(names=[]):
                self._enter("cancelled", "nothing was selected")
            case signals.Select():
                await self._plan(given)
            case signals.Confirm():
                return await self._confirm(given)
            case signals.Explained() if given.by != self.now.header.reviewer:
                return f"only the task's reviewer may object; this came from {given.by}"
            case signals.Explained():
                self._enter("refused", f"{given.by} objected: {redact(given.reason)}")
            case signals.Plain() if name == "cancel":
                self._enter("cancelled", f"cancelled by {given.by}" if given.by else "")
            case _:
                task, summary = self.now.task, "Check the quality gate"
                if refusal := await call("quality", task, str, summary, MINUTES, MAY_REFUSE):
                    self._enter("refused", refusal)
        return None

    async def _plan(self, selection: signals.Select) -> None:
        now = self.now
        earlier = (now.phase, now.plan)
        now.phase, now.plan = "selecting", None
        try:
            planning = Planning(key=now.key, selection=selection)
            sheet = await call(
                "plan", planning, ItemList, "Plan the selected undos", HOURS, MAY_REFUSE
            )
        finally:
            now.phase, now.plan = earlier
        self._take(sheet)
        now.selections += 1
        now.confirmed_by, now.signed_with = [], {}
        self._enter("confirming")

    async def _confirm(self, given: signals.Confirm) -> str | None:
        now, header = self.now, self.now.header
        if now.plan is None:
            return "there is no plan yet; send select first"
        if given.plan != now.plan:
            return "that is not the current plan's digest; read the plan again"
        reviews = given.by == header.reviewer and header.must_agree
        if not reviews and (refusal := not_the_owner(header, given.by, "confirm")):
            return refusal
        if given.by in now.confirmed_by:
            return f"{given.by} has already confirmed this plan"
        if not reviews and set(now.confirmed_by) - {header.reviewer}:
            return f"it is confirmed already, and waits for {header.reviewer} to agree"
        if home_checks_approvals():
            ruling = await check(claim := Claim(act="confirm", **given.model_dump()))
            if ruling.approvers:
                now.header = header.model_copy(update={"approvers": ruling.approvers})
            if refusal := why_not(claim, ruling):
                return refusal
            if ruling.signed_with:
                now.signed_with[given.by] = ruling.signed_with
        confirmers = [*now.confirmed_by, given.by]
        if header.must_agree and len(confirmers) < 2:
            now.confirmed_by = confirmers
            missing = (header.owner or "someone else") if reviews else header.reviewer
            self._enter("confirming", f"waits for {missing} to confirm the same plan")
            return None

        confirmed = Confirmed(key=now.key, plan=now.plan, by=tuple(confirmers))
        summary = f"Plan {now.plan} confirmed by {' and '.join(confirmers)}"
        begun = await call("begin_undo", confirmed, Begun, summary, MINUTES, MAY_REFUSE)
        if begun.refusal:
            self._enter("refused", begun.refusal)
        else:
            now.confirmed_by, now.step, now.next = confirmers, begun.step, begun.next
            self._enter("running", begun.remark)
        return None

    async def _undo_a_batch(self) -> None:
        now = self.now
        assert now.next is not None
        await self._until_the_home_knows_of_a_cancel()
        batch = await call("undo", now.next, Batch, now.next.summary, HOURS, UNTIL_DONE)
        await self._until_the_home_knows_of_a_cancel()
        results = {each.item: each for each in batch.results}
        now.items = [
            item.model_copy(update=results[item.item].model_dump())
            if item.item in results
            else item
            for item in now.items
        ]
        for each in batch.results:
            now.counts[each.result] = now.counts.get(each.result, 0) + 1
        now.next = batch.next

    def _stop(self, by: str | None) -> None:
        """The undo that is under way hears of it through the home, and ends by itself."""
        if self.stopping is None:
            now, said = self.now, f"cancelled by {by}" if by else "cancelled"
            now.detail = "; ".join(filter(None, [now.detail, said]))
            stop = call("stop_undo", now.key, bool, f"Stop: {said}", MINUTES, UNTIL_DONE)
            self.stopping = asyncio.create_task(stop)

    async def _until_the_home_knows_of_a_cancel(self) -> None:
        if self.stopping:
            await self.stopping

    async def _report(self) -> None:
        now = self.now
        summary = f"Report on {count(now.selected, 'item')}"
        report = await call("report", now.key, Report, summary, HOURS, UNTIL_DONE)
        now.items, now.omitted = list(report.sheet.items), report.sheet.omitted
        now.counts, now.check = report.counts, report.check
        now.remaining, now.can_redo = report.remaining, report.can_redo
        names = proofs_of(now.confirmed_by, now.signed_with)
        workflow.upsert_memo(
            {"confirmed_by": now.confirmed_by, "names": names, "report": report_lines(now)}
        )
        self._enter("done", now.detail)

    def _take(self, sheet: ItemList) -> None:
        now = self.now
        now.items, now.omitted, now.selected = list(sheet.items), sheet.omitted, sheet.selected
        now.plan, now.targets = sheet.plan, list(sheet.targets)
        now.requests = list(sheet.requests)

    def _enter(self, phase: Phase, detail: str = "") -> None:
        self.now.phase, self.now.detail = phase, detail
        if self.now.searchable:
            value = "waiting" if phase in WAITING else phase
            values = {PHASE_ATTRIBUTE: value, **people(self.now.header)}
            # Saved histories have a write for every phase, so an unchanged one is written too.
            Attributes().write((PHASE_ATTRIBUTE, *self.now.attributes), values)

    def _reject(self, rejected: Rejected) -> None:
        self.now.rejections += 1
        publish(self.now.rejected, rejected)

    def _reject_the_rest(self) -> None:
        while self.inbox:
            name, given = self.inbox.popleft()
            stops = name == "cancel" and self.now.phase == "running" and self.now.next
            if stops and isinstance(given, signals.Plain) and workflow.patched("stop-undo"):
                self._stop(given.by)
            elif not name.startswith("_"):
                late = rejection(name, f"the rollback is already {self.now.phase}")
                self._reject(given if isinstance(given, Rejected) else late)

    def _roll_over_if_due(self) -> None:
        info = workflow.info()
        due = info.get_current_history_length() > ROLL_OVER or info.is_continue_as_new_suggested()
        if due and not self.inbox:
            workflow.continue_as_new({RESUME: self.now})
