import json
import uuid
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from backout.temporal import activities
from tests.api.conftest import run_example
from tests.api.workflows import Appending, Starting


class LosesTheFirstAnswer(Interceptor):
    def intercept_activity(self, next):
        return self.Inbound(next)

    class Inbound(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            result = await super().execute_activity(input)
            if activity.info().attempt == 1:
                raise ApplicationError("lost", next_retry_delay=timedelta(milliseconds=10))
            return result


def address(backout):
    return json.loads((backout.home / "server.json").read_text())["address"]


@pytest.fixture
async def worker(client, backout):
    async with Worker(
        await Client.connect(address(backout)),
        task_queue=f"own/{uuid.uuid4()}",
        workflows=[Appending, Starting],
        activities=activities(client),
        interceptors=[LosesTheFirstAnswer()],
    ) as running:
        yield running


@pytest.mark.slow
async def test_a_retry_or_a_reset_starts_no_second_task_and_runs_no_step_twice(
    client, backout, worker
):
    temporal, name = worker.client, worker.task_queue
    handle = await temporal.start_workflow(
        Starting.run, str(backout.workspace), id=name, task_queue=name
    )
    task = await handle.result()
    reset = await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=WorkflowExecution(workflow_id=name, run_id=handle.result_run_id),
            workflow_task_finish_event_id=4,
            request_id=str(uuid.uuid4()),
        )
    )
    assert await temporal.get_workflow_handle(name, run_id=reset.run_id).result() == task
    assert (backout.workspace / "lines").read_text() == "x\n"
    assert len((await client.task(task).ledger()).steps) == 1


async def test_a_new_run_takes_its_own_steps_and_a_failure_is_not_retried(client, backout, worker):
    task, name = await client.start(), worker.task_queue
    ended = await worker.client.execute_workflow(
        Appending.run, args=[task.id, True], id=name, task_queue=name
    )
    assert ended == "StepFailed"
    assert (backout.workspace / "lines").read_text() == "x\nx\n"


async def test_the_example_proposes_a_rollback_that_waits(client, backout):
    shown = run_example(backout, "own_workflow.py", address(backout))
    assert (backout.workspace / "dist/VERSION").read_text() == "1.2.0\n"
    rollback = client.rollback(shown.split()[-1])
    await rollback.confirm((await rollback.state()).plan)
    await rollback.wait()
    assert list(backout.workspace.iterdir()) == []
