"""`backout finish`."""

import os

import click

from backout.cli.common import acknowledge, tell, with_task
from backout.client.task import Task
from backout.model.errors import Refused


@click.command()
@with_task
async def command(task: Task, as_json: bool) -> int:
    """Close a task once its open steps end, and run its evidence.

    A finished task can still be rolled back. It exits 1 if the evidence did not pass.
    """
    if os.environ.get("BACKOUT_STEP") and os.environ.get("BACKOUT_TASK") == task.id:
        raise Refused("A step cannot finish its own task, which waits for it. Run this afterwards.")
    if running := [str(start.step) for start in (await task.ledger()).unended]:
        tell(f"Waiting for step {', '.join(running)} to end.")
    await task.finish()
    ledger = await task.ledger()
    evidence = next((note for note in ledger.notes if note.kind == "evidence"), None)
    sentence = (
        f"Task {task.id} is {'finished' if ledger.state == 'finished' else 'aborted and closed'}."
    )
    sentence += f"\nEvidence: {evidence.text}" if evidence else ""
    shown = evidence and evidence.model_dump(mode="json")
    acknowledge(as_json, sentence, task=task.id, state=ledger.state, evidence=shown)
    return 1 if evidence and not evidence.passed else 0
