"""What the `Rollback` workflow asks of the home: discover, plan, begin, undo, report."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from backout.compensations.files.record import standby_of
from backout.compensations.shared.waiting import PROGRESS, Progress
from backout.connection import messages
from backout.connection.history import ledger_at_home, read_ledger
from backout.engine.approvals import Approvals
from backout.engine.memory import MANY_CHANGES, release_memory
from backout.engine.rollback.batches import next_cursor
from backout.engine.rollback.context import UndoContext
from backout.engine.rollback.executor import Executor
from backout.engine.rollback.lost_home import list_from_history
from backout.engine.rollback.overtaken import skip_the_overtaken
from backout.engine.rollback.parts import with_hunks
from backout.engine.rollback.planner import Planner
from backout.engine.rollback.results import tally
from backout.engine.runtime import Runtime
from backout.engine.scripts import notify, run_check
from backout.engine.steps import unended
from backout.engine.steps.runner import UNREPORTED, StepRunner, Unrecorded
from backout.local.shim_folder import without_shims
from backout.model.change import Change, Finding
from backout.model.entries import Outcome
from backout.model.errors import BackoutError, BadInput, StepNotRun, StoreError
from backout.model.ledger import Ledger
from backout.model.order import Ending, Order
from backout.model.rollback import (
    NOT_UNDONE,
    PHASE_ATTRIBUTE,
    Batch,
    Begun,
    Confirmed,
    Cursor,
    Discovery,
    Item,
    ItemList,
    Opening,
    Planning,
    Report,
)
from backout.model.signals import Plain, Select
from backout.model.text import listed, one_line, redact, shorten
from backout.planning import selection
from backout.planning.items import hunks_named
from backout.planning.policy import quality_refusal
from backout.planning.remaining import remaining, taken_back
from backout.planning.search import outcome_of
from backout.store.rollbacks import Listing, RollbackRecord
from backout.store.tickets import Ticket

_PATIENCE_SECONDS = 10
_Reported = asyncio.Future[tuple[Outcome | None, ...]]
"""Empty if the report could not tell."""


class RollbackStages:
    def __init__(self, runtime: Runtime, steps: StepRunner) -> None:
        self.runtime, self.store, self.steps = runtime, runtime.store, steps
        self.approvals = Approvals(runtime)
        self._handed: dict[str, Mapping[str, str]] = {}
        self._beginning: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._progress: dict[str, Progress] = defaultdict(Progress)
        self._outcomes: dict[str, _Reported] = {}
        self._selected: dict[str, frozenset[str]] = {}

    def hand_over(self, rollback: str, env: Mapping[str, str]) -> None:
        self._handed[rollback] = without_shims(env)

    def doing(self, rollback: str) -> str:
        progress = self._progress.get(rollback)
        said = redact(progress.doing, self._handed.get(rollback)) if progress else ""
        return shorten(one_line(said), 300)

    def stop(self, key: str) -> None:
        self._progress[self.store.rollbacks.cancel(key).id].cancelled.set()

    async def discover(self, rollback: str, opening: Opening) -> Discovery:
        request = opening.request
        if (task := self.store.tasks.find(request.task)) is None:
            return await list_from_history(self.runtime, request)
        settings = self.runtime.settings()
        record = RollbackRecord(
            key=opening.key,
            id=rollback,
            request=request,
            salt=secrets.token_hex(16),
            expires=time.time() + settings.rollback_timeout_seconds,
        )
        if self.store.tickets.find(record.ticket):
            return Discovery(refusal="it has already run; a reset does not run it again")
        ledger, unrecorded = await self._look(record)
        block = ledger.quality_block
        refusal = quality_refusal(block, task.header, task.id) if block else None
        sheet = await asyncio.to_thread(
            self._offer, record, ledger, unrecorded, plan=refusal is None
        )
        if sheet.items and not refusal:
            message = f"Rollback {rollback} waits for a person:\n  backout show {rollback}"
            notify(self.runtime, task, "rollback", rollback, message)
        running = [f"step {step.step}" for step in ledger.steps if step.state == "running"]
        return Discovery(
            sheet=sheet,
            unended=f" yet. Look again after the end of {listed(running)}" if running else "",
            header=task.header.model_copy(update={"approvers": tuple(settings.approvers)}),
            refusal=refusal,
            timeout_seconds=settings.rollback_timeout_seconds,
            searchable=PHASE_ATTRIBUTE in self.runtime.attributes,
            attributes=self.runtime.attributes,
            signal_command=self.runtime.endpoint.signal_command,
        )

    async def plan(self, planning: Planning) -> ItemList:
        record = self.store.rollbacks.get(planning.key)
        if self.store.tickets.find(record.ticket):
            raise BadInput("it has already run; a reset does not run it again")
        ledger, unrecorded = await self._look(record)
        return await asyncio.to_thread(
            self._plan, record, ledger, unrecorded, planning.selection, set()
        )

    async def quality(self, task: str) -> str:
        block = (ledger := await read_ledger(self.runtime.link, task)).quality_block
        return quality_refusal(block, ledger.header, task) if block else ""

    async def recheck(self, task: str) -> None:
        for record in self.store.rollbacks.unclosed(task):
            with suppress(messages.Closed):
                await messages.signal(self.runtime.link, record.id, "_recheck", Plain())

    async def begin(self, confirmed: Confirmed) -> Begun:
        """Record the rollback as a step of its task, which also keeps a second one out."""
        record = self.store.rollbacks.get(confirmed.key)
        task, names = record.request.task, " and ".join(confirmed.by)
        if confirmed.plan != record.plan:
            return Begun(refusal="the confirmed plan is not the one that its home holds")
        if refusal := await self.approvals.against_undoing(record, confirmed.by):
            return Begun(refusal=refusal)
        await self._bring_keys(record)
        if self.store.rollbacks.size(record.key) > MANY_CHANGES:
            await asyncio.to_thread(release_memory)  # What its plan took.
        async with self._beginning[task]:
            if refusal := await self._obstacle(record):
                return Begun(refusal=refusal)
            summary = f"rollback {record.id}, confirmed by {names}"
            order = Order(task=task, summary=summary, rollback=record.id)
            try:
                step = await self.steps.begin(record.ticket, order, lambda _text: None)
            except StepNotRun as error:
                return Begun(refusal=error.reason if isinstance(error, Unrecorded) else str(error))
        try:
            ledger = await read_ledger(self.runtime.link, task)
            await asyncio.to_thread(skip_the_overtaken, self.store, record, ledger)
        except BackoutError as error:
            # Its step is open, so the rollback must end, or the task's other steps would wait.
            return Begun(refusal=str(error))
        passed = [note for note in ledger.notes if note.kind == "force-pass"]
        remark = (
            f"the quality gate was force-passed by {passed[-1].by}: {passed[-1].text}"
            if passed
            else ""
        )
        return Begun(
            step=step, remark=remark, next=next_cursor(self.store.rollbacks, record.key, 1, 0)
        )

    def undo(self, cursor: Cursor) -> Batch:
        record = self.store.rollbacks.get(cursor.key)
        progress = self._follow(record)
        if cursor.pause:
            progress.doing = f"waiting {cursor.pause:g} s to try again: {cursor.summary}"
            progress.cancelled.wait(cursor.pause)
        if record.key not in self._selected:
            self._selected[record.key] = self.store.rollbacks.selected_ids(record.key)
        ids, locks = self._selected[record.key], self.steps.capture.locks
        context = UndoContext(self.runtime, record, self._handed.get(record.id), ids)
        return Executor(self.runtime, context, locks, record.key, record.ticket).batch(cursor)

    async def report(self, key: str) -> Report:
        self._selected.pop(key, None)
        record, rollbacks = self.store.rollbacks.get(key), self.store.rollbacks
        chosen, counts = await asyncio.to_thread(tally, rollbacks, key)
        failed = sum(counts[name] for name in NOT_UNDONE)
        error = f"{failed} of {chosen} items were not undone" if failed else None
        ending = Ending(error=error, in_doubt="in_doubt" in counts)
        left, can_redo, check = None, True, None
        with self._reporting(record.ticket) as outcome:
            step = (await self.steps.end(record.ticket, ending)).step
            task = self.store.tasks.get(record.request.task)
            with suppress(BackoutError):  # The results matter more than this summary of them.
                ledger = await read_ledger(self.runtime.link, task.id)
                outcome.set_result((outcome_of(ledger),))
                changes = list(ledger.changes())
                can_redo = any(change.reversible for change in changes if change.step == step)
                ties = partial(self.store.changes.ties, task.id)
                items = (undo.item for undo in rollbacks.selected(key))
                left = await asyncio.to_thread(remaining, changes, items, ties)
        if command := task.policy.check_after_rollback:
            check = await run_check(self.runtime, task, command, self._handed.get(record.id))
        await asyncio.to_thread(self.forget, key)
        sheet = await asyncio.to_thread(rollbacks.sheet, key)
        return Report(sheet=sheet, counts=counts, check=check, remaining=left, can_redo=can_redo)

    async def outcome(self, task: str, ticket: str) -> Outcome | None:
        """What the rollback with this ticket, which has ended, made of its task."""
        reported = self._outcomes.get(ticket)
        if reported and (found := await asyncio.shield(reported)):
            return found[0]
        return await asyncio.to_thread(lambda: outcome_of(ledger_at_home(self.store, task)))

    @contextmanager
    def _reporting(self, ticket: str) -> Iterator[_Reported]:
        """The report reads the ledger as soon as the step ends, so `outcome` need not do so too."""
        outcome = self._outcomes[ticket] = asyncio.get_running_loop().create_future()
        try:
            yield outcome
        finally:
            self._outcomes.pop(ticket, None)
            if not outcome.done():
                outcome.set_result(())

    def forget(self, key: str) -> None:
        self._selected.pop(key, None)
        if record := self.store.rollbacks.close(key):
            self._handed.pop(record.id, None)
            self._progress.pop(record.id, None)

    def _follow(self, record: RollbackRecord) -> Progress:
        """From here on, this thread's waits show as the rollback's, and hear of its cancel."""
        progress = self._progress[record.id]
        if record.cancelled:
            progress.cancelled.set()
        PROGRESS.set(progress)
        return progress

    async def _look(self, record: RollbackRecord) -> tuple[Ledger, dict[str, Finding]]:
        """The ledger as a rollback sees it, and the records that the store does not have yet."""
        task = record.request.task
        await self.steps.recover(task)
        await self._bring_keys(record)
        await self.steps.compare_late(task, self._handed.get(record.id, {}))
        ledger = await read_ledger(self.runtime.link, task)

        def complete() -> dict[str, Finding]:
            for step in ledger.steps:
                step.changes = [self._with_standby(task, change) for change in step.changes]
            return unended.add_changes_so_far(ledger, self.store, self.steps.closing)

        return ledger, await asyncio.to_thread(complete)

    def _with_standby(self, task: str, change: Change) -> Change:
        with suppress(StoreError):
            head = change.id.startswith("git:") and self.store.changes.finding(task, change.item)
            if standby := head and standby_of(head):
                return change.model_copy(update=standby.model_dump(exclude={"data", "target"}))
        return change

    async def _bring_keys(self, record: RollbackRecord) -> None:
        """A call that could not be read for lack of credentials may be readable with these."""
        env = self._handed.get(record.id) or self.runtime.environments.own
        await self.steps.calls.offer(record.request.task, env, insist=True)

    def _offer(
        self,
        record: RollbackRecord,
        ledger: Ledger,
        unrecorded: Mapping[str, Finding],
        *,
        plan: bool,
    ) -> ItemList:
        request, named, rejection = record.request, record.request.selection, None
        offered = selection.candidates(ledger, request)
        ticked = {change.item for change in offered if selection.starts_ticked(change, request)}
        everything = selection.is_all(request) and not request.items
        if plan and (named.names or (everything and ticked)):
            try:
                return self._plan(
                    record, ledger, unrecorded, named, ticked if everything else set()
                )
            except BadInput as error:
                rejection = str(error)
        elif everything and not ticked:
            offered = []
        items = (Item(**vars(change), selected=change.item in ticked) for change in offered)
        self.store.rollbacks.put(record, Listing(self.store.blobs.temporary, items))
        return self.store.rollbacks.sheet(record.key).model_copy(update={"rejection": rejection})

    def _plan(
        self,
        record: RollbackRecord,
        ledger: Ledger,
        unrecorded: Mapping[str, Finding],
        named: Select,
        also: set[str],
    ) -> ItemList:
        self._follow(record)
        chosen, forced, keeping = selection.chosen_items(ledger, record.request, named)
        chosen = chosen | also if chosen else also
        every = list(ledger.changes())
        shown = _shown(every, chosen, selection.candidates(ledger, record.request))
        behind = selection.moves_since(every, chosen)
        ids = frozenset(change.id for change in shown if change.item in chosen)
        context = UndoContext(self.runtime, record, self._handed.get(record.id), ids, unrecorded)
        hunks = hunks_named([*named.items, *named.keep_theirs, *also], every, named.force)

        def as_item(change: Change) -> Item:
            name = change.item
            item = Item(
                **vars(change),
                selected=name in chosen,
                forced=name in forced,
                keeps_theirs=name in keeping,
                behind=behind.get(name, ()),
            )
            return with_hunks(item, hunks.get(name, ()), context)

        planner = Planner(context, selection.dependents(every, chosen))
        bound, in_part = {}, set()
        for item in planner.of(shown, as_item, every):
            if item.selected:
                bound[item.item] = planner.bound(item)
                if item.leaves_hunks or item.left:
                    in_part.add(item.item)
        # Or a signature would count again when an earlier selection came back.
        salt = secrets.token_hex(16) if self.approvals.approvers else record.salt
        name = f"{record.id} {record.key} {salt}"
        digest = selection.digest(name, list(bound), forced, bound)
        planned = {"plan": digest, "requests": taken_back(ledger, chosen, in_part)}
        planner.save(record.model_copy(update=planned))
        sheet = self.store.rollbacks.sheet(record.key)
        return sheet.model_copy(update={"plan": digest, "targets": planner.targets})

    async def _obstacle(self, record: RollbackRecord) -> str | None:
        task, deadline = record.request.task, time.monotonic() + _PATIENCE_SECONDS
        while True:
            await self.steps.recover(task)
            idle = await asyncio.to_thread(unended.idle_steps, self.store, task)
            others = [each for each in self.store.tickets.open(task) if each.id != record.ticket]
            if rival := next((each.order.rollback for each in others if each.order.rollback), None):
                return f"{rival} is running, and a task has one rollback at a time"
            for ticket in others:
                if active := self.steps.active.get(ticket.id):
                    active.idle = any(each.id == ticket.id for each in idle)
            running = next(filter(self.steps.holds_up_a_rollback, others), None)
            if running is None or running.start is None:
                await self._close_the_chosen(record, idle)
                return None
            if time.monotonic() > deadline:
                pid = unended.running_command(running) if running.order.loose else None
                step = f"step {running.start.step}" + (f" (process {pid})" if pid else "")
                return f'{step} is still running. Wait for it, or "backout abort"'
            await self.runtime.news()

    async def _close_the_chosen(self, record: RollbackRecord, idle: list[Ticket]) -> None:
        """An idle step of which nothing is to be undone stays open, since it may yet run."""
        items = await asyncio.to_thread(self.store.rollbacks.items, record.key) if idle else ()
        chosen = {item.step for item in items if item.selected}
        for ticket in idle:
            if ticket.start and ticket.start.step in chosen:
                await self.steps.end(ticket.id, UNREPORTED)


def _shown(every: list[Change], chosen: set[str], offered: list[Change]) -> list[Change]:
    """Newest first."""
    names = {change.item for change in offered if change.item not in chosen}
    return [each for each in reversed(every) if each.item in chosen or each.item in names]
