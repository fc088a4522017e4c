"""What each event of a hook does."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

from backout.connection import messages
from backout.engine.hooks import briefing, gaps
from backout.engine.hooks.conversations import Conversation, Conversations
from backout.engine.hooks.event import Caller, Event, Reply, ToolCall
from backout.engine.hooks.guard import answers_for_a_person
from backout.engine.hooks.tool_steps import NeverBegan, ToolSteps
from backout.engine.runtime import Runtime
from backout.engine.steps.admission import hold_reason
from backout.engine.steps.runner import StepRunner
from backout.local.hook_command import NOT_YOURS
from backout.local.hook_state import state_path
from backout.model.entries import StepResult, Turn
from backout.model.text import shorten, summarize

_NOTIFICATION = re.compile(
    r"<tool-use-id>([^<]{1,200})</tool-use-id>(?:(?!<tool-use-id>).){0,5000}?"
    r"<status>\w+</status>(?:\s*<summary>[^\n]{0,5000}?exit code (\d{1,3})\)?</summary>)?",
    re.S,
)


class Hooks:
    def __init__(self, runtime: Runtime, steps: StepRunner, conversations: Conversations) -> None:
        self.runtime, self.store, self.capture = runtime, runtime.store, steps.capture
        self.conversations = conversations
        self.tools = ToolSteps(runtime, steps, conversations)
        self._noting = asyncio.Lock()
        self._idle = Path(state_path(str(runtime.home), "idle"))
        self._handling = 0

    async def handle(self, event: Event, caller: Caller) -> Reply:
        """Only an event begins a step here, so the mark is gone before any step is open."""
        self._handling += 1
        try:
            self._idle.unlink(missing_ok=True)
            return await self._handle(event, caller)
        finally:
            self._handling -= 1
            if not (self._handling or event.kind == "before"):
                self._mark_if_idle()

    def _mark_if_idle(self) -> None:
        if not self.conversations.any_awaits_its_end():
            with suppress(OSError):
                self._idle.touch(0o600)

    async def _handle(self, event: Event, caller: Caller) -> Reply:
        conversation = self.conversations.find(event.conversation) or Conversation(
            name=event.conversation, agent=event.agent, workspace=event.workspace
        )
        if event.call and event.kind == "before":
            return await self._before(conversation, event, event.call, caller)
        if event.call:
            return await self._after(conversation, event, event.call, caller)
        if event.kind == "prompt":
            return await self._prompt(conversation, event, caller)
        closed = [] if event.continues else await self.tools.close_unended(conversation, event)
        if event.kind == "start":
            self.runtime.spawn(asyncio.to_thread(self.capture.warm, conversation.workspace))
        if event.kind in ("start", "end"):
            self.conversations.update(conversation, ended=event.kind == "end")
        return Reply(warn=_violations(closed))

    async def note_pause(self) -> None:
        """A conversation that this does not reach gets its notes before its next step."""
        for conversation in self.conversations.active():
            await self.tools.abandon(conversation)
            await self._note_gaps(conversation)

    async def _before(
        self, conversation: Conversation, event: Event, call: ToolCall, caller: Caller
    ) -> Reply:
        if call.command and await asyncio.to_thread(answers_for_a_person, call.command):
            return Reply(deny=NOT_YOURS)
        return await self._in_open_task(
            conversation, caller, lambda ready: self._begin(ready, event, call, caller)
        )

    async def _begin(
        self, conversation: Conversation, event: Event, call: ToolCall, caller: Caller
    ) -> Reply:
        if held := self.conversations.lost_hold(conversation):
            return Reply(
                deny=f"Backout: task {held.id} is held. Tell the user that {hold_reason(held)}."
            )
        task = self.store.tasks.get(conversation.task)
        if task.closed and task.held_by:
            return Reply(
                deny=f"Backout: task {task.id} was finished while a step had broken its limits. "
                "Tell the user: they roll that step back, or start a new conversation."
            )
        if task.aborted:
            return Reply(
                deny=f"Backout: a person aborted task {conversation.task}, so nothing more "
                "may change in this conversation. Stop, and tell the user."
            )
        if verdict := await self.tools.begin(conversation, event, call, caller):
            return Reply(deny=f"Backout: {verdict} Do not work around this; tell the user.")
        return Reply()

    async def _after(
        self, conversation: Conversation, event: Event, call: ToolCall, caller: Caller
    ) -> Reply:
        try:
            result = await self.tools.end(conversation, event, call, caller.env)
            ran = result and result.count and not call.verb
            loss = (
                briefing.destroyed(self.store, conversation.task, result.step)
                if result and ran
                else ""
            )
            if tell := "\n".join(filter(None, [loss, _violations([result])])):
                return Reply(tell=tell)  # Some agents show no warning beside it.
            untold = self.capture.scan_reasons.untold
            return Reply(warn=(advice := untold(conversation.workspace)) and f"Backout: {advice}")
        except NeverBegan:

            async def list_missed(ready: Conversation) -> Reply:
                await self.tools.list_missed(ready, event, call, caller.env)
                return Reply(warn=f"Backout missed the start of {call.tool}, so it has no undo.")

            return await self._in_open_task(conversation, caller, list_missed)

    async def _prompt(self, conversation: Conversation, event: Event, caller: Caller) -> Reply:
        prompt, prompt_id = event.prompt.strip(), event.turn or caller.request
        if prompt.startswith("<task-notification>"):
            self.conversations.update(conversation, prompt_id=prompt_id)
            ended = [
                await self.tools.end_background(conversation, call, int(code) if code else None)
                for call, code in _NOTIFICATION.findall(prompt[:100_000])
            ]
            return Reply(tell=_violations(ended))
        closed = await self.tools.close_unended(conversation, event)
        if event.is_command:
            return Reply(task=conversation.task if conversation.tasks else "")
        news, told = await asyncio.to_thread(
            briefing.undone_since, self.store, conversation.task, conversation.told_through
        )
        turn = Turn(id=shorten(prompt_id, 100), prompt=summarize(prompt, caller.env, limit=120))
        self.conversations.update(
            conversation, turn=turn, prompt_id=prompt_id, told_through=told, ended=False
        )
        return Reply(tell="\n".join(filter(None, [news, _violations(closed)])))

    async def _in_open_task(
        self, known: Conversation, caller: Caller, begin: Callable[[Conversation], Awaitable[Reply]]
    ) -> Reply:
        async def choose() -> str:
            nonlocal known
            known = await self._ready(known, caller)
            return known.task

        return await self.conversations.tasks.in_open_task(choose, lambda _: begin(known))

    async def _ready(self, conversation: Conversation, caller: Caller) -> Conversation:
        """With a task that shows any pause so far, and is the default of `backout rollback`."""
        start = self.runtime.spawn(self.conversations.with_task(conversation, caller.env))
        ready: Conversation = await asyncio.shield(start)
        await self._note_gaps(ready)
        if self.store.tasks.newest_holding(ready.workspace) != ready.task:
            await asyncio.to_thread(self.store.tasks.bring_forward, ready.task)
        return ready

    async def _note_gaps(self, known: Conversation) -> None:
        async with self._noting:
            conversation, home = self.conversations.find(known.name) or known, self.runtime.home
            for at, note in gaps.notes_since(str(home), known.name, conversation.gaps_through):
                await messages.signal(self.runtime.link, known.task, "_note", note, reopen=True)
                self.conversations.update(known, gaps_through=at)


def _violations(results: Iterable[StepResult | None]) -> str:
    return "\n".join(
        f"Backout: step {result.step} broke the task's limits. {result.detail} Tell the user."
        for result in results
        if result and result.violations
    )
