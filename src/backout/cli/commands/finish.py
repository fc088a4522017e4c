"""`backout finish`."""

import os

import click

from backout.cli.common import (
    acknowledge,
    json_option,
    task_option,
    tell,
    with_client,
)
from backout.client.api import Client
from backout.model.errors import Refused


@click.command()
@task_option
@json_option
@with_client
async def command(client: Client, task: str | None, as_json: bool) -> int:
    """Close a task once its open steps end, and run its evidence.

    A finished task can still be rolled back. It exits 1 if the evidence did not pass.
    """
    found = client.task(task)
    if os.environ.get("BACKOUT_STEP") and os.environ.get("BACKOUT_TASK") == found.id:
        raise Refused("A step cannot finish its own task, which waits for it. Run this afterwards.")
    if running := [str(start.step) for start in (await found.ledger()).unended]:
        tell(f"Waiting for step {', '.join(running)} to end.")
    await found.finish()
    ledger = await found.ledger()
    evidence = next((note for note in ledger.notes if note.kind == "evidence"), None)
    sentence = (
        f"Task {found.id} is {'finished' if ledger.state == 'finished' else 'aborted and closed'}."
    )
    sentence += f"\nEvidence: {evidence.text}" if evidence else ""
    shown = evidence and evidence.model_dump(mode="json")
    acknowledge(as_json, sentence, task=found.id, state=ledger.state, evidence=shown)
    return 1 if evidence and not evidence.passed else 0
