"""`backout approve`."""

import click

from backout.cli.common import acknowledge, by_option, key_option, with_task
from backout.client.task import Task
from backout.model.approvals import approve_command
from backout.model.errors import BadInput
from backout.model.runbook import PLAN_STEP


@click.command()
@click.argument("step", type=int)
@by_option
@key_option
@with_task
async def command(task: Task, step: int, by: str | None, key: str | None, as_json: bool) -> None:
    """Let a step that waits at a gate run, or accept one that broke the limits."""
    try:
        await task.approve(step, by, key=key)
    except BadInput as error:
        raise BadInput("\n".join([str(error), *await _others_waiting(task, step)])) from None
    said = "\n  ".join([f"Step {step} is approved.", *await _approved(task, step)])
    acknowledge(as_json, said, task=task.id, step=step, approved=True)


async def _approved(task: Task, number: int) -> list[str]:
    """Its command, and the question that got the yes."""
    if number == PLAN_STEP:
        return ["It is the runbook's plan."]
    said = []
    for step in (each for each in (await task.ledger()).steps if each.step == number):
        said.append(step.summary)
        asked = [step.questions.get(each.key) for each in step.answers if each.approved]
        said += (f"Why it waited: {reason}" for reason in asked[-1:] if reason)
    return said


async def _others_waiting(task: Task, number: int) -> list[str]:
    ledger = await task.ledger()
    return [
        f"Step {step.step} waits: {step.summary} ({step.gate.reason})\n  "
        + approve_command(task.id, step.step, ledger.header.owner, step.gate.approvers)
        for step in ledger.steps
        if step.gate and step.step != number
    ]
