"""The MCP server: recorded tools, the ledger and proposing a rollback. Nothing here approves."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import wraps
from importlib.metadata import version
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from backout.agents.mcp.views import LISTED_STEPS, Ended, LedgerView, Pending, Proposal, StepView
from backout.client.api import Client, connect
from backout.client.task import Result, Task
from backout.engine.hooks.guard import answers_for_a_person
from backout.local.wire import WorkerError, new_id, say
from backout.model.approvals import signing_options
from backout.model.errors import BackoutError, BadInput, Refused
from backout.model.text import one_line

_INSTRUCTIONS = (
    "Change files and run commands with these tools, so that a person can undo each step on its "
    "own. Paths are relative to the workspace, {workspace}. Only a person can approve a step that "
    "waits or confirm a rollback: pass on the command that the tool gives you."
)
_PATIENCE_SECONDS = 45
"""Clients commonly give up on a call after a minute."""
_LOOK_SECONDS = 1


async def serve(workspace: str, task: str | None) -> None:
    # With this set the client approves nothing, withholds digests and hands over no credentials.
    os.environ["BACKOUT_STEP"] = "none"
    server = MCPServer(
        "backout",
        instructions=_INSTRUCTIONS.format(workspace=one_line(workspace)),
        version=version("backout"),
        log_level="WARNING",
    )
    async with AsyncExitStack() as stack:
        tools = Tools(stack, workspace, task)
        reads = ToolAnnotations(read_only_hint=True)
        for tool in (tools.write, tools.edit, tools.remove, tools.shell):
            server.add_tool(_explaining(tool))
        server.add_tool(_explaining(tools.wait), annotations=reads)
        server.add_tool(_explaining(tools.ledger), annotations=reads)
        harmless = ToolAnnotations(destructive_hint=False)
        server.add_tool(_explaining(tools.propose_rollback), annotations=harmless)
        await server.run_stdio_async()


def _explaining(tool: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """The SDK shows the agent the message of a `ToolError` only."""

    @wraps(tool)
    async def call(**arguments: Any) -> Any:
        try:
            return await tool(**arguments)
        except (BackoutError, WorkerError) as error:
            raise ToolError(str(error)) from None

    return call


@dataclass
class _Call:
    task: Task
    work: asyncio.Task[Result]
    told_of: str | None = None
    """The gate that the agent knows about."""


class Tools:
    """Each tool's docstring is its description for the agent."""

    def __init__(self, stack: AsyncExitStack, workspace: str, named: str | None) -> None:
        self._stack, self._workspace, self._named = stack, workspace, named
        self._client: Client | None = None
        self._own: Task | None = None
        self._calls: dict[str, _Call] = {}
        self._opening = asyncio.Lock()

    async def write(self, path: str, content: str) -> Ended | Pending:
        """Create or replace a text file, as a step that can be undone."""
        return await self._execute({"write": {"path": path, "content": content}})

    async def edit(self, path: str, old: str, new: str, all: bool = False) -> Ended | Pending:
        """Replace text in a file, as a step. `old` must occur exactly once, unless `all` is set."""
        return await self._execute({"edit": {"path": path, "old": old, "new": new, "all": all}})

    async def remove(self, path: str) -> Ended | Pending:
        """Remove a file, or a folder with its contents, as a step that can be undone."""
        return await self._execute({"remove": {"path": path}})

    async def shell(self, command: str, irreversible: str | None = None) -> Ended | Pending:
        """Run a bash command in the workspace, as a step. Its changes to files and infrastructure
        are recorded. If it cannot be undone (it sends mail, say), give the reason in
        `irreversible`, and it waits for a person."""
        if answers_for_a_person(command):
            raise Refused("That command answers for a person. Ask them to run it themselves.")
        return await self._execute({"shell": command, "irreversible": irreversible or None})

    async def wait(self, call: str) -> Ended | Pending:
        """Go on waiting for a step that was reported as waiting or running. It runs nothing."""
        found = self._calls.get(call)
        if found is None:
            raise BadInput(f"No call {one_line(call[:80])} is under way. Read the ledger.")
        deadline, task = time.monotonic() + _PATIENCE_SECONDS, found.task
        try:
            while not (await asyncio.wait([found.work], timeout=_LOOK_SECONDS))[0]:
                gate = await task._gate(call)
                if time.monotonic() < deadline and (gate is None or gate.key == found.told_of):
                    continue
                again = "Call wait for its result. Do not repeat the step."
                if gate is None:
                    return Pending(task=task.id, state="running", call=call, next=again)
                found.told_of, owner = gate.key, (await task.ledger()).header.owner
                by = signing_options(owner, gate.approvers)
                ask = (
                    f"Step {gate.step} waits for approval: {gate.reason}\n"
                    "Ask a person to run this in their own terminal: "
                    f"backout approve {gate.step} --task {task.id}{by}\n{again}"
                )
                return Pending(task=task.id, state="waiting", call=call, next=ask)
        except asyncio.CancelledError:
            if found.told_of is None:
                found.work.cancel()  # It must not start after the person pressed Esc.
                self._calls.pop(call, None)
            raise
        self._calls.pop(call, None)
        return Ended.of(task.id, found.work.result())

    async def ledger(self, before: int | None = None) -> LedgerView:
        """List the latest steps and what each changed. `before` pages back from a step number."""
        if (task := await self._current()) is None:
            return LedgerView()
        ledger = await task.ledger()
        steps = [step for step in ledger.steps if before is None or step.step < before]
        listed = [StepView.of(step) for step in steps[-LISTED_STEPS:]]
        earlier = len(steps) - len(listed)
        return LedgerView(task=ledger.task, state=ledger.state, steps=listed, earlier=earlier)

    async def propose_rollback(
        self, items: list[str] | None = None, filter: str | None = None
    ) -> Proposal:
        """Propose to undo changes. Nothing is undone until a person confirms. `items` are steps
        ("3"), ranges ("3-7") or changes ("3.2"). `filter` is "all", "files", "infra", or text to
        find. With neither, the person chooses."""
        task = await self._current()
        rollback = task and await task.rollback(filter, items=items or ())
        return Proposal.of(await rollback.state()) if rollback else Proposal()

    async def _execute(self, step: dict[str, Any]) -> Ended | Pending:
        task, ticket = await self._open_task(), new_id()
        self._calls[ticket] = _Call(task, asyncio.create_task(task.execute(step, ticket=ticket)))
        return await self.wait(ticket)

    async def _current(self) -> Task | None:
        return (await self._connected()).task(self._named) if self._named else self._own

    async def _open_task(self) -> Task:
        """A finished task is followed by a new one. An aborted one keeps the agent stopped."""
        client = await self._connected()
        if self._named:
            return client.task(self._named)
        async with self._opening:
            if self._own is None or await self._own._makes_way():
                self._own = await client.start(self._workspace, "MCP client")
            return self._own

    async def _connected(self) -> Client:
        """Not before the handshake, since starting a home's services takes seconds."""
        async with self._opening:
            if self._client is None:
                self._client = await self._stack.enter_async_context(connect(notice=say))
            return self._client
