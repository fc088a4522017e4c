import subprocess
import sys
import threading
from pathlib import Path

import pytest

from backout import connect_sync
from examples.tickets.ticket_server import TicketServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def sync_client(in_process):
    with connect_sync() as client:
        yield client


@pytest.fixture
def tracker():
    with TicketServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run_example(backout, name, *arguments):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name, *arguments],
        cwd=backout.workspace,
        env=backout.env,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def undo(task, *filter, **selection):
    """Plan and confirm with the synchronous client. Returns the report's selected items."""
    rollback = task.rollback(*filter, **selection)
    state = rollback.state()
    if state.phase == "selecting":
        state = rollback.select([item.item for item in state.items if item.selected])
    rollback.confirm(state.plan)
    return [item for item in rollback.wait().items if item.selected]
