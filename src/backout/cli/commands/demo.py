"""`backout demo`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from backout.cli.common import with_client
from backout.cli.ledger_view import print_ledger
from backout.cli.rollback_view import follow, present, print_plan, signal_to_confirm
from backout.cli.screen import is_full_screen, line, text
from backout.client.api import Client
from backout.client.approver import MARKERS, user_name
from backout.client.task import Task

FILES = {
    "checkout.py": "TIMEOUT = 1\n",
    "prices.csv": "tea,4.50\ncake,3.20\n",
    "secrets/.env": "PAYMENTS_URL=https://pay.example\n",
    "check.py": (
        "prices = dict(row.strip().split(',') for row in open('prices.csv'))\n"
        "assert all(float(price) > 0 for price in prices.values()), 'something is free'\n"
        "assert open('secrets/.env').read()\n"
    ),
}


@click.command()
@with_client
async def command(client: Client) -> int:
    """Watch a small agent go wrong in a scratch folder, and undo just that step."""
    # The demo approves only its own task, in a folder that it made, so it may run anywhere.
    for marker in MARKERS:
        os.environ.pop(marker, None)
    folder = Path(tempfile.mkdtemp(prefix="backout-demo-"))
    for name, content in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    _heading("A small shop, before the agent starts")
    _show(folder)

    task = await client.start(folder, "Make checkout retry")
    await _act_as_the_agent(task)
    _heading("The agent took four steps. Step 3 went wrong")
    print_ledger(await task.ledger())
    line()
    _show(folder)

    _heading("Undo step 3 alone: backout rollback --item 3")
    rollback = await task.rollback(items=["3"])
    assert rollback is not None
    state = await rollback.state()
    approve = (
        f"\nAnyone with Temporal's CLI can approve it:\n  {signal_to_confirm(state, user_name())}"
    )
    if is_full_screen():
        from backout.cli.picker.driving import drive

        state = await drive(rollback, state, None, footnote=approve)
    else:
        print_plan(state)
        line(approve)
        line("\nThere is no terminal, so the demo plays the approver itself.", style="yellow")
        await rollback.confirm(state.plan or "", "demo")
        state = await follow(rollback)
    line()
    code = present(state, wants_json=False)

    _heading("The files now")
    _show(folder)
    await task.finish()
    line(f"\nThe folder is {folder}. The audit trail is at\n  {await client.page(rollback.id)}")
    line('Backout keeps running in the background until "backout down".')
    return code


async def _act_as_the_agent(task: Task) -> None:
    await task.write("retry.py", "RETRIES = 3\n")
    await task.edit("checkout.py", "TIMEOUT = 1", "TIMEOUT = 5")
    await task.shell("sed -i.bak 's/,.*/,0/' prices.csv && rm -r secrets *.bak")
    await task.write("CHANGES.md", "Checkout retries three times.\n")


def _heading(title: str) -> None:
    line(f"\n== {title}\n", style="bold cyan")


def _show(folder: Path) -> None:
    """What is really on disk, and whether the shop's own check passes."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != "check.py":
            content = " | ".join(path.read_text().splitlines())
            line(f"  {path.relative_to(folder)!s:<14} ", text(content, "dim"))
    check = subprocess.run([sys.executable, "check.py"], cwd=folder, capture_output=True, text=True)
    failure = check.stderr.strip().rpartition("\n")[2]
    verdict = text(f"fails: {failure}", "red") if check.returncode else text("passes", "green")
    line(f"  {'check.py':<14} ", verdict)
