"""Signed approvals. Only the home's settings and records decide, as others can write to history.

`check` judges a signal, and keeps the proof. Whatever then has the effect asks for that proof
again, so it does not matter how a workflow came to call it.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from backout.connection import ssh
from backout.connection.boundary import for_history
from backout.connection.history import read_ledger
from backout.engine.runtime import Runtime, report
from backout.model.approvals import (
    Claim,
    Objection,
    Ruling,
    block_question,
    gate_question,
    hold_question,
    statement,
    widen_question,
)
from backout.model.entries import Answer, Gate
from backout.model.errors import BadInput
from backout.model.order import TaskRecord
from backout.model.ssh_keys import fingerprint
from backout.model.task import HOLD
from backout.planning.items import position
from backout.planning.policy import not_the_owner, quality_refusal
from backout.store.approvals import AskedGate
from backout.store.rollbacks import RollbackRecord

UNPROVED = "this worker takes only signed approvals, and has no valid signature for it"


class _Asked(NamedTuple):
    task: TaskRecord
    questions: Sequence[str]
    """The forms of the one question that is open. Its proofs are kept under the first."""


class Approvals:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store = runtime, runtime.store

    @property
    def approvers(self) -> dict[str, list[str]]:
        """It raises if the settings cannot be read, so that nothing is approved meanwhile."""
        return self.runtime.settings().approvers

    async def check(self, workflow: str, claim: Claim) -> Ruling:
        try:
            approvers = self.approvers
        except BadInput as error:
            report(error)
            return Ruling(objection="bad settings")
        proof = await self._prove(workflow, claim, approvers) if approvers else Ruling()
        lifts = claim.act == "force-pass" and not proof.objection
        if lifts and self.store.approvals.of(workflow).block:
            await asyncio.to_thread(self._lift_block, workflow)
        return proof.model_copy(update={"approvers": tuple(approvers)})

    async def asking(self, task: str, gate: Gate) -> None:
        """Noted even with no approvers, since one may be added while the gate waits."""
        shown = await for_history(self.store, gate, task)
        questions = gate_question(gate), gate_question(shown)
        asked = AskedGate(key=gate.key, questions=questions, holds=gate.holds)

        def note() -> None:
            with self.store.approvals.changing(task) as known:
                earlier = known.gates.get(gate.step)
                if earlier is None or earlier.key != gate.key:
                    known.gates[gate.step] = asked

        await asyncio.to_thread(note)

    async def note_block(self, task: str) -> None:
        if not (self.approvers and self.store.tasks.has(task)):
            return
        block = (await read_ledger(self.runtime.link, task)).quality_block

        def note() -> None:
            with self.store.approvals.changing(task) as known:
                # A reset may bring an older block back, whose force-pass is in history.
                earlier = known.block and known.block.at
                if block and not (earlier and block.at and block.at < earlier):
                    known.block = block

        await asyncio.to_thread(note)

    def allows_answer(self, task: str, answer: Answer) -> bool:
        if not self.approvers:
            return True
        asked = self._gate(self.store.tasks.get(task), answer.step, answer.key)
        signed = bool(asked.questions) and answer.by in self._signers(task, asked.questions[0])
        return signed and self.allows_grant(answer)

    def allows_grant(self, answer: Answer) -> bool:
        """Whether an approval that was kept for a retry would still be taken."""
        return not self.approvers or self._is_listed(answer.by or "", answer.signed_with)

    def allows_widening(self, task: str, by: str, allow: Sequence[str]) -> bool:
        if not self.approvers:
            return True
        return by in self._signers(task, widen_question(self.store.tasks.get(task).seed, allow))

    async def against_undoing(self, record: RollbackRecord, names: Sequence[str]) -> str | None:
        """Why the plan may not run. Otherwise it can no longer be exchanged for another."""
        if not self.approvers or self.store.tickets.find(record.ticket):
            return None
        task, given = record.request.task, set(names)
        header = self.store.tasks.get(task).header
        reviewers = {header.reviewer} if header.must_agree else set()
        confirmers = given - reviewers
        enough = (
            reviewers <= given and confirmers and confirmers == {header.owner or min(confirmers)}
        )
        if not (enough and self._waits(record) and given <= self._signers(task, record.plan or "")):
            return UNPROVED
        if block := (await read_ledger(self.runtime.link, task)).quality_block:
            return quality_refusal(block, header, task)
        fixed = await asyncio.to_thread(self.store.rollbacks.fix, record.key, record.plan)
        return None if fixed else "the confirmed plan is not the one that its home holds"

    async def _prove(self, workflow: str, claim: Claim, approvers: dict[str, list[str]]) -> Ruling:
        if not claim.signature:
            return Ruling(objection="unsigned")
        if claim.by not in approvers:
            return Ruling(objection="stranger")
        task, questions = await self._asked(workflow, claim)
        if objection := _objection(task, claim) if questions else "not asked":
            return Ruling(objection=objection)

        def verify(signature: str) -> Ruling:
            for question in dict.fromkeys(questions):
                signed = statement(claim.act, workflow, question, claim.by, claim.reason)
                if key := ssh.signer(signed, signature, approvers[claim.by]):
                    with self.store.approvals.changing(task.id) as known:
                        known.proofs.setdefault(questions[0], {})[claim.by] = key
                    return Ruling(signed_with=key)
            return Ruling(objection="mismatch")

        return await asyncio.to_thread(verify, claim.signature)

    async def _asked(self, workflow: str, claim: Claim) -> _Asked:
        if claim.act == "confirm":
            record = self.store.rollbacks.get(claim.first_run)
            is_open = (record.id, record.plan) == (workflow, claim.plan) and self._waits(record)
            return _Asked(self.store.tasks.get(record.request.task), [claim.plan] * is_open)
        task = self.store.tasks.get(workflow)
        if claim.act == "widen":
            return _Asked(task, [widen_question(task.seed, claim.allow)])
        if claim.act == "force-pass":
            block = self.store.approvals.of(task.id).block
            block = block or (await read_ledger(self.runtime.link, task.id)).quality_block
            return _Asked(task, [block_question(task.seed, block)] if block else [])
        if claim.key == HOLD:
            return self._gate(task, claim.step, HOLD)
        # Another workflow of the same id could show any step beside a real gate.
        if claim.first_run != task.first_run or self.store.gates.answer(claim.key):
            return _Asked(task, [])
        return self._gate(task, claim.step, claim.key)

    def _gate(self, task: TaskRecord, step: int, key: str) -> _Asked:
        if key == HOLD:
            holds = any(position(item)[0] == step for item in task.held_by)
            return _Asked(task, [hold_question(task.seed, step)] * holds)
        asked = self.store.approvals.of(task.id).gates.get(step)
        return _Asked(task, asked.questions if asked and asked.key == key else [])

    def _waits(self, record: RollbackRecord) -> bool:
        """A reset can revive the workflow of a rollback that was refused, or has timed out."""
        expired = record.expires is not None and time.time() > record.expires
        unclosed = self.store.rollbacks.unclosed(record.request.task)
        return not expired and any(each.key == record.key for each in unclosed)

    def _signers(self, task: str, question: str) -> set[str]:
        proofs = self.store.approvals.of(task).proofs.get(question, {})
        return {name for name, key in proofs.items() if self._is_listed(name, key)}

    def _is_listed(self, name: str, key: str | None) -> bool:
        return any(key == fingerprint(each) for each in self.approvers.get(name, ()))

    def _lift_block(self, task: str) -> None:
        with self.store.approvals.changing(task) as known:
            known.block = None


def _objection(task: TaskRecord, claim: Claim) -> Objection | None:
    header = task.header
    reviews = claim.act == "confirm" and header.must_agree and claim.by == header.reviewer
    if not reviews and not_the_owner(header, claim.by, claim.act):
        return "not the owner"
    if claim.act == "widen" and set(claim.allow) <= set(task.widened):
        return "repeated"
    return None
