"""`backout sign`."""

import asyncio
from typing import TYPE_CHECKING

import click

from backout.cli.common import by_option, tell, with_client
from backout.client.approver import approver
from backout.client.signing import signed
from backout.connection.ssh import AUTO, KEY_VARIABLE
from backout.model import signals
from backout.model.approvals import Act
from backout.model.checked import checked

if TYPE_CHECKING:
    from backout.client.api import Client


@click.command()
@click.argument("workflow", metavar="ID")
@click.option("--plan", metavar="DIGEST", help="Sign a confirm of this plan of a rollback.")
@click.option("--step", type=int, metavar="N", help="Sign an approve of this step of a task.")
@click.option("--widen", multiple=True, metavar="PATTERN", help="Sign a widen. Repeatable.")
@click.option("--force-pass", is_flag=True, help="Sign a force-pass, with --reason.")
@click.option("--reason", default="", metavar="TEXT", help="For the record. It is signed too.")
@click.option(
    "--question",
    metavar="DIGEST",
    help="The digest of the gate that you read in the web UI. No server is asked then.",
)
@by_option
@click.option(
    "--key",
    default=AUTO,
    metavar="FILE",
    help="An SSH private key, or the .pub of one in your ssh-agent. "
    f"Default: {KEY_VARIABLE}, then your usual key in ~/.ssh.",
)
def command(
    workflow: str,
    plan: str | None,
    step: int | None,
    widen: tuple[str, ...],
    force_pass: bool,
    reason: str,
    question: str | None,
    by: str | None,
    key: str,
) -> None:
    """Print a signed approval, for "temporal workflow signal --input". It sends nothing."""
    if sum([plan is not None, step is not None, bool(widen), force_pass]) != 1:
        raise click.UsageError("Give one of --plan, --step, --widen and --force-pass.")
    if question is not None and step is None:
        raise click.UsageError("--question goes with --step.")
    said = {"by": approver(by)} | ({"reason": reason} if reason else {})
    act: Act
    given: signals.Signed
    if plan is not None:
        act, given, question = "confirm", checked(signals.Confirm, {"plan": plan, **said}), plan
    elif step is not None:
        act, given = "approve", checked(signals.Approve, {"step": step, **said})
    elif widen:
        act, given = "widen", checked(signals.Widen, {"allow": widen, **said})
    else:
        act, given = "force-pass", checked(signals.ForcePass, said)

    async def show(digest: str) -> None:
        approval = await signed(given, act, workflow, digest, key)
        click.echo(approval.model_dump_json(exclude_defaults=True))

    async def ask_and_show(client: "Client") -> None:
        asked = await client.task(workflow)._question(given)
        tell(f"Signing {asked.text}")
        await show(asked.digest)

    if question is None:
        with_client(ask_and_show)()
    else:
        asyncio.run(show(question))
