"""Each form of `/rollback`. They send the same signals as the commands of a terminal."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from backout.agents.typed.offer import HELP, offer
from backout.client.api import Client
from backout.client.approver import approver, user_name
from backout.client.rollback import Rollback
from backout.client.signing import chosen_key
from backout.connection.ssh import KEY_VARIABLE
from backout.local import hook_state
from backout.model.approvals import key_option
from backout.model.base import Payload
from backout.model.errors import BackoutError, BadInput, Refused
from backout.model.rollback import FINAL, RollbackState
from backout.model.text import one_line, quote
from backout.planning.items import NUMBERED
from backout.planning.undoing import Proposal
from backout.reports.plans import plan_lines, report_lines
from backout.reports.proposals import decision_lines, heading, left_lines

_WAYS = {"force": 1, "--force": 1, "keep-theirs": 2, "--keep-theirs": 2}
_LETTERS = "23456789abcdefghjkmnpqrstuvwxyz"
"""Those that cannot be taken for one another."""
_UNDO_SECONDS = 15
"""How long a person looks at a silent prompt before they are shown the progress."""


class Typed(Payload):
    conversation: str
    task: str
    """Empty before the conversation's first step."""
    words: tuple[str, ...]
    seconds: float
    """How long the hook can wait."""
    width: int
    hint: str = ""


class Shown(Payload):
    """A conversation's latest rollback. Its code stands for that one plan, once."""

    rollback: str
    heading: tuple[str, ...] = ()
    plan: str = ""
    code: str = ""


class Commands:
    def __init__(self, client: Client, typed: Typed) -> None:
        self.client, self.typed, self.home = client, typed, str(client._session.home)
        self.deadline = asyncio.get_running_loop().time() + typed.seconds
        self.shown: Shown | None = None
        with suppress(ValidationError):
            stored = hook_state.read_state(self.home, "plans", typed.conversation)
            self.shown = Shown.model_validate_json(stored)

    async def answer(self) -> list[str]:
        words = self.typed.words
        verb = words[0].lower() if words else ""
        if verb in ("help", "--help", "-h"):
            return HELP
        if not self.typed.task:
            return ['Backout has nothing to undo in this conversation. See "backout tasks".']
        task = self.client.task(self.typed.task)
        match [verb, *words[1:]]:
            case ["last" | "undo", *more]:
                return await self._propose(*await task._undo(None, *_selection(more)), "last")
            case ["to", number, *more] if _is_number(number):
                found = await task._undo(int(number), *_selection(more))
                return await self._propose(*found, f"to {number}")
            case ["redo", *more]:
                return await self._propose(*await task._redo(*_selection(more)), "redo")
            case ["confirm", code] | ["confirm", code, "by", _]:
                return await self._confirm(code.lower(), words[3] if words[3:] else None)
            case ["cancel"]:
                rollback = self._latest()
                return await self._follow(rollback, await rollback.cancel())
            case ["status"]:
                rollback = self._latest()
                return self._describe(await rollback.look())
            case ["approve", step] | ["approve", step, "by", _] if _is_number(step):
                return await self._approve(int(step), words[3] if words[3:] else None)
            case ["deny", step, *reason] if _is_number(step):
                await task.deny(int(step), reason=" ".join(reason))
                return [f"Step {step} is denied."]
            case ["to" | "confirm" | "cancel" | "status" | "approve" | "deny", *_]:
                return [f'Backout cannot read that "/rollback {verb}". It takes:', *HELP]
        ledger = await task.ledger()
        is_an_id = any(change.id in words for change in ledger.changes())
        if not (is_an_id or NUMBERED.fullmatch(verb.partition(",")[0]) or verb in _WAYS):
            return offer(ledger, " ".join(words))
        items, force, keeping = _selection(words)
        proposed = await task.rollback(items=items, force=force, keep_theirs=keeping)
        return await self._propose(Proposal(), proposed, "")

    async def _propose(
        self, proposal: Proposal, rollback: Rollback | None, again: str
    ) -> list[str]:
        """Whatever was shown before can no longer be confirmed."""
        if self.shown:
            with suppress(BackoutError):
                if await (earlier := self._latest()).is_waiting():
                    await earlier.cancel()
        if rollback is None and proposal.undecided:
            return [*heading(proposal), *decision_lines(proposal, f"/rollback {again}")]
        if rollback is None:
            nothing = (
                f"Nothing to {'redo' if again == 'redo' else 'undo'} in task {self.typed.task}."
            )
            return [*heading(proposal), nothing, *left_lines(proposal, "/rollback")]
        above = [*heading(proposal), *left_lines(proposal, f"/rollback {again}")]
        self._remember(Shown(rollback=rollback.id, heading=(*above, "") if above else ()))
        try:
            async with asyncio.timeout_at(self.deadline):
                return self._describe(await rollback.state())
        except TimeoutError:
            return self._describe(await rollback.look())

    async def _confirm(self, code: str, by: str | None) -> list[str]:
        shown = self.shown
        if not (shown and shown.code and code == shown.code):
            raise Refused(
                "that is not the code of this conversation's latest plan, or it is used up. "
                'Nothing was undone. "/rollback status" shows where things stand.'
            )
        rollback = self._latest()
        approvers = (await rollback.look()).header.approvers
        by = _signer(by, approvers, f"backout show {quote(rollback.id)}")
        state = await rollback.confirm(shown.plan, by)
        self._remember(shown.model_copy(update={"code": ""}))
        if state.phase == "confirming":
            return [
                f"You confirmed it, and it {state.detail}:",
                f"  backout show {quote(rollback.id)}",
            ]
        return await self._follow(rollback, state)

    async def _approve(self, number: int, by: str | None) -> list[str]:
        task = self.client.task(self.typed.task)
        ledger = await task.ledger()
        step = next((each for each in ledger.steps if each.step == number), None)
        if step is None or not (step.gate or step.violations):
            raise BadInput(f'step {number} is not waiting at a gate. See "/rollback".')
        approvers = step.gate.approvers if step.gate else ledger.header.approvers
        elsewhere = f"backout approve {number} --task {quote(task.id)}{key_option(by, approvers)}"
        await task.approve(number, _signer(by, approvers, elsewhere))
        then = "Tell the agent to try it again." if step.gate else "The agent may go on."
        return [
            f"Step {number} is approved: {one_line(step.summary)}",
            then,
        ]

    async def _follow(self, rollback: Rollback, state: RollbackState) -> list[str]:
        if state.phase == "running":
            soon = asyncio.get_running_loop().time() + _UNDO_SECONDS
            try:
                async with asyncio.timeout_at(min(soon, self.deadline)):
                    state = await rollback.wait()
            except TimeoutError:
                state = await rollback.look()
        return self._describe(state)

    def _describe(self, state: RollbackState) -> list[str]:
        now = [f"Now: {state.doing}"] if state.doing else []
        if state.phase in ("running", "done"):
            lines = [each.plain for each in report_lines(state, self.typed.width)]
            if state.phase == "running":
                return [
                    *lines,
                    *now,
                    'Follow it with "/rollback status", or "/rollback cancel".',
                ]
            if state.counts.get("ok") and state.can_redo and not state.is_redo:
                lines.append('"/rollback redo" brings back the newest undo.')
            if state.counts.get("ok"):
                lines += ["", "The agent is told of this with your next message."]
            return lines
        if state.phase in FINAL:
            why = state.detail.rstrip(".").removeprefix(state.phase)
            why = why if why[:1] in ("", " ") else f": {why}"
            return [f"The rollback was {state.phase}{why}. Nothing was undone."]
        if state.busy or state.phase == "discovering":
            return ['The plan is not ready yet. "/rollback status" shows it when it is.', *now]
        if not state.plan:
            return [each.reason for each in state.rejected[-1:]] or ["Nothing is selected."]
        return self._plan(state, state.plan)

    def _plan(self, state: RollbackState, digest: str) -> list[str]:
        assert self.shown is not None
        code = "".join(secrets.choice(_LETTERS) for _ in range(5))
        # It may have been given another selection elsewhere, which the heading does not describe.
        above = self.shown.heading if self.shown.plan in ("", digest) else ()
        self._remember(Shown(rollback=self.shown.rollback, heading=above, plan=digest, code=code))
        plan = plan_lines(state, self.typed.width, titled=bool(above))
        lines = [*above, *(each.plain for each in plan), ""]
        if state.detail:
            lines.append(f"Confirmed by {' and '.join(state.confirmed_by)}; it {state.detail}.")
        if state.header.approvers and not chosen_key(None):
            lines.append(_needs_a_key(f"backout show {quote(self.shown.rollback)}"))
        then = filter(None, ["Nothing is undone yet.", self.typed.hint, "To go ahead, type:"])
        return [*lines, " ".join(then), f"/rollback confirm {code}"]

    def _latest(self) -> Rollback:
        if self.shown is None:
            raise BadInput('no plan was made in this conversation. Start with "/rollback last".')
        return self.client.rollback(self.shown.rollback)

    def _remember(self, shown: Shown) -> None:
        approver(None)  # Run by an agent's own command, this must neither make nor spend a code.
        self.shown = shown
        text = shown.model_dump_json()
        hook_state.write_state(self.home, "plans", self.typed.conversation, text=text)


def _selection(words: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The items, the forced ones and those that keep theirs, each with its own word before it."""
    lists: tuple[list[str], list[str], list[str]] = [], [], []
    rest = iter(" ".join(words).replace(",", " ").split())
    for word in rest:
        lists[_WAYS.get(word, 0)].append(next(rest, "") if word in _WAYS else word)
    return lists


def _is_number(word: str) -> bool:
    return word.isdecimal() and len(word) < 10


def _signer(by: str | None, approvers: Sequence[str], elsewhere: str) -> str:
    """It never looks for a key: one that lies in ~/.ssh was not offered to this agent."""
    if approvers and not chosen_key(None):
        raise Refused(_needs_a_key(elsewhere))
    return user_name(by or (approvers[0] if len(approvers) == 1 else None))


def _needs_a_key(elsewhere: str) -> str:
    return (
        f"This worker needs a signature. Start the agent with {KEY_VARIABLE} set, "
        f"or use your own terminal:\n  {elsewhere}"
    )
