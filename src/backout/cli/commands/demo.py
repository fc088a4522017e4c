"""`backout demo`."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import click

from backout.cli.common import with_client
from backout.cli.ledger_view import print_ledger
from backout.cli.rollback_view import follow, present, print_plan, see_through, signal_to_confirm
from backout.cli.screen import is_full_screen, is_interactive, line, text
from backout.cli.undo_view import propose
from backout.client.api import Client
from backout.client.approver import MARKERS, user_name
from backout.client.rollback import Rollback
from backout.client.task import Task
from backout.model.rollback import RollbackState
from backout.model.text import command_line
from backout.planning.undoing import Proposal

_KEYS = "Type /verify, then Enter, Space, Enter and y."
CLIENT = """\
import requests

RETRIES = 0


def charge(url, order):
    for _ in range(RETRIES + 1):
        reply = post(url, order)
        if reply.ok:
            return reply


def post(url, order):
    return requests.post(url, json=order, verify=VERIFY_TLS)


VERIFY_TLS = True
"""
FILES = {
    "client.py": CLIENT,
    "checkout.py": "TIMEOUT = 1\n",
    "prices.csv": "tea,4.50\ncake,3.20\n",
    "secrets/.env": "PAYMENTS_URL=https://pay.example\n",
    "check.py": (
        "prices = dict(row.strip().split(',') for row in open('prices.csv'))\n"
        "assert all(float(price) > 0 for price in prices.values()), 'something is free'\n"
        "assert open('secrets/.env').read()\n"
        "assert 'VERIFY_TLS = True' in open('client.py').read(), 'TLS checks are off'\n"
    ),
}
ORDERS = """
CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, item TEXT NOT NULL);
INSERT INTO orders (item) VALUES ('tea'), ('cake'), ('test');
"""


@click.command()
@with_client
async def command(client: Client) -> int:
    """Watch a small agent go wrong in a scratch folder, and try undo, redo and the picker."""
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
    _heading("The agent got three requests. The last went wrong")
    print_ledger(await task.ledger())
    line()
    _show(folder)

    _heading("backout undo takes back the last request")
    codes = [await _propose(task, "undo", *await task._undo(None, (), ()))]
    line()
    _show(folder)
    _heading("Run again, it goes further back")
    codes.append(await _propose(task, "undo", *await task._undo(None, (), ())))
    _heading("That was one too many: backout redo")
    codes.append(await _propose(task, "redo", *await task._redo((), ())))

    _heading("Request 1 also turned off TLS checks. backout rollback undoes just that hunk")
    code, rollback = await _undo_the_hunk(task)
    _heading("The files now")
    _show(folder)
    codes.append(await _wipe_the_orders(task, folder / "shop.db"))
    await task.finish()
    line(f"\nThe folder is {folder}. The audit trail is at\n  {await client.page(rollback.id)}")
    line('Backout keeps running in the background until "backout down".')
    return max(code, *codes)


async def _act_as_the_agent(task: Task) -> None:
    task.begin_turn("Make checkout retry, and wait longer")
    await task.write("client.py", CLIENT.replace("= 0", "= 3").replace("True", "False"))
    await task.edit("checkout.py", "TIMEOUT = 1", "TIMEOUT = 5")
    task.begin_turn("Start a changelog")
    await task.write("CHANGES.md", "Checkout retries three times.\n")
    task.begin_turn("Tidy up")
    await task.shell("sed -i.bak 's/,.*/,0/' prices.csv && rm -r secrets *.bak")


async def _wipe_the_orders(task: Task, path: Path) -> int:
    def run(sql: str) -> None:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(sql)
            rows = database.execute("SELECT id, item FROM orders ORDER BY id")
            shown = " | ".join(f"{number} {item}" for number, item in rows)
        line(f"  {'orders':<14} ", text(shown or "no rows", "dim"))

    _heading(f"The shop opens, and keeps its orders in {path.name}")
    run(ORDERS)
    _heading("Asked to delete one test order, the agent forgets the WHERE")
    task.begin_turn("Delete the test order")
    code = f'import sqlite3; sqlite3.connect("{path.name}").executescript("DELETE FROM orders")'
    await task.shell(command_line([sys.executable, "-c", code]))
    run("")
    _heading("A customer orders before anyone notices")
    run("INSERT INTO orders (item) VALUES ('scones')")
    _heading("backout undo brings the rows back, and keeps the new one")
    outcome = await _propose(task, "undo", *await task._undo(None, (), ()))
    line()
    run("")
    return outcome


async def _propose(task: Task, verb: str, proposal: Proposal, rollback: Rollback | None) -> int:
    if is_interactive() or rollback is None:
        return await propose(
            task.id, proposal, rollback, verb, by=None, key=None, no_wait=False, as_json=False
        )
    print_plan(state := await rollback.state())
    return await _play_the_approver(rollback, state)


async def _undo_the_hunk(task: Task) -> tuple[int, Rollback]:
    if picking := is_full_screen():
        line(_KEYS)
        click.pause("Press a key to open the picker.")
    rollback = await task.rollback(items=[] if picking else ["1.1@2"])
    assert rollback is not None
    if picking:
        code = await see_through(
            rollback, None, no_wait=False, as_json=False, remark=_KEYS, ticked=False
        )
        return code, rollback
    print_plan(state := await rollback.state())
    line("\nAnyone with Temporal's CLI can approve it:")
    line(f"  {signal_to_confirm(state, user_name())}")
    return await _play_the_approver(rollback, state), rollback


async def _play_the_approver(rollback: Rollback, state: RollbackState) -> int:
    line("\nWith no terminal to ask on, the demo plays the approver itself.\n", style="yellow")
    await rollback.confirm(state.plan or "", "demo")
    return present(await follow(rollback), wants_json=False)


def _heading(title: str) -> None:
    line(f"\n== {title}\n", style="bold cyan")


def _show(folder: Path) -> None:
    """What is really on disk, and whether the shop's own check passes."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != "check.py":
            rows = path.read_text().splitlines()
            content = " | ".join(row for row in rows if row[:1].isupper() or path.suffix != ".py")
            line(f"  {path.relative_to(folder)!s:<14} ", text(content, "dim"))
    check = subprocess.run([sys.executable, "check.py"], cwd=folder, capture_output=True, text=True)
    failure = check.stderr.strip().rpartition("\n")[2]
    verdict = text(f"fails: {failure}", "red") if check.returncode else text("passes", "green")
    line(f"  {'check.py':<14} ", verdict)
