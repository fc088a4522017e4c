"""The attending process starts each command, which so has the person's terminal and session."""

import os
import shutil
import subprocess
from contextlib import suppress

from backout.connection.session import Session
from backout.local.child import held
from backout.local.shim_folder import step_variables
from backout.model.errors import BackoutError
from backout.runbooks.runs import RunRecord, Runs
from backout.runbooks.wrapper import wrapper


class Lender:
    def __init__(self, session: Session, runs: Runs, task: str) -> None:
        self.session, self.runs, self.task = session, runs, task
        self._newest: tuple[subprocess.Popen[bytes], str] | None = None
        self._is_interrupted = False

    async def attend(self) -> dict[str, str] | None:
        """Take the next commands. Returns their environment, or None if this one's differs."""
        mine = {"pid": os.getpid(), "env": dict(os.environ)}
        env: dict[str, str] | None = await self.session.ask(
            "runbook.attend", task=self.task, **mine
        )
        return env

    async def start(self, run: RunRecord, ticket: str) -> None:
        """It runs only once the worker has put its process id on the ticket."""
        if (env := await self.attend()) is None:
            return
        added = step_variables(str(self.session.home), env, ticket)
        script = wrapper(self.runs.output_file(ticket).parent, run.umask)
        try:
            process = subprocess.Popen(
                held(shutil.which("bash", path=env.get("PATH")) or "bash", "-c", script),
                cwd=self.runs.store.tasks.get(run.task).workspace,
                env={**env, **added, "BACKOUT_TASK": run.task},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        except OSError:  # The worker tries too, and records why it cannot.
            await self.session.ask("runbook.lend", ticket=ticket, pid=os.getpid())
            return
        self._newest = process, ticket
        assert process.stdin is not None
        # If the worker cannot let it start, the run's verdict says so.
        with suppress(BrokenPipeError, BackoutError), process.stdin as go:
            ids = {"pid": os.getpid(), "child": process.pid}
            is_taken = await self.session.ask("runbook.lend", ticket=ticket, **ids)
            if is_taken and not self._is_interrupted:
                go.write(b"\n")

    def note_interrupt(self) -> None:
        """The terminal has sent it to the command too, whose shell says so only at its end."""
        self._is_interrupted = True
        if self._newest and self._newest[0].poll() is None:
            with suppress(OSError):
                self.runs.output_file(self._newest[1]).with_name("interrupted").touch()
