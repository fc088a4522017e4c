"""Starting a run of a runbook. The worker carries it out."""

import os

from backout.client.approver import inside
from backout.connection.history import read_ledger
from backout.connection.session import Session
from backout.model.entries import Header
from backout.model.errors import BackoutError
from backout.model.text import summarize
from backout.runbooks.own_task import start_own_task
from backout.runbooks.runs import RunRequest, Runs
from backout.runbooks.trust import Loaded


def runs_of(session: Session) -> Runs:
    if session.store is None:
        raise BackoutError("A runbook needs a home with its own worker. Run it on that machine.")
    return Runs(session.store)


def not_a_person() -> str | None:
    """Why this process may not start or resume a run."""
    if agent := inside():
        return f"it cannot run inside {agent}. A person runs it in their own terminal."
    if not (os.isatty(0) and os.isatty(2)):
        return "a runbook is always interactive. Run it in a terminal."
    return None


async def start_run(
    session: Session, loaded: Loaded, by: str, reason: str, subject: str | None
) -> str:
    """Returns the id of the task that records it. A run that is refused is recorded too.

    `subject` is the task whose owner and quality gate apply, by default the workspace's newest.
    """
    tasks = runs_of(session).store.tasks
    subject = subject or os.environ.get("BACKOUT_TASK") or tasks.newest_holding(loaded.workspace)
    header = (await read_ledger(session, subject)).header if subject else Header()
    people = {"owner": header.owner, "reviewer": header.reviewer}
    people["review"] = "must-agree" if header.must_agree else None
    named = {key: value for key, value in people.items() if value}
    task = await start_own_task(session, "runbook", loaded.runbook.name, loaded.workspace, **named)
    os.umask(umask := os.umask(0o077))
    request = RunRequest(
        task=task.id,
        file=loaded.file,
        hash=loaded.hash,
        by=by,
        reason=summarize(reason, os.environ, 1000),
        subject=subject,
        cwd=os.getcwd(),
        umask=umask,
        refusal=not_a_person(),
    )
    mine = {"pid": os.getpid(), "env": dict(os.environ)}
    await session.ask("runbook.start", run=request.model_dump(), **mine)
    return task.id
