"""What `backout runbook` may ask of the worker. None of it answers a question."""

import asyncio

from backout.engine.engine import Engine
from backout.model.order import Process
from backout.runbooks.runs import RunRequest
from backout.worker.broker import Operation, Request


async def start(engine: Engine, request: Request) -> None:
    asked = RunRequest.model_validate(request["run"])
    await engine.runtime.to_the_end(engine.runbooks.start(asked, request["env"], _caller(request)))


async def attend(engine: Engine, request: Request) -> dict[str, str] | None:
    attendants = engine.runbooks.commands.attendants
    asked = (request["task"], _caller(request), request["env"])
    return await asyncio.to_thread(attendants.attend, *asked)


async def lend(engine: Engine, request: Request) -> bool:
    return await engine.runbooks.commands.attendants.take(request["ticket"], request.processes())


async def hand_over_environment(engine: Engine, request: Request) -> None:
    await asyncio.to_thread(engine.runbooks.hand_over, request["task"], request["env"])
    engine.runtime.announce()


async def close_if_lost(engine: Engine, request: Request) -> None:
    await engine.runtime.to_the_end(engine.runbooks.close_if_lost(request["task"]))


def _caller(request: Request) -> Process | None:
    return next(iter(request.processes()), None)


RUNBOOK_OPERATIONS: dict[str, Operation] = {
    "runbook.start": start,
    "runbook.attend": attend,
    "runbook.lend": lend,
    "runbook.env": hand_over_environment,
    "runbook.lost": close_if_lost,
}
