"""What a command does with a rollback that it has just started."""

from backout.cli.rollback_view import present
from backout.cli.screen import is_interactive, line
from backout.client.approver import inside
from backout.client.rollback import Rollback
from backout.model.rollback import WAITING


async def see_through(rollback: Rollback, by: str | None, *, no_wait: bool, as_json: bool) -> int:
    """Ask the person at the terminal, or else print the next command. Returns the exit code."""
    state = await rollback.state()
    if state.phase in WAITING and is_interactive() and not (no_wait or as_json or inside()):
        from backout.cli.checklist import drive

        state = await drive(rollback, state, by)
        line()
    return present(state, as_json)
