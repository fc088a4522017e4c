"""An agent's tool calls as steps. Their ends may come late, or never."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from backout.compensations.files.names import is_inside
from backout.compensations.files.paths import resolve
from backout.compensations.files.rewrites import Rewrite, asked_of, patched
from backout.compensations.manual.review import gate_for
from backout.engine.hooks.conversations import Conversation, Conversations, digest
from backout.engine.hooks.event import Caller, Event, ToolCall
from backout.engine.runtime import Runtime
from backout.engine.steps.runner import StepRunner
from backout.engine.steps.unended import letters
from backout.local.tool_input import DISCARDS_DATA, commands
from backout.model.entries import StepResult, Turn
from backout.model.errors import StepNotRun
from backout.model.order import Ending, Order
from backout.model.text import one_line, shorten, summarize, whole_command
from backout.store.tickets import Ticket

_UNREPORTED = "its end was never reported: it was refused, interrupted or left running"


class NeverBegan(Exception):
    """Only the end of a call arrived."""


@dataclass
class _Edit:
    """The step of a file tool that was announced in a group."""

    group: str
    awaited: list[str]
    """The calls that must end before it does: its own, and later ones on the same files."""


class ToolSteps:
    def __init__(self, runtime: Runtime, steps: StepRunner, conversations: Conversations) -> None:
        self.store, self.steps, self.conversations = runtime.store, steps, conversations
        self._actors: dict[str, str] = {}
        self._edits: dict[str, _Edit] = {}
        self._command_groups: dict[tuple[str, str], str] = {}
        """The latest group that had a shell command, by conversation and subagent."""
        self._outlived_turn: set[str] = set()
        self._stopped: set[str] = set()

    async def begin(
        self, conversation: Conversation, event: Event, call: ToolCall, caller: Caller
    ) -> str | None:
        """Returns the verdict if a limit or a person said no. Any other failure raises."""
        host = await self._make_way(conversation, event, call)
        name = self._ticket(conversation, call)
        ticket = name + ("" if call.id else f".{caller.request}")
        is_known = call.command or call.verb
        loss = None if is_known else await asyncio.to_thread(_loss, call, conversation.workspace)
        reached = None
        if not (is_known or call.remote) and loss in (None, DISCARDS_DATA):
            find = self.steps.admission.databases.of_call
            reached = await asyncio.to_thread(find, _given(call), call.cwd, conversation.workspace)
        order = Order(
            task=conversation.task,
            summary=_summary(call, conversation.workspace, caller.env),
            command=call.command,
            shown=whole_command(call.command, caller.env),
            cwd=call.cwd,
            paths=_captured(call),
            irreversible=loss,
            manual=None if loss else _why_manual(call, conversation.workspace),
            turn=_turn(conversation, event),
            detached=call.background,
            loose=True,
            grant=digest(conversation.task, call.tool, call.cwd, call.command or call.input),
            processes=caller.processes,
            edits=bool(call.verb),
            databases=reached,
        )
        try:
            await self.steps.begin(ticket, order, caller.notice, caller.env)
        except StepNotRun as error:
            known = self.store.tickets.find(ticket)
            if known and known.result and known.result.state == "denied":
                return str(error)
            raise
        if host:
            # No hook fires between the two edits, so the first step takes both changes.
            self._edits[host].awaited.append(name)
            await self.steps.end(ticket, Ending())
            return None
        if known := self.store.tickets.find(ticket):
            self.steps.capture.prompts.watch(known, conversation.name, conversation.workspace)
        if call.group and call.paths:
            self._edits[ticket] = _Edit(call.group, [name])
        elif call.group:
            self._command_groups[conversation.name, event.actor] = call.group
        if event.actor:
            self._actors[ticket] = event.actor
        return None

    async def end(
        self, conversation: Conversation, event: Event, call: ToolCall, env: Mapping[str, str]
    ) -> StepResult | None:
        """None while it goes on in the background. Raises `NeverBegan`."""
        ticket, outcome = self._begun(conversation, call), event.outcome
        self.steps.capture.database_records.offer(ticket, env)
        if call.verb and ticket.result is None:
            asked, failed = _rewrites(conversation, call), bool(outcome.error)
            self.steps.capture.prompts.edited(ticket.id, asked, outcome.found, failed=failed)
        if (edit := self._edits.get(ticket.id)) and len(edit.awaited) > 1:
            edit.awaited.remove(self._ticket(conversation, call))
            return None
        if edit and edit.group == self._command_groups.get((conversation.name, event.actor)):
            # With no lock it counts as overlapped, so a change that may be the command's says so.
            self.steps.capture.locks.release(ticket.id)
        if ticket.result is None and call.command and outcome.background:
            self._detach(ticket)
            return None
        ending = Ending(exit_code=outcome.exit_code, error=outcome.error, began=outcome.began)
        return await self._end(ticket, ending)

    def shell_starts(self, conversation: Conversation, text: str | None) -> None:
        """`text` is what the shell was given to run, in which the agent has wrapped a command."""
        prompts = self.steps.capture.prompts
        ticket = prompts.waiting(conversation.name)
        if ticket and (text is None or letters(ticket.order.command or "") in letters(text)):
            prompts.starts(ticket, conversation.name, conversation.workspace)

    async def list_missed(
        self, conversation: Conversation, event: Event, call: ToolCall, env: Mapping[str, str]
    ) -> None:
        """For a call of which only the end arrived."""
        ticket = f"{self._ticket(conversation, call)}.missed{'' if call.id else time.time()}"
        if self.store.tickets.find(ticket) is None:
            order = Order(
                task=conversation.task,
                summary=_summary(call, conversation.workspace, env),
                paths=[],
                manual="its start never reached Backout, so what it changed was not captured",
                turn=_turn(conversation, event),
                loose=True,
            )
            await self.steps.begin(ticket, order, lambda _text: None)
        await self.steps.end(ticket, Ending(exit_code=event.outcome.exit_code))

    async def end_background(
        self, conversation: Conversation, call: str, exit_code: int | None
    ) -> StepResult | None:
        ticket = self.store.tickets.find(conversation.ticket(call))
        if not (ticket and ticket.claimed):
            return None
        if ticket.id in self._outlived_turn:
            why = "it went on in the background after its turn, beside any edits by hand"
            return await self._end(ticket, Ending(exit_code=exit_code, error=why, in_doubt=True))
        return await self._end(ticket, Ending(exit_code=exit_code))

    async def close_unended(self, conversation: Conversation, event: Event) -> list[StepResult]:
        """Close the steps whose end, after this event, will never come."""
        reported = conversation.traits.reports_background_end
        batch = {conversation.ticket(call) for call in event.ended}
        # Esc fires no stop, so a subagent that runs on after one is in the background.
        stopped = reported and conversation.name in self._stopped
        if event.kind == "stop" and not event.actor:
            self._stopped.add(conversation.name)
        elif event.kind == "prompt":
            self._stopped.discard(conversation.name)

        def is_over(ticket: Ticket) -> bool:
            if event.kind == "batch":
                return ticket.id in batch and not ticket.order.detached
            if event.kind in ("stop", "prompt") and ticket.order.detached and reported:
                if not event.actor:
                    self._outlived_turn.add(ticket.id)
                return False
            if event.kind == "prompt" and stopped and ticket.id in self._actors:
                return False
            return event.kind != "stop" or self._actors.get(ticket.id, "") == event.actor

        return await self.abandon(conversation, is_over)

    async def abandon(
        self, conversation: Conversation, which: Callable[[Ticket], bool] = lambda _: True
    ) -> list[StepResult]:
        """What they changed starts unticked, since a person may have edited meanwhile."""
        chosen = filter(which, self.conversations.running(conversation))
        ending = Ending(in_doubt=True, error=_UNREPORTED)
        return list(await asyncio.gather(*(self._end(ticket, ending) for ticket in chosen)))

    async def _make_way(self, conversation: Conversation, event: Event, call: ToolCall) -> str:
        """A new call shows that some earlier ones are over, or have gone to the background.

        Returns the ticket of an edit in its group that already covers its files, if there is one.
        """
        paths, agent = {resolve(path) for path in call.paths or ()}, conversation.traits
        for ticket in self.conversations.running(conversation):
            order = ticket.order
            same = call.id and ticket.id == conversation.ticket(call.id)
            if same or self._actors.get(ticket.id, "") != event.actor:
                continue
            if (edit := self._edits.get(ticket.id)) and edit.group == call.group:
                if paths and paths <= set(order.paths or ()):
                    self.steps.capture.locks.release(ticket.id)
                    return ticket.id
            elif call.parent and order.command and ticket.id == conversation.ticket(call.parent):
                await self._end(ticket, Ending())
            elif order.paths and (agent.edit_is_over_at == "any call" or paths & set(order.paths)):
                await self._end(ticket, Ending(in_doubt=True, error=_UNREPORTED))
            elif agent.yield_seconds and time.time() - (ticket.claimed or 0) > agent.yield_seconds:
                self._detach(ticket)
        return ""

    def _begun(self, conversation: Conversation, call: ToolCall) -> Ticket:
        name = self._ticket(conversation, call)
        if call.id:
            ticket = self.store.tickets.find(name)
        else:
            alike = [t for t in self.conversations.running(conversation) if self._awaits(t, name)]
            ticket = alike[-1] if alike else None
        if not (ticket and ticket.claimed):
            raise NeverBegan
        return ticket

    def _awaits(self, ticket: Ticket, name: str) -> bool:
        edit = self._edits.get(ticket.id)
        return name in edit.awaited if edit else ticket.id.startswith(name)

    def _detach(self, ticket: Ticket) -> None:
        if not ticket.order.detached:
            self.store.tickets.amend(ticket.id, ticket.order.model_copy(update={"detached": True}))

    async def _end(self, ticket: Ticket, ending: Ending) -> StepResult:
        self._actors.pop(ticket.id, None)
        self._edits.pop(ticket.id, None)
        self._outlived_turn.discard(ticket.id)
        ending = ending.model_copy(update={"detached": ticket.order.detached})
        return await self.steps.end(ticket.id, ending)

    def _ticket(self, conversation: Conversation, call: ToolCall) -> str:
        """With no id, a call is known by what it does, and each run of it adds its own suffix."""
        does = digest(call.tool, call.command, call.paths)
        return conversation.ticket(call.id or self.store.texts.fingerprint(does))


def _captured(call: ToolCall) -> list[str] | None:
    if call.remote:
        return []
    # A file tool that names a folder is about to fail, and all that is under it must not be copied.
    return None if any(map(os.path.isdir, call.paths or ())) else call.paths


def _given(call: ToolCall) -> dict[str, Any]:
    return call.input if isinstance(call.input, dict) else {}


def _rewrites(conversation: Conversation, call: ToolCall) -> list[Rewrite]:
    given, agent = _given(call), conversation.traits
    if call.verb == "patch":
        return patched(str(given.get(agent.file_tools[call.tool][1])))
    return asked_of(given, agent.edit_fields)


def _loss(call: ToolCall, workspace: str) -> str | None:
    """What a tool that is neither a shell nor an editor would destroy, with no copy kept."""
    gates = (gate_for(text, call.cwd, workspace) for text in commands(_given(call))[:20])
    return call.loss or next(filter(None, gates), None)


def _turn(conversation: Conversation, event: Event) -> Turn | None:
    is_subagents = event.actor and conversation.traits.subagents_have_turns
    if event.turn in ("", conversation.prompt_id) or is_subagents:
        return conversation.turn
    return Turn(id=shorten(event.turn, 100))


def _summary(call: ToolCall, workspace: str, env: Mapping[str, str]) -> str:
    if call.command:
        return summarize(call.command, env)
    paths = (resolve(path, follow=False) for path in call.paths or ())
    names = (os.path.relpath(p, workspace) if is_inside(p, workspace) else p for p in paths)
    return shorten(one_line(f"{call.verb or call.tool} {', '.join(names)}".strip()), 200)


def _why_manual(call: ToolCall, workspace: str) -> str | None:
    if call.remote:
        return "it ran on another machine, where nothing is captured"
    if not (call.command or call.verb):
        return "Backout does not know this tool, and captured only the workspace's files"
    if call.command and not is_inside(os.path.realpath(call.cwd), workspace):
        return f"it ran in {one_line(call.cwd)}, and only the task's workspace is captured whole"
    return None
