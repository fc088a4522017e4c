"""Running a program that is only ever stopped gracefully. `backout.local.guard` stops it."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from backout.compensations.context import Context
from backout.compensations.shared.waiting import Wait, is_cancelled, tell
from backout.local import guard
from backout.model.errors import BackoutError, Interrupted

STOP_SECONDS = 120
_LOOK_SECONDS = 0.2

_running: set["subprocess.Popen[bytes]"] = set()
_exiting = threading.Event()


def run_guarded(
    argv: Sequence[str],
    cwd: str | Path,
    env: Mapping[str, str],
    context: Context,
    *,
    what: str,
    timeout: float,
    progress: Callable[[str], str] = lambda _output: "",
) -> subprocess.CompletedProcess[str]:
    """`what` names the command. `progress` says from its output so far how far it is."""
    _stay_if_exiting()
    if is_cancelled():
        raise Interrupted(f"The rollback was cancelled before {what}.")
    start = [sys.executable, "-I", "-S", guard.__file__, _lock(context), str(STOP_SECONDS)]
    # With pipes, the worker's death would kill the program at its next line of output.
    with _capture(context) as out, _capture(context) as err:
        try:
            process = subprocess.Popen(
                [*start, *argv],
                cwd=cwd,
                env=dict(env),
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except OSError as error:
            raise _cannot_run(argv, cwd, str(error)) from None
        _running.add(process)
        try:
            context.started(process.pid)
            ended = _watch(process, timeout, lambda: f"running {what}{progress(_text(out))}")
        finally:
            if process.poll() is None:
                tell(f"waiting for {what} to stop")
            _stop([process])
            _running.discard(process)
        _stay_if_exiting()
        if not ended and process.returncode:
            if is_cancelled():
                raise Interrupted(f"The rollback was cancelled, and {what} was stopped.")
            raise BackoutError(f"{what} gave no answer in {timeout:g} seconds, and was stopped.")
        if process.returncode == guard.CANNOT_START:
            raise _cannot_run(argv, cwd, _text(err).strip())
        return subprocess.CompletedProcess(argv, process.returncode, _text(out), _text(err))


def wait_for_the_stopped(context: Context) -> None:
    """A program that an earlier worker left may still be saving its state."""
    wait = Wait(STOP_SECONDS + 5, pauses=(0.05, 0.5), what="an interrupted program to stop")
    wait.until(lambda: not guard.is_stopping(_lock(context)))


def stop_before_exit() -> None:
    """Stop every program. Their callers never go on, so the next worker finds them unfinished."""
    _exiting.set()
    _stop(list(_running))


def _watch(process: "subprocess.Popen[bytes]", timeout: float, doing: Callable[[], str]) -> bool:
    deadline = time.monotonic() + timeout
    while not is_cancelled() and time.monotonic() < deadline:
        tell(doing())
        # Each wait polls ever more slowly, so short ones notice the end sooner.
        for _ in range(10):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_LOOK_SECONDS / 10)
                return True
    return False


def _stop(processes: Sequence["subprocess.Popen[bytes]"]) -> None:
    for process in processes:
        assert process.stdin
        process.stdin.close()
    for process in processes:
        process.wait()


def _stay_if_exiting() -> None:
    if _exiting.is_set():
        threading.Event().wait()


def _lock(context: Context) -> str:
    return guard.stopping_lock(context.blobs.database.folder.parent)


def _capture(context: Context) -> IO[bytes]:
    return tempfile.TemporaryFile(dir=context.blobs.temporary)


def _text(file: IO[bytes]) -> str:
    """Without moving the position, which the program shares."""
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


def _cannot_run(argv: Sequence[str], cwd: str | Path, why: str) -> BackoutError:
    name = os.path.basename(argv[0])
    return BackoutError(f"Cannot run {name} in {cwd}: {why}. Check that folder, and PATH.")
