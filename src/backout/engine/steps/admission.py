"""Whether a numbered step may run: its deadline, the task's limits, and any gate."""

import asyncio
import os
import time
from collections.abc import Iterable, Sequence

from backout.compensations.files.keeping import Keeping
from backout.compensations.files.paths import confine, resolve, with_contents
from backout.connection.standing import LOST, takes_steps
from backout.engine.runtime import Runtime
from backout.engine.steps.active import ActiveStep
from backout.engine.steps.capture import Capture
from backout.engine.steps.database_gates import DatabaseGates
from backout.engine.steps.gates import CALLER_GONE, Gates
from backout.local.shell_text import parse
from backout.model.approvals import key_option
from backout.model.entries import Answer, Layer, StepStart
from backout.model.errors import BackoutError, BadInput, Denied
from backout.model.order import Order, TaskRecord
from backout.model.text import listed
from backout.planning.items import position, steps_of
from backout.planning.policy import Verdict, judge_command, judge_path
from backout.store.tickets import Ticket


class Admission:
    def __init__(self, runtime: Runtime, gates: Gates, capture: Capture) -> None:
        self.runtime, self.store, self.gates = runtime, runtime.store, gates
        self.outside = capture.outside
        self.databases = DatabaseGates(runtime, capture)

    async def admit(self, ticket: Ticket, start: StepStart, active: ActiveStep) -> Order:
        """Returns the order with its paths resolved, or raises. It waits at any gate."""
        order = ticket.order
        if ticket.start is None and order.deadline and time.time() > order.deadline:
            raise BackoutError("it arrived after its caller's deadline")
        if order.rollback:
            return order
        task = self.store.tasks.get(order.task)
        if task.closed and not await takes_steps(self.runtime.link, task.id):
            raise Denied(LOST)
        order, reasons, keeping = await asyncio.to_thread(self._examine, ticket, task, active)
        if reasons or task.held_by:
            await asyncio.to_thread(self.store.tickets.number, start)
            await self.runtime.offer_to_storage()  # History shows only its command's safe part.
            await self._pass_gate(order, start, active, reasons, held=bool(task.held_by))
        waited = bool(reasons or task.held_by)
        while any(other.order.rollback for other in self.store.tickets.open(order.task)):
            if active.caller_is_gone(order):
                raise BackoutError(f"{CALLER_GONE} for a rollback to end")
            waited = True
            await self.runtime.news()
        if waited:
            # A link may have been planted meanwhile, so that the same name means another file.
            again, _ = await asyncio.to_thread(_judge, self.store.tasks.get(task.id), ticket.order)
            if again.paths != order.paths:
                raise BackoutError("its path came to lead somewhere else while it waited")
            agreed = keeping.lost if keeping else set()
            now = self.store.tasks.get(task.id)
            keeping = await asyncio.to_thread(self._keep_from_text, ticket, now, active)
            are_copied = await asyncio.to_thread(self.databases.still_hold, order, task, active)
            if not are_copied or (keeping and not keeping.lost <= agreed):
                raise BackoutError("what it would destroy changed while it waited. Run it again")
        if keeping:
            await asyncio.to_thread(keeping.commit)
        return order

    def _examine(
        self, ticket: Ticket, task: TaskRecord, active: ActiveStep
    ) -> tuple[Order, list[str], Keeping | None]:
        """The resolved order, why a person must approve it, and what is kept for it."""
        order, reasons = _judge(task, ticket.order)
        if order.action:
            active.env = self.runtime.environments.known(order.env)
        # A question that was put before a restart still needs its answer.
        asked = self.store.gates.deadline(ticket.id) is not None
        reasons += self.databases.losses(order, task, active, asked=asked)
        reasons += filter(None, [order.gate])
        keeping = self._keep_from_text(ticket, task, active)
        reasons += [keeping.describe_loss()] if keeping and keeping.lost else []
        return order, reasons, keeping

    def _keep_from_text(
        self, ticket: Ticket, task: TaskRecord, active: ActiveStep
    ) -> Keeping | None:
        return (
            self.outside.keep_from_text(ticket, task, active.env) if ticket.order.command else None
        )

    async def _pass_gate(
        self, order: Order, start: StepStart, active: ActiveStep, reasons: list[str], *, held: bool
    ) -> None:
        tasks, grants = self.store.tasks, self.store.gates

        def granted() -> Answer | None:
            earlier = grants.use_grant(order.grant) if order.grant else None
            return earlier if earlier and self.gates.approvals.allows_grant(earlier) else None

        def overtaken() -> tuple[bool, str] | None:
            now, gone = tasks.get(order.task), active.caller_is_gone(order)
            if now.aborted or (gone and not order.grant):
                return False, "the task was aborted" if now.aborted else CALLER_GONE
            if not reasons and not now.held_by:
                return True, "the task is no longer held"
            if not gone and (earlier := granted()):
                return True, f"step {earlier.step}, the same command, was {earlier.sentence}"
            return None

        if order.grant and (earlier := await asyncio.to_thread(granted)):
            active.remark = f"as step {earlier.step}, {earlier.sentence}"
            return
        before = tasks.get(order.task)
        holds = steps_of(before.held_by) if held else []
        asked = [hold_reason(before)] if holds else []
        why = "; ".join([*asked, *reasons])
        answer = await self.gates.ask(
            order.task,
            start.step,
            start.ticket,
            why,
            lambda text: active.notice(text),
            overtaken,
            holds,
        )
        if not answer.approved:
            raise Denied(answer.sentence)
        # After a restart, the gate that was answered may be older than a hold.
        shown = self.store.approvals.of(order.task).gates.get(start.step)
        holds = holds if shown is None or shown.holds is None else list(shown.holds)
        if seen := [item for item in before.held_by if position(item)[0] in holds]:
            await asyncio.to_thread(self.gates.lift_hold, order.task, answer, seen)
        if order.grant and active.caller_is_gone(order):
            lasts = self.runtime.settings().gate_timeout_seconds
            await asyncio.to_thread(grants.grant, order.grant, answer, lasts)
            raise Denied(f"{CALLER_GONE}; it was then {answer.sentence}, which holds for one retry")


def hold_reason(task: TaskRecord) -> str:
    step, *others = steps = steps_of(task.held_by)
    named = task.held_by if len(task.held_by) <= 5 else steps
    also = f", and so did step {listed(others)}" if others else ""
    items = " ".join(f"--item {item}" for item in named)
    signed = key_option(task.header.owner, task.header.approvers)
    return (
        f"step {step} broke the task's limits{also}. "
        f'Undo that with "backout rollback --task {task.id} {items}", '
        f'or accept it with "backout approve {step} --task {task.id}{signed}"'
    )


def judge_paths(task: TaskRecord, paths: Iterable[str]) -> dict[str, Verdict]:
    """The verdict on each real path that the limits do not simply allow."""
    limits = task.header.limits
    return {
        path: verdict
        for path in (paths if limits else ())
        if (verdict := judge_path(limits, task.widened, os.path.relpath(path, task.workspace)))
    }


def _judge(task: TaskRecord, order: Order) -> tuple[Order, list[str]]:
    """The order with its real paths, and why its limits ask for a person."""
    if task.aborted:
        raise Denied("the task was aborted")
    action, named = order.action, list(order.paths or ())
    if action and action.path:
        try:
            paths = [confine(task.workspace, action.path, follow=not action.remove)]
        except BadInput as error:
            raise Denied(str(error)) from None
        order = order.model_copy(update={"paths": paths})
        named = [os.path.join(task.workspace, action.path)]
    elif order.paths:
        # A tool may write through a link or replace it, so both are captured.
        both = (resolve(path, follow=follow) for path in order.paths for follow in (False, True))
        order = order.model_copy(update={"paths": sorted(set(both))})

    verdicts: list[Verdict] = []
    if task.header.limits:
        links = [resolve(path, follow=False) for path in named if os.path.islink(path)]
        verdicts += judge_paths(task, [*links, *with_contents(order.paths or [])]).values()
        text = order.command or (action.typed.summary if action and action.typed else "")
        verdicts += _judge_text(task.header.limits, text)
    if blocked := [verdict.reason for verdict in verdicts if verdict.kind == "block"]:
        raise Denied(blocked[0])
    return order, [verdict.reason for verdict in verdicts][:5]


def _judge_text(limits: Sequence[Layer], text: str) -> Iterable[Verdict]:
    if any(layer.block_commands or layer.ask_commands for layer in limits):
        script = parse(text)
        yield from filter(None, [judge_command(limits, [each.words for each in script.commands])])
        if script.cut:
            yield Verdict("ask", "it is too long or too deeply nested to check against the limits")
