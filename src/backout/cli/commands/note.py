"""`backout note`."""

import click

from backout.cli.common import print_page, tell, with_task
from backout.client.approver import inside, user_name
from backout.client.task import Task
from backout.model.errors import BackoutError
from backout.reports.note import MARK, has_note, note_of, note_page


@click.command()
@with_task
async def command(task: Task, as_json: bool) -> None:
    """Print a rollback note for a pull request, in Markdown.

    It says what changed, the evidence, how to revert it, what cannot be reverted, the check to
    run afterwards, and the owner. The ledger records that a note was written.
    """
    ledger = await task.ledger()
    if inside() and ledger.steps and (own := ledger.steps[-1]).state == "running":
        own.state = "done"  # It is this very command, and no cause for a warning.
    note = note_of(ledger, task._session.store)
    print_page(as_json, note.model_dump(mode="json"), note_page(note))
    if not has_note(ledger):
        try:
            await task.remark("a rollback note was written", by=user_name(), data=MARK)
        except BackoutError as error:
            tell(f"The ledger may not say that this note was written. {error}")
