"""Shell commands that the worker runs: a step's, and a task's evidence, check and notify."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from backout.engine.runtime import Runtime, describe, log
from backout.local.child import held, shell_code
from backout.model.entries import Note
from backout.model.errors import BackoutError
from backout.model.order import TaskRecord
from backout.model.text import one_line, summarize
from backout.reports.output import end_key, end_of_output

_KEPT_OUTPUT = 1 << 20
_CHECK_SECONDS = 3600
_NOTIFY_SECONDS = 60
_WATCH = 'while kill -0 "$1"; do [ -e "$2" ] || { kill -TERM -"$1"; break; }; sleep 0.1; done'


class ShellProcess:
    """It has a process id before it starts, and its text is in no process's arguments.

    Its output goes to files, so it is not cut off if the worker dies.
    """

    def __init__(self, runtime: Runtime, command: str, cwd: str, env: Mapping[str, str]) -> None:
        self._watcher: subprocess.Popen[bytes] | None = None
        self.folder = Path(tempfile.mkdtemp(dir=runtime.store.blobs.temporary))
        (self.folder / "step").write_bytes(os.fsencode(command))
        shell = shutil.which("bash", path=env.get("PATH")) or "/bin/sh"
        try:
            with (
                (self.folder / "stdout").open("wb") as out,
                (self.folder / "stderr").open("wb") as err,
            ):
                self.process = subprocess.Popen(
                    held(shell, str(self.folder / "step")),
                    cwd=cwd,
                    env=env,
                    stdin=subprocess.PIPE,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            shutil.rmtree(self.folder)
            raise BackoutError(f"Cannot start a shell in {one_line(cwd)}: {error}.") from None

    def tie_to(self, path: str) -> None:
        """Ends the command if that path goes, also after the worker has died or stopped."""
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, "sh", str(self.process.pid), path],
            env={"PATH": os.environ.get("PATH", os.defpath)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    async def run(self, timeout: float | None = None) -> tuple[int, dict[str, str]]:
        """Its exit code, and the end of its `stdout` and `stderr`."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError), self.process.stdin as go:
            go.write(b"\n")
        started, pause = asyncio.get_running_loop().time(), 0.001
        while (code := self.process.poll()) is None:
            if timeout and asyncio.get_running_loop().time() - started > timeout:
                self._signal_group(signal.SIGKILL)
            await asyncio.sleep(pause := min(pause * 1.3, 0.1))
        if self._watcher:
            self._watcher.kill()
            self._watcher.wait()
        output = {name: self._tail(name) for name in ("stdout", "stderr")}
        shutil.rmtree(self.folder, ignore_errors=True)
        return shell_code(code), output

    def dismiss(self) -> None:
        self.process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def left_processes(self) -> bool:
        return self._signal_group(0)

    def _signal_group(self, number: int) -> bool:
        try:
            os.killpg(self.process.pid, number)
        except OSError:
            return False
        return True

    def _tail(self, name: str) -> str:
        with (self.folder / name).open("rb") as stream:
            stream.seek(max(0, os.fstat(stream.fileno()).st_size - _KEPT_OUTPUT))
            return stream.read(_KEPT_OUTPUT).decode(errors="replace")


async def run_check(
    runtime: Runtime, task: TaskRecord, command: str, env: Mapping[str, str] | None = None
) -> Note:
    """Run a task's evidence or its check after a rollback. Its output stays in the home."""
    shown = summarize(command)
    try:
        env = env or runtime.environments.whole(task.env)
        await runtime.secure()  # A worker that was replaced must start nothing.
        code, output = await _own_script(runtime, task, command, env).run(_CHECK_SECONDS)
        whole = (output["stdout"] + output["stderr"]).encode()
        ref = await asyncio.to_thread(runtime.store.blobs.put, whole)
        # Only history names it otherwise, and gc does not read history.
        await asyncio.to_thread(runtime.store.blobs.remember, f"task:{task.id} output {ref}", ref)
        # Only here are the values of its secret variables known.
        end = await asyncio.to_thread(end_of_output, output["stdout"], output["stderr"], env)
        await asyncio.to_thread(runtime.store.blobs.remember, end_key(task.id, ref), end)
    except BackoutError as error:
        return Note(kind="evidence", text=f"{shown} could not run: {describe(error)}")
    if code in (126, 127):
        why = summarize(output["stderr"].strip().rpartition("/step: ")[2], env)
        return Note(kind="evidence", text=f"{shown} could not run: {why}", output=ref)
    verdict = f"failed with exit code {code}" if code else "passed"
    return Note(kind="evidence", text=f"{shown} {verdict}", passed=not code, output=ref)


def notify(runtime: Runtime, task: TaskRecord, event: str, waiting: str, message: str) -> None:
    """Run the task's `notify` command in the background. Details arrive as variables, not text."""

    async def run(command: str) -> None:
        details = {
            "EVENT": event,
            "WAITING": waiting,
            "MESSAGE": message,
            "OWNER": task.header.owner,
        }
        env = runtime.environments.known(task.env)
        env |= {f"BACKOUT_{name}": value or "" for name, value in details.items()}
        code, _ = await _own_script(runtime, task, command, env).run(_NOTIFY_SECONDS)
        if code:
            log.warning("The notify command of task %s exited with code %d", task.id, code)

    if task.policy.notify:
        runtime.spawn(run(task.policy.notify))


def _own_script(
    runtime: Runtime, task: TaskRecord, command: str, env: Mapping[str, str]
) -> ShellProcess:
    # BACKOUT_STEP keeps such a command from being a way to approve unattended.
    marks = {"BACKOUT_HOME": str(runtime.home), "BACKOUT_TASK": task.id, "BACKOUT_STEP": "none"}
    return ShellProcess(runtime, command, task.workspace, {**env, **marks})
