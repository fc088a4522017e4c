"""What callers on this machine may ask of the worker. None of it approves anything."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from backout.compensations.files.names import is_inside
from backout.compensations.recorder import Outcome
from backout.connection.history import read_run
from backout.connection.naming import task_named
from backout.connection.session import published_endpoint
from backout.engine.engine import Engine
from backout.engine.hooks.event import Caller, Event, Reply
from backout.engine.steps.call_request import CallRequest
from backout.engine.steps.keep_requests import KeepRequest
from backout.local.hook_state import is_off
from backout.model.entries import StepResult, Turn
from backout.model.errors import BadInput, StepNotRun
from backout.model.order import Ending, Order, TaskRecord
from backout.model.spec import StepSpec, TaskSpec
from backout.model.text import command_line, one_line, summarize, whole_command
from backout.snapshots import Snapshot, Snapshots
from backout.worker.broker import Operation, Request

_SHELLS = ("sh", "bash", "dash", "zsh")
_PROGRESS_SECONDS = 1.0


async def status(engine: Engine, _: Request) -> Any:
    return published_endpoint(engine.runtime.home) or engine.runtime.endpoint


async def start_task(engine: Engine, request: Request) -> None:
    spec, submitted = TaskSpec.model_validate(request["spec"]), request["submitted"]
    start = engine.tasks.start(
        request["task"],
        spec,
        request["env"],
        request["seed"],
        submitted=submitted,
        aside=bool(request.get("aside")),
    )
    await engine.runtime.to_the_end(start)


async def set_task_environment(engine: Engine, request: Request) -> None:
    """So that the evidence runs as the person who finishes the task would run it."""
    runtime = engine.runtime
    task = runtime.store.tasks.find(request["task"])
    if task and task.policy.evidence:
        ref = await asyncio.to_thread(runtime.environments.keep, request["env"])
        await asyncio.to_thread(runtime.store.tasks.update, task.id, env=ref)


async def recover_task(engine: Engine, request: Request) -> None:
    await engine.runtime.to_the_end(engine.recover(request["task"]))


async def task_entries(engine: Engine, request: Request) -> str | None:
    run = await read_run(engine.runtime.link, request["task"])
    return run.model_dump_json() if run else None


async def begin_step(engine: Engine, request: Request) -> dict[str, Any]:
    async def choose() -> str:
        return (await _task_of(engine, request)).id

    return await engine.tasks.in_open_task(choose, partial(_begin_step, engine, request))


async def _begin_step(engine: Engine, request: Request, task_id: str) -> dict[str, Any]:
    task = engine.runtime.store.tasks.get(task_id)
    env, argv = request.get("env"), request.get("argv")
    await engine.calls.offer(task.id, env or {})
    cwd = request.get("cwd")
    if cwd and not is_inside(os.path.realpath(cwd), task.workspace):
        unseen = f"it ran in {one_line(cwd)}, and only the task's workspace is captured whole"
    else:
        unseen = None
    command = argv and _command_text(argv)
    order = Order(
        task=task.id,
        summary=summarize(command or request["summary"], env),
        command=command,
        shown=whole_command(command, env),
        cwd=cwd,
        irreversible=request.get("irreversible") and summarize(request["irreversible"], env),
        gate=request.get("gate"),
        manual=unseen,
        turn=_turn(request),
        processes=request.processes(),
    )
    # Only `backout run` says whether it has a terminal. A program takes a notice for a gate.
    terminal, capture = request.get("terminal"), engine.capture
    with (
        _reporting(partial(capture.progress, task.workspace), request)
        if terminal
        else nullcontext()
    ):
        step = await engine.steps.begin(request["ticket"], order, request.notice, env)
    if terminal is not None and (advice := capture.scan_reasons.untold(task.workspace)):
        request.notice(advice)
    return {"task": task.id, "step": step}


@contextmanager
def _reporting(progress: Callable[[], str], request: Request) -> Iterator[None]:
    async def tell() -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            if text := progress():
                request.notice(text)
            await asyncio.sleep(_PROGRESS_SECONDS)

    telling = asyncio.create_task(tell())
    try:
        yield
    finally:
        telling.cancel()


async def end_step(engine: Engine, request: Request) -> StepResult:
    known = engine.runtime.store.tickets.find(request["ticket"])
    if known and (env := request.get("env")):
        await engine.calls.offer(known.order.task, env)
        engine.capture.database_records.offer(known, env)
    ending = Ending(exit_code=request.get("exit_code"), error=request.get("error"))
    return await engine.steps.end(request["ticket"], ending)


async def execute_step(engine: Engine, request: Request) -> dict[str, Any]:
    task, env = await _task_of(engine, request), request["env"]
    await engine.calls.offer(task.id, env)
    step = StepSpec.model_validate(request["action"])
    ref = None if step.path else await asyncio.to_thread(engine.runtime.environments.keep, env)
    order = Order.executing(task.id, step, ref, env).model_copy(
        update={"turn": _turn(request), "processes": request.processes()}
    )
    result, active = await engine.steps.execute(request["ticket"], order, request.notice)
    return result.model_dump(mode="json") | (active.ending.output if active.ending else {})


async def begin_call(engine: Engine, request: Request) -> dict[str, Any] | None:
    call = CallRequest.model_validate(request.fields)
    if is_off(str(engine.runtime.home), call.env):
        return None
    intent = (await engine.calls.begin(call, request.processes(), request.notice)).intent
    return intent.model_dump(exclude={"saved"}) if intent else None


async def end_call(engine: Engine, request: Request) -> None:
    outcome = Outcome(
        exit_code=request["exit_code"],
        stdout=request.get("stdout", ""),
        data=request.get("data", {}),
    )
    ended = engine.calls.end(request["id"], outcome, request.get("env"))
    await engine.runtime.to_the_end(ended)


async def keep_files(engine: Engine, request: Request) -> None:
    wanted = KeepRequest.model_validate(request.fields)
    await engine.keep_requests.answer(wanted, request.processes(), request.notice)


async def handle_event(engine: Engine, request: Request) -> Reply:
    event = Event.model_validate(request["event"])
    caller = Caller(request["id"], request["env"], request.processes(), request.notice)
    work = engine.hooks.handle(event, caller)
    # A hook that leaves withdraws a call that has not begun. Any other event still happened.
    return await (work if event.kind == "before" else engine.runtime.to_the_end(work))


async def note_start(engine: Engine, request: Request) -> None:
    if conversation := engine.hooks.conversations.find(request["conversation"]):
        await asyncio.to_thread(engine.hooks.tools.shell_starts, conversation, request.get("text"))


async def note_pause(engine: Engine, _: Request) -> None:
    await engine.runtime.to_the_end(engine.hooks.note_pause())


async def hand_over_environment(engine: Engine, request: Request) -> None:
    engine.rollbacks.hand_over(request["rollback"], request["env"])


async def rollback_doing(engine: Engine, request: Request) -> str:
    return engine.rollbacks.doing(request["rollback"])


async def create_snapshot(engine: Engine, request: Request) -> Snapshot:
    return await asyncio.to_thread(
        _snapshots(engine).create,
        *(request["name"], request["folder"], request["by"], engine.runtime.make_room),
        replace=request["replace"],
    )


async def record_differences(engine: Engine, request: Request) -> None:
    """A step that touches nothing. Undoing its changes restores the snapshot."""
    store, snapshots, ticket = engine.runtime.store, _snapshots(engine), request["ticket"]
    snapshot, task = snapshots.get(request["name"]), store.tasks.get(request["task"])
    if task.workspace != snapshot.folder:
        raise BadInput(f"The folder of snapshot {snapshot.name} has become a link. Put it back.")
    found = await asyncio.to_thread(snapshots.findings, snapshot, engine.runtime.make_room)
    summary = f"differences from snapshot {snapshot.name}"
    order = Order(task=task.id, summary=summary, paths=[], processes=request.processes())
    step = await engine.steps.begin(ticket, order, request.notice)
    # A request is repeated if the worker restarts under it.
    if not store.changes.count(task.id, step):
        await asyncio.to_thread(store.changes.add, task.id, step, found)
    await engine.steps.end(ticket, Ending())


OPERATIONS: dict[str, Operation] = {
    "status": status,
    "hook": handle_event,
    "hook.start": note_start,
    "hook.pause": note_pause,
    "task.start": start_task,
    "task.env": set_task_environment,
    "task.recover": recover_task,
    "task.entries": task_entries,
    "step.begin": begin_step,
    "step.end": end_step,
    "step.execute": execute_step,
    "call.begin": begin_call,
    "call.end": end_call,
    "files.keep": keep_files,
    "rollback.env": hand_over_environment,
    "rollback.doing": rollback_doing,
    "snapshot.create": create_snapshot,
    "snapshot.differences": record_differences,
}


async def _task_of(engine: Engine, request: Request) -> TaskRecord:
    """A repeated request stays with the task that it first went to."""
    store = engine.runtime.store
    known = store.tickets.find(request["ticket"])
    named = request.get("task") or (known and known.order.task)
    if not named:
        return await engine.tasks.default(request["cwd"], request.get("env", {}))
    if request.get("typed"):
        named = known.order.task if known else await task_named(engine.runtime.link, named)
    if task := store.tasks.find(one_line(named)):
        return task
    raise StepNotRun(f'This home has no task {one_line(named)}. See "backout tasks".')


def _snapshots(engine: Engine) -> Snapshots:
    return Snapshots(engine.runtime.store.blobs, engine.runtime.settings().files)


def _turn(request: Request) -> Turn | None:
    turn = request.get("turn")
    return turn and Turn(id=turn["id"], prompt=summarize(turn["prompt"], limit=120))


def _command_text(argv: list[str]) -> str:
    """`bash -c SCRIPT` reads better as its script."""
    is_script = len(argv) == 3 and argv[1].startswith("-") and argv[1].endswith("c")
    return argv[2] if is_script and os.path.basename(argv[0]) in _SHELLS else command_line(argv)
