"""`backout select`."""

import asyncio
import re
from typing import BinaryIO

import click

from backout.cli.common import force_option, json_option, keep_theirs_option, tell, with_client
from backout.cli.rollback_view import present, presenting_refusal
from backout.client.api import Client
from backout.model.errors import BackoutError

_WAYS = "one of --take, --tool and --content"
_RUN = r"([0-9]{1,6})(?:-([0-9]{1,6}))?"


def _numbers(_context: object, _option: object, given: str | None) -> list[int] | None:
    if given is None:
        return None
    if not re.fullmatch(f"none|{_RUN}(,{_RUN})*", given):
        raise click.BadParameter('give region numbers such as "1,3" or "1-5", or "none".')
    runs = (sorted((int(first), int(last or first))) for first, last in re.findall(_RUN, given))
    return [number for first, last in runs for number in range(first, last + 1)]


@click.command()
@click.argument("rollback")
@click.argument("items", metavar="[ITEM]...", nargs=-1)
@force_option
@keep_theirs_option
@click.option("--settle", metavar="ITEM", help=f"Settle this planned conflict, with {_WAYS}.")
@click.option(
    "--take",
    metavar="N[-N],...",
    callback=_numbers,
    help='Put these regions back as before the step, or "none". "show --conflict" numbers them.',
)
@click.option("--tool", is_flag=True, help="Open git's merge tool, or else your editor.")
@click.option("--content", type=click.File("rb"), metavar="FILE", help="Use what this file holds.")
@json_option
@with_client
async def command(
    client: Client,
    rollback: str,
    items: tuple[str, ...],
    force: tuple[str, ...],
    keep_theirs: tuple[str, ...],
    settle: str | None,
    take: list[int] | None,
    tool: bool,
    content: BinaryIO | None,
    as_json: bool,
) -> int:
    """Choose a waiting rollback's items and print its plan. Choosing none cancels it.

    An ITEM may also be a hunk (3.2@1), as "backout diff" names it. --settle keeps the selection,
    and prints a new plan to confirm.
    """
    found = client.rollback(rollback)
    if sum([take is not None, tool, content is not None]) != (settle is not None):
        raise click.UsageError(f"--settle ITEM goes with exactly {_WAYS}.")
    if settle is None:
        async with presenting_refusal(found, as_json):
            state = await found.select(items, force, keep_theirs)
        return present(state, as_json)
    if items or force or keep_theirs:
        raise click.UsageError("--settle keeps the selection. Select the items first.")
    from backout.cli import merge_tool

    sides = await found.conflict(settle)
    if tool:
        if where := merge_tool.earlier_work(sides):
            tell(where)
        result = await asyncio.to_thread(merge_tool.run, sides)
    else:
        result = content.read() if content else sides.taking(take or ())
    if result is None:
        raise BackoutError("The file was not changed, so nothing is settled.")
    with merge_tool.saying_where(sides):
        return present(await found.settle(settle, result, seen=sides), as_json)
