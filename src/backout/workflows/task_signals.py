"""What each signal does to a task."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic import BaseModel
from temporalio import workflow
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError, WorkflowAlreadyStartedError

from backout.model import signals
from backout.model.approvals import Claim, proof_of
from backout.model.entries import (
    Answer,
    Gate,
    Header,
    Kept,
    Note,
    NoteKind,
    Recorded,
    Rejected,
    Stopped,
    TaskState,
)
from backout.model.rollback import RollbackRequest
from backout.model.task import HOLD, Progress, Stop
from backout.model.text import markdown, redact, safe_part
from backout.planning.policy import not_the_owner
from backout.planning.search import touched
from backout.workflows.approvals import check, home_checks_approvals, why_not
from backout.workflows.calls import MAY_REFUSE, MINUTES, UNTIL_DONE, call, cause
from backout.workflows.signals import publish, rejection

# Names that start with an underscore are the worker's own.
INPUTS: dict[str, type[BaseModel]] = {
    "abort": signals.Plain,
    "finish": signals.Plain,
    "approve": signals.Approve,
    "deny": signals.Deny,
    "keep": signals.Keep,
    "rollback": signals.Scope,
    "widen": signals.Widen,
    "quality": signals.Quality,
    "force-pass": signals.ForcePass,
    "_record": Recorded,
    "_withdraw": Answer,
    "_note": Note,
}
_LISTED_APPROVALS = 10


class TaskSignals:
    """Changes the task's state at once, and queues whatever needs an activity as a chore."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.chores: deque[tuple[str, Callable[[], Awaitable[object]]]] = deque()
        self.written = 0
        """How many entries this run has taken in outside its steps."""
        self.checking = False
        """The home is judging an approval. Later signals wait, so that they keep their order."""
        self._later: deque[tuple[str, BaseModel]] = deque()

    def handle(self, name: str, given: BaseModel) -> None:
        if self.checking:
            self._later.append((name, given))
            return
        if isinstance(given, Rejected):
            self.reject(given)
            return
        handler: Callable[[Any], str | Rejected | None]
        handler = getattr(self, f"_on_{name.strip('_').replace('-', '_')}")
        if refusal := handler(given):
            self.reject(rejection(name, refusal) if isinstance(refusal, str) else refusal)

    def write(self, entry: BaseModel) -> None:
        """Put an entry into history. A memo change is an event, and costs no round trip."""
        self.written += 1
        workflow.upsert_memo({"entry": entry})

    def reject(self, rejected: Rejected) -> None:
        self.progress.rejections += 1
        publish(self.progress.rejected, rejected)
        self.write(rejected)

    def answer(self, answer: Answer) -> None:
        gate = self.progress.gates.pop(answer.step, None)
        if answer.approved:
            self.progress.release(self._accepted_by(answer, gate))
        self.write(answer)
        if answer.approved:
            self._list_approval(f"Step {answer.step} was approved", answer.by, answer.signed_with)
        self._chore("answer", answer, f"Step {answer.step} was {answer.sentence}", UNTIL_DONE)

    def _accepted_by(self, answer: Answer, gate: Gate | None) -> Sequence[int]:
        """The holds that the home lifts for it: a signature only those that it was asked about."""
        if gate and gate.holds is None:
            return self.progress.holds if answer.step >= (self.progress.held_by or 0) else ()
        asked = (gate.holds or ()) if gate else (answer.step,)
        return self.progress.holds if asked and not answer.signed_with else asked

    def _is_held_by(self, step: int) -> bool:
        earlier = step in self.progress.also_held_by and workflow.patched("every-hold")
        return earlier or step == self.progress.held_by

    def stop(self, state: TaskState, reason: str) -> None:
        self.progress.state, self.progress.planned = state, []
        self.write(Stopped(state=state, reason=reason, at=workflow.now()))
        self.wind_down(interrupt=state == "aborted")

    def wind_down(self, *, interrupt: bool) -> None:
        for gate in list(self.progress.gates.values()):
            reason = f"the task was {self.progress.state}"
            self.answer(Answer(step=gate.step, key=gate.key, approved=False, reason=reason))
        self._chore("stop", Stop(interrupt=interrupt), "Allow no further steps", UNTIL_DONE)

    def _on_abort(self, given: signals.Plain) -> str | None:
        if self.progress.state == "running":
            said = (f"aborted by {given.by}" if given.by else "", redact(given.reason))
            self.stop("aborted", ": ".join(filter(None, said)))
        elif self.progress.state == "finished" and self.progress.open:
            self.wind_down(interrupt=True)
        else:
            return f"the task is already {self.progress.state}"
        return None

    def _on_finish(self, _: signals.Plain) -> None:
        if self.progress.state == "running":
            self.stop("finished", "")
        self.progress.closing = True

    def _on_approve(self, given: signals.Approve) -> str | Rejected | None:
        refusal = not_the_owner(self._header, given.by, "approve")
        if problem := refusal or self._not_waiting("approve", given):
            return problem
        key = self._key_of(given.step)

        def approve(signed_with: str | None) -> str | Rejected | None:
            if key != self._key_of(given.step):
                return f"step {given.step} no longer waits for that"
            return self._decide("approve", given, signed_with)

        claim = Claim(act="approve", key=key, **given.model_dump())
        return self._once_checked(claim, approve)

    def _on_deny(self, given: signals.Deny) -> str | Rejected | None:
        return self._decide("deny", given)

    def _key_of(self, step: int) -> str:
        gate = self.progress.gates.get(step)
        return gate.key if gate else HOLD

    def _not_waiting(self, name: str, given: signals.Deny) -> str | Rejected | None:
        gate, approved = self.progress.gates.get(given.step), name == "approve"
        if gate and given.gate not in (None, gate.key):
            return f"step {given.step} now waits for something else: {gate.reason}"
        if not gate and not (approved and self._is_held_by(given.step)):
            return rejection(name, f"step {given.step} is not waiting at a gate", bad_input=True)
        return None

    def _decide(
        self, name: str, given: signals.Deny, signed_with: str | None = None
    ) -> str | Rejected | None:
        if problem := self._not_waiting(name, given):
            return problem
        self.answer(
            Answer(
                step=given.step,
                key=self._key_of(given.step),
                approved=name == "approve",
                by=given.by,
                reason=redact(given.reason),
                signed_with=signed_with,
            )
        )
        return None

    def _once_checked(
        self, claim: Claim, then: Callable[[str | None], str | Rejected | None]
    ) -> str | Rejected | None:
        """`then` is given the key that proved the name, if the home takes the approval."""
        if not home_checks_approvals():
            return then(None)

        async def ask_the_home() -> None:
            try:
                ruling = await check(claim)
                refusal = why_not(claim, ruling) or then(ruling.signed_with)
            except ActivityError as error:
                refusal = rejection(claim.act, cause(error), bad_input=True)
            if refusal:
                self.reject(rejection(claim.act, refusal) if isinstance(refusal, str) else refusal)
            self.checking = False
            while self._later and not self.checking:
                self.handle(*self._later.popleft())

        self.checking = True
        self.chores.append((claim.act, ask_the_home))
        return None

    def _on_keep(self, given: signals.Keep) -> None:
        async def keep() -> None:
            summary = f"Keep {', '.join(given.items[:20])}"
            kept = await call("keep", given, Kept, summary, MINUTES, MAY_REFUSE)
            self.write(kept.model_copy(update={"at": workflow.now()}))

        self.chores.append(("keep", keep))

    def _on_rollback(self, scope: signals.Scope) -> None:
        task = workflow.info().workflow_id

        async def start() -> None:
            while True:
                self.progress.rollbacks += 1
                try:
                    await workflow.start_child_workflow(
                        "Rollback",
                        RollbackRequest(task=task, **scope.model_dump()),
                        id=f"{task}-rollback-{self.progress.rollbacks}",
                        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                        parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                        static_summary=markdown(f"Rollback of task {task}"),
                    )
                except WorkflowAlreadyStartedError:
                    continue
                return

        self.chores.append(("rollback", start))

    def _on_widen(self, given: signals.Widen) -> str | Rejected | None:
        if refusal := not_the_owner(self._header, given.by, "widen its scope"):
            return refusal

        async def widen(signed_with: str | None) -> None:
            await call("widen", given, bool, f"{given.by} widens the scope", MINUTES, MAY_REFUSE)
            self._note("widen", ", ".join(given.allow), given.by, signed_with=signed_with)

        claim = Claim(act="widen", **given.model_dump())
        return self._once_checked(
            claim, lambda signed_with: self.chores.append(("widen", lambda: widen(signed_with)))
        )

    def _on_quality(self, given: signals.Quality) -> None:
        if given.result == "pass":
            self._note("quality-pass", given.reason, given.by)
            return
        self.progress.quality_block = self._note("quality-block", given.reason, given.by)
        self._chore("recheck", None, "Tell waiting rollbacks of the quality block", MAY_REFUSE)

    def _on_force_pass(self, given: signals.ForcePass) -> str | Rejected | None:
        if refusal := not_the_owner(self._header, given.by, "force-pass"):
            return refusal

        def lift(signed_with: str | None) -> str | None:
            if self.progress.quality_block is None and not signed_with:
                return "the quality gate does not block this task"
            self.progress.quality_block = None
            self._note("force-pass", given.reason, given.by, signed_with=signed_with)
            return None

        # A signature may be for a block that history has lost, and the home has not.
        if self.progress.quality_block is None and not given.signature:
            return lift(None)
        return self._once_checked(Claim(act="force-pass", **given.model_dump()), lift)

    def _on_record(self, given: Recorded) -> None:
        self.progress.resources = touched(self.progress, given.changes)
        # The signal is its own entry: it is in history even while no worker runs.
        self.written += 1

    def _on_withdraw(self, given: Answer) -> None:
        gate = self.progress.gates.get(given.step)
        if gate and gate.key == given.key:
            del self.progress.gates[given.step]
            # Anyone can send it, and it is no person's answer.
            self.write(given.model_copy(update={"by": None, "signed_with": None}))

    def _on_note(self, given: Note) -> str | None:
        if given.kind not in ("pause", "resume", "remark"):
            return f"a {given.kind} has a signal of its own"
        self._note(given.kind, given.text, given.by, given.data)
        return None

    def _note(
        self,
        kind: NoteKind,
        text: str,
        by: str | None,
        data: dict[str, Any] | None = None,
        *,
        signed_with: str | None = None,
    ) -> Note:
        last = self.progress.next_step - 1
        # A text that its home has cut down needs no patterns, which could damage its reference.
        text = redact(text) if safe_part(text) == text else text
        note = Note(
            kind=kind,
            text=text,
            by=by,
            signed_with=signed_with,
            after_step=last,
            at=workflow.now(),
            data=data or {},
        )
        self.write(note)
        if kind in ("widen", "force-pass"):
            self._list_approval(f"A {kind} was approved", by, signed_with)
        return note

    def _list_approval(self, what: str, by: str | None, signed_with: str | None) -> None:
        line = f"{what} by {by}: {proof_of(signed_with)}"
        self.progress.approvals = [*self.progress.approvals[1 - _LISTED_APPROVALS :], line]

    def _chore(self, activity: str, argument: object, summary: str, retry: RetryPolicy) -> None:
        self.chores.append(
            (activity, lambda: call(activity, argument, bool, summary, MINUTES, retry))
        )

    @property
    def _header(self) -> Header:
        return self.progress.header or Header()
