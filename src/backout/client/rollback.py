"""Starting and driving a rollback."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from pydantic import BaseModel
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from backout.client.approver import approver, inside, user_name
from backout.client.pages import remote_items
from backout.client.paths import Paths
from backout.client.signing import Key, chosen_key, signed
from backout.connection import messages
from backout.connection.boundary import whole
from backout.connection.endpoint import RUNNING, is_not_found
from backout.connection.history import read_ledger
from backout.connection.session import Session
from backout.model import signals
from backout.model.checked import checked
from backout.model.errors import BackoutError, BadInput, Damaged, Refused
from backout.model.ledger import Ledger
from backout.model.rollback import FINAL, WAITING, RollbackRequest, RollbackState
from backout.model.text import markdown, one_line, quote
from backout.planning.selection import candidates, chosen_items

if TYPE_CHECKING:
    from backout.compensations.files.sides import Sides

_GLANCE_SECONDS = 1.5


class Rollback:
    """A rollback workflow. Nothing is undone until a person confirms its current plan."""

    def __init__(self, session: Session, rollback_id: str) -> None:
        self.id = rollback_id
        self._session = session
        self._handle = session.temporal.get_workflow_handle(rollback_id, result_type=RollbackState)
        self._has_news = False
        """It was just started or signalled, and has not been seen to deal with that."""
        self._confirmed = False

    async def state(self) -> RollbackState:
        """Its state once it has dealt with every signal. Inside an agent, `plan` is left out."""
        return await self._shown(await self._settled())

    async def look(self) -> RollbackState:
        """Its state now, even while it is `busy` with a plan. `doing` then says with what."""
        try:
            state = await asyncio.wait_for(self._settled(), _GLANCE_SECONDS)
        except TimeoutError:
            state = await self._read()
        return await self._shown(await self._with_progress(state))

    async def is_waiting(self) -> bool:
        """Whether it still needs a person."""
        return (await self._read()).phase in WAITING

    async def select(
        self, items: Sequence[str], force: Sequence[str] = (), keep_theirs: Sequence[str] = ()
    ) -> RollbackState:
        """Returns the plan. An empty selection cancels."""
        given = await Paths(self._ledger).selection(items, force, keep_theirs)
        await self._hand_over_environment()
        return await self._send("select", checked(signals.Select, given))

    async def conflict(self, item: str) -> "Sides":
        """The three sides of a planned item that has `can_settle`."""
        from backout.client.conflicts import PlannedConflict

        planned = PlannedConflict(self._session.store, await self.state(), item)
        return await asyncio.to_thread(planned.sides)

    async def settle(self, item: str, content: bytes, *, seen: "Sides") -> RollbackState:
        """Returns a new plan, in which that item writes `content` over the file that was `seen`."""
        from backout.client.conflicts import PlannedConflict, selection_of

        approver(None)
        planned = PlannedConflict(self._session.store, state := await self.state(), item)
        await asyncio.to_thread(planned.offer, content, seen)
        state = await self.select(*selection_of(state))
        if not any(each.settled and each.item == planned.item for each in state.items):
            raise Refused(
                f"The file of {planned.item} changed after you saw it, so nothing is settled. "
                f'"backout show {quote(self.id)}" has the plan for it as it is now.'
            )
        return state

    async def confirm(self, plan: str, by: str | None = None, *, key: Key = None) -> RollbackState:
        """Returns once the undo has started. `wait` gives the report. `key` signs it."""
        given = checked(signals.Confirm, {"plan": plan, "by": approver(by)})
        if key := chosen_key(key):
            given = await signed(given, "confirm", self.id, plan, key)
        await self._hand_over_environment()
        state = await self._send("confirm", given)
        self._confirmed = state.phase == "running"
        return state

    async def object(self, reason: str, by: str | None = None) -> RollbackState:
        """As the task's reviewer, refuse it."""
        given = checked(signals.Explained, {"reason": reason, "by": user_name(by)})
        return await self._send("object", given)

    async def cancel(self, by: str | None = None) -> RollbackState:
        """One that is running stops before its next item. `wait` gives its report."""
        state = await self.state()
        if state.phase in ("cancelled", "empty"):
            return state
        return await self._send("cancel", checked(signals.Plain, {"by": user_name(by)}))

    async def wait(self, progress: Callable[[RollbackState], None] | None = None) -> RollbackState:
        """Its final state. `progress` is told of each state on the way."""

        async def read() -> RollbackState:
            now = await self._read()
            if progress and now.phase not in FINAL:
                progress(await self._with_progress(now))
            return now

        unready = self._confirmed and progress is None
        final = await messages.until(
            read, lambda now: now.phase in FINAL, self._result, unready=unready
        )
        if progress:
            progress(final)
        return await self._shown(final)

    async def _with_progress(self, state: RollbackState) -> RollbackState:
        if self._session.store and (state.busy or state.phase in ("discovering", "running")):
            with suppress(BackoutError):
                state.doing = await self._session.ask("rollback.doing", rollback=self.id)
        return state

    async def _send(self, name: str, given: BaseModel) -> RollbackState:
        before = await self._settled()
        # Sent again, it could be refused as a repeat of itself.
        unsure = f"The {name} may or may not have arrived. {self._how_to_look}"
        try:
            with messages.if_disconnected(self._session, unsure):
                await self._handle.signal(name, given)
        except RPCError as error:
            if not is_not_found(error):
                raise
            ended = await self._read()
            why = (
                f": {ended.detail}" if ended.detail else '. Start another with "backout rollback".'
            )
            raise Refused(f"{self.id} is already {ended.phase}{why}") from None
        self._has_news = self._session.store is not None
        after = await self.state()
        if isinstance(given, signals.Confirm) and _took_effect(given, before, after):
            return after  # Whatever was rejected meanwhile, perhaps its twin.
        messages.raise_rejection(name, after.rejections - before.rejections, after.rejected)
        if name == "select" and after.selections - before.selections > 1:
            raise Refused(
                f"Another selection reached {self.id} at the same time, and the later one stands. "
                f'"backout show {quote(self.id)}" has its plan.'
            )
        return after

    async def _ledger(self) -> Ledger:
        return await read_ledger(self._session, (await self._read()).task)

    async def _settled(self) -> RollbackState:
        async def settling() -> RollbackState | None:
            state: RollbackState | None = await self._handle.execute_update(
                "settled", result_type=RollbackState
            )
            store = self._session.store  # Only it has the items. An older worker returns nothing.
            return (
                whole(store, state) if state and store and store.rollbacks.size(state.key) else None
            )

        def is_settled(now: RollbackState) -> bool:
            return not now.busy and now.phase != "discovering"

        unready, self._has_news = self._has_news, False
        return await messages.until(self._read, is_settled, settling, unready=unready)

    async def _result(self) -> RollbackState:
        state: RollbackState = await self._handle.result()
        return whole(self._session.store, state)

    async def _shown(self, state: RollbackState) -> RollbackState:
        store = self._session.store
        if store and (items := await asyncio.to_thread(store.rollbacks.items, state.key)):
            state.items, state.omitted = items, 0
        elif state.omitted and state.phase in WAITING:
            with suppress(BackoutError):  # `omitted` then says what is missing.
                if items := await remote_items(self._session, self.id, state):
                    state.items, state.omitted = items, 0
        state.shared = not self._session.endpoint.embedded
        if inside():
            state.plan = None
        return state

    @property
    def _how_to_look(self) -> str:
        return f'"backout show {quote(self.id)} --wait" gives its state or its result.'

    async def _read(self) -> RollbackState:
        then = f"A rollback that was confirmed goes on. {self._how_to_look}"
        return await messages.reconnecting(self._session, self._read_once, then)

    async def _read_once(self) -> RollbackState:
        described = await self._session.describe(self.id)
        if described is None or described.workflow_type != "Rollback":
            raise BadInput(
                f'There is no rollback {one_line(self.id)}. Start one with "backout rollback".'
            )
        if described.status == WorkflowExecutionStatus.COMPLETED:
            return await self._result()
        if described.status not in RUNNING:
            how = described.status.name.lower().replace("_", " ") if described.status else "ended"
            raise BackoutError(
                f'The workflow of {self.id} is {how}. "backout log" shows what it undid, '
                'and "backout rollback" offers what is left.'
            )
        await self._session.wake_worker()
        return await messages.query(self._session, self.id, RollbackState)

    async def _hand_over_environment(self) -> None:
        """The worker keeps it in memory, and undoes with the caller's credentials."""
        if self._session.store and not inside():
            await self._session.ask("rollback.env", rollback=self.id, env=dict(os.environ))

    @classmethod
    async def _start(
        cls, session: Session, request: RollbackRequest, ledger: Ledger | None = None
    ) -> "Rollback | None":
        """`ledger` is one that the caller has just read."""
        task = request.task
        ledger = ledger or await read_ledger(session, task, await session.newest_run(task))
        if not ledger.unended and not any(step.omitted for step in ledger.steps):
            chosen = chosen_items(ledger, request, request.selection)[0]
            if not (chosen or candidates(ledger, request)):
                return None
        queue = await session.queue_of(request.task)
        known = 0
        with suppress(Damaged):  # It is only where the search for a free id begins.
            known = len(session.store.rollbacks.ids(request.task)) if session.store else 0
        for number in count(known + 1):
            rollback = cls(session, f"{request.task}-rollback-{number}")
            if await session.describe(rollback.id):
                continue
            await rollback._hand_over_environment()
            try:
                await session.temporal.start_workflow(
                    "Rollback",
                    request,
                    id=rollback.id,
                    task_queue=queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    static_summary=markdown(f"Rollback of task {request.task}"),
                )
            except WorkflowAlreadyStartedError:
                continue
            rollback._has_news = session.store is not None
            break
        if any("@" in name for name in request.selection.names):
            # Only the worker can count a change's hunks.
            state = await rollback._settled()
            if state.phase == "selecting" and state.rejected:
                await rollback.cancel()
                raise BadInput(state.rejected[-1].reason)
        return rollback


def _took_effect(given: signals.Confirm, before: RollbackState, after: RollbackState) -> bool:
    is_new = given.by in after.confirmed_by and given.by not in before.confirmed_by
    return is_new and given.plan == after.plan
