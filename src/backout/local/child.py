"""A command that has its process id before it may run.

The worker learns the id with the request, so it can tell whether the command still runs even if
this process is killed the moment after. If this process dies first, the command never starts.

`Child` forks, so the command keeps the terminal and its environment may be chosen later. A process
with threads must not fork, and starts `held` instead.
"""

import _socket
import marshal
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` only adds enums, which cost a third of the start-up.

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
_SENDER_SECONDS = 0.1
"""For a sender that goes through a tree of processes one by one."""


class Child:
    def __init__(self, stdout: int | None = None) -> None:
        """`stdout` is a descriptor that `start` may give the command as its output."""
        self._witness: _Witness | None = None
        reader, self._writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._writer)
                _wait_then_become(reader, stdout)
            finally:
                os._exit(125)
        os.close(reader)

    def get_ready(self) -> None:
        """What `start` would otherwise make the command wait for."""
        self._witness = self._witness or _Witness()

    def start(
        self, argv: list[str], env: dict[str, str], stdin: str | None = None, piped: bool = False
    ) -> None:
        """From here on, signals for this process are meant for the command."""
        self.get_ready()
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._forward)
        try:
            with open(self._writer, "wb") as pipe:
                marshal.dump((argv, env, stdin, piped), pipe)
        except BrokenPipeError:  # An abort reached it first.
            return

    def dismiss(self) -> None:
        os.close(self._writer)
        self.wait()

    def wait(self) -> int:
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.pid = 0
        if self._witness:
            self._witness.dismiss()
        return shell_code(code)

    def _forward(self, number: int, _frame: object) -> None:
        # The command may have got it too, and Terraform treats two as a kill.
        shared = self.pid and self._witness and self._witness.got(number)
        try:
            if self.pid and not (shared and os.getpgid(self.pid) == os.getpgrp()):
                os.kill(self.pid, number)
        except ProcessLookupError:
            return


class _Witness:
    """An idle process beside the command. It gets what a terminal, `killpg` or an abort sends to
    them all, and not what is sent to this process alone."""

    def __init__(self) -> None:
        self._line, far = _socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
                os.dup2(far.fileno(), 0)
                os.closerange(1, 1024)
                while asked := os.read(0, 1):
                    got = asked[0] in signal.sigpending() and signal.sigwait(asked)
                    os.write(0, bytes([got]))
            finally:
                os._exit(0)
        far.close()

    def got(self, number: int) -> bool:
        time.sleep(_SENDER_SECONDS)
        try:
            self._line.sendall(bytes([number]))
            return any(self._line.recv(1))
        except OSError:
            return False

    def dismiss(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        self._line.close()


def held(*argv: str) -> list[str]:
    """Becomes the command once a line arrives on its standard input, and exits if none does."""
    return ["/bin/sh", "-c", 'read -r _ && exec "$0" "$@" </dev/null', *argv]


def shell_code(returncode: int) -> int:
    """The exit code, or 128 plus the signal that ended the process."""
    return returncode if returncode >= 0 else 128 - returncode


def become(
    argv: list[str], env: dict[str, str], stdin: str | None = None, program: str = ""
) -> None:
    """Replace this process with the command, failing as a shell would."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if stdin:
        os.dup2(os.open(stdin, os.O_RDONLY), 0)
    try:
        os.execvpe(program or argv[0], argv, env)
    except OSError as error:
        os.write(2, f"backout: cannot run {argv[0]!r}: {error.strerror}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _wait_then_become(reader: int, stdout: int | None) -> None:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.get_exec_path()  # It imports `warnings`, for which there is time now.
    with open(reader, "rb") as pipe:
        argv, env, stdin, piped = marshal.loads(pipe.read())
    if piped and stdout is not None:
        os.dup2(stdout, 1)
    become(argv, env, stdin)
