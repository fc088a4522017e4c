"""Stands between the worker and a program that must not be killed, as Terraform holds a lock.

Run by path, as `guard.py LOCK SECONDS PROGRAM…`. When its standard input ends, because the worker
closed it or died, it interrupts the program once, and holds LOCK until that has ended. After
SECONDS it kills it. Nothing that the program started outlives a stop or a crash of the program.
"""

import fcntl
import os
import select
import signal
import sys
from contextlib import suppress

CANNOT_START = 127


def stopping_lock(home: str | os.PathLike[str]) -> str:
    return os.path.join(home, "stopping.lock")


def is_stopping(lock: str) -> bool:
    """Whether a guarded program was interrupted, and has not ended yet."""
    try:
        with open(lock, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _guard(lock: str, patience: float, argv: list[str]) -> int:
    # Whoever signals every process has told the program too, and a second signal would kill it.
    told: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _frame: told.append(number))
    woken, wake = os.pipe()
    signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    try:
        pid = os.posix_spawnp(
            argv[0],
            argv,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        print(error.strerror, file=sys.stderr)
        return CANNOT_START

    def kill_all(*_: object) -> None:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)

    watched = [woken, 0]
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if woken in select.select(watched, [], [])[0]:
            os.read(woken, 512)
            continue
        watched.remove(0)
        with suppress(OSError):
            fcntl.flock(os.open(lock, os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_SH)
        if not told:
            os.kill(pid, signal.SIGINT)
        signal.signal(signal.SIGALRM, kill_all)
        signal.setitimer(signal.ITIMER_REAL, patience)
    code = os.waitstatus_to_exitcode(ended[1])
    # After a normal end, what a provisioner left running is meant to stay.
    if code < 0 or told or 0 not in watched:
        kill_all()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(_guard(sys.argv[1], float(sys.argv[2]), sys.argv[3:]))
