"""The least that Temporal can do for a step, and for a saga. Run it as a worker: ADDRESS."""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "bare"


@activity.defn
async def nothing() -> None:
    pass


async def _one_activity():
    await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(minutes=1))


@workflow.defn
class Steps:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    async def step(self) -> None:
        await _one_activity()


@workflow.defn
class Saga:
    @workflow.run
    async def run(self, steps: int) -> None:
        for _ in range(steps):
            await _one_activity()


async def _serve(address):
    await Worker(
        await Client.connect(address),
        task_queue=QUEUE,
        workflows=[Steps, Saga],
        activities=[nothing],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ).run()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1]))
