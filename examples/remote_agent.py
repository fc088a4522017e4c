"""An agent that has only a Temporal client. Its third step fails, and it asks for a rollback.

backout worker --address ADDRESS --task-queue QUEUE --accept-tasks SCRATCH_FOLDER
python remote_agent.py ADDRESS QUEUE [TASK]
"""

import asyncio
import sys
import uuid
from typing import Any

from temporalio.client import Client, WorkflowHandle, WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode

# A real agent would ask its model for each of these, given the answer to the one before.
STEPS = [
    {"write": {"path": "retry.conf", "content": "retries = many\n"}},
    {"shell": "mkdir -p build && cp retry.conf build/"},
    {"shell": "grep -q '= [0-9]' retry.conf || { echo 'retries is not numeric' >&2; exit 3; }"},
    {"shell": "touch released"},
]


async def send(task: WorkflowHandle, request: dict[str, Any], **options: Any) -> Any:
    """A busy workflow now and then drops an Update before it sees it. Nothing ran then."""
    while True:
        try:
            return await task.execute_update("step", request, **options)
        except WorkflowUpdateFailedError as error:
            if getattr(error.cause, "type", None) != "UnprocessedUpdate":
                raise
        await asyncio.sleep(0.2)


async def take(task: WorkflowHandle, step: dict[str, Any], key: str) -> dict[str, Any]:
    """With the same key it is safe to call again, after a crash or a lost connection."""
    try:
        await send(task, {**step, "key": key})
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # A closed task still answers the query.
            raise
    # The query has the output even if the worker keeps it out of history, and so out of Updates.
    while (answer := await task.query("step", {"key": key}))["state"] in ("waiting", "running"):
        await asyncio.sleep(1)  # At a gate, or not yet done. On a busy task, even a quick step.
    return answer


async def proposed_rollback(task: WorkflowHandle) -> str:
    while (state := await task.query("state"))["busy"]:
        await asyncio.sleep(0.2)
    return f"{task.id}-rollback-{state['rollbacks']}"


async def main(address: str, queue: str, name: str = "") -> int:
    client = await Client.connect(address)
    task = await client.start_workflow(
        "Task",
        {"title": "Tune the retries", "open": True, "on_failure": "rollback"},
        id=name or f"agent-{uuid.uuid4().hex[:8]}",
        task_queue=queue,
    )
    for number, step in enumerate(STEPS, 1):
        answer = await take(task, step, key=f"call-{number}")
        print(f"Step {answer['step']} is {answer['state']}")
        for change in answer["changes"]:
            print(f"  {change['item']} {change['label']}")
        if answer["state"] != "done":
            print(f"  {answer['detail']}: {answer['stderr'].strip()}")
            print(f"Rollback {await proposed_rollback(task)} waits for a person.")
            return 1
    await task.signal("finish")
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
