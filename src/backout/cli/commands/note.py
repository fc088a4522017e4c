"""`backout note`."""

import click

from backout.cli.common import json_option, print_json, task_option, tell, with_client
from backout.client.api import Client
from backout.client.approver import inside, user_name
from backout.model.errors import BackoutError
from backout.reports.note import MARK, has_note, note_of, note_page


@click.command()
@task_option
@json_option
@with_client
async def command(client: Client, task: str | None, as_json: bool) -> None:
    """Print a rollback note for a pull request, in Markdown.

    It says what changed, the evidence, how to revert it, what cannot be reverted, the check to
    run afterwards, and the owner. The ledger records that a note was written.
    """
    found = client.task(task)
    ledger = await found.ledger()
    if inside() and ledger.steps and (own := ledger.steps[-1]).state == "running":
        own.state = "done"  # It is this very command, and no cause for a warning.
    note = note_of(ledger)
    if as_json:
        print_json(note.model_dump(mode="json"))
    else:
        click.echo(note_page(note), nl=False)
    if not has_note(ledger):
        try:
            await found.remark("a rollback note was written", by=user_name(), data=MARK)
        except BackoutError as error:
            tell(f"The ledger may not say that this note was written. {error}")
