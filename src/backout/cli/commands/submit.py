"""`backout submit`."""

import click

from backout.cli.common import acknowledge, json_option, print_json, tell, with_client
from backout.client.api import Client
from backout.model.ledger import Ledger
from backout.model.text import count


@click.command()
@click.argument("file")
@click.option("--id", "task_id", metavar="ID", help="Default: a new one.")
@click.option(
    "--wait", is_flag=True, help="Wait for its end, and exit 1 unless every step is done."
)
@json_option
@with_client
async def command(client: Client, file: str, task_id: str | None, wait: bool, as_json: bool) -> int:
    """Run a YAML or JSON task file and print the task's id.

    The task stops at its first failed or denied step, and undoes nothing by itself.
    """
    task = await client.submit(file, id=task_id)
    if not (wait and as_json):
        acknowledge(as_json, task.id, task=task.id)
    if not wait:
        return 0
    ledger = await task.wait()
    if as_json:
        print_json(ledger.model_dump(mode="json"))
    tell(_outcome(ledger))
    if ledger.state == "aborted" and (rollback := await task._proposed_rollback()):
        tell(f'Its rollback was proposed, and needs a person: "backout show {rollback}".')
    return 0 if ledger.state == "finished" and not ledger.never_ran else 1


def _outcome(ledger: Ledger) -> str:
    if ledger.state == "finished":
        return f"Finished after {count(len(ledger.steps), 'step')}."
    detail = f" ({ledger.steps[-1].detail})" if ledger.steps and ledger.steps[-1].detail else ""
    why = f": {ledger.reason.rstrip('.')}" if ledger.reason else ""
    error = f"{ledger.steps[-1].error}\n" if ledger.steps and ledger.steps[-1].error else ""
    then = f'Nothing was undone; see "backout log --task {ledger.task}".'
    return f"{error}Aborted{why}{detail}. {then}"
