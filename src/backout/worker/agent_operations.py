"""What agents' hooks ask of the worker."""

import asyncio

from backout.engine.engine import Engine
from backout.engine.hooks.event import Caller, Event, Reply
from backout.worker.broker import Operation, Request


async def handle_event(engine: Engine, request: Request) -> Reply:
    event = Event.model_validate(request["event"])
    caller = Caller(request["id"], request["env"], request.processes(), request.notice)
    work = engine.hooks.handle(event, caller)
    # A hook that leaves withdraws a call that has not begun. Any other event still happened.
    reply: Reply = await (
        work if event.kind == "before" else asyncio.shield(engine.runtime.spawn(work))
    )
    return reply


async def note_pause(engine: Engine, _: Request) -> None:
    await asyncio.shield(engine.runtime.spawn(engine.hooks.note_pause()))


AGENT_OPERATIONS: dict[str, Operation] = {"hook": handle_event, "hook.pause": note_pause}
