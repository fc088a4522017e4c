"""Imports the CLI once, and forks for each command. `backout.local.warm` has the protocol.

The worker starts it. It ends when its standard input does, when the code on disk changes, or
after a while with no command. A command that is under way goes on.
"""

import gc
import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from backout.cli import commands
from backout.cli.group import command_names, run_command, summary
from backout.local import wire
from backout.local.home import find_home, socket_path
from backout.local.warm import SOCKET, TAKEN, surroundings
from backout.worker.edition import edition

IDLE_SECONDS = 30 * 60
_LOOK_SECONDS = 2
_LONG_LIVED = {"run", "hook", "worker", "mcp", "demo", "ui"}


def preload() -> None:
    """What each command would do for itself. It must start no thread, since a fork has none."""
    for name in command_names():
        summary(name)
        if name not in _LONG_LIVED:
            import_module(f"{commands.__name__}.{name.replace('-', '_')}")
    import_module("backout.cli.completion")
    models = [BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("backout."):
            model.model_rebuild()
    gc.freeze()


def serve(path: str) -> None:
    loaded, own = edition(), surroundings()
    preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(FileNotFoundError):
        os.unlink(path)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        looked = used = time.monotonic()
        while sys.stdin not in (
            ready := select.select([listener, sys.stdin], [], [], _LOOK_SECONDS)[0]
        ):
            if (now := time.monotonic()) - looked > _LOOK_SECONDS:
                if edition() != loaded or now - used > IDLE_SECONDS or not os.path.exists(path):
                    return
                looked = now
            if ready:
                with listener.accept()[0] as connection:
                    if os.fork() == 0:
                        try:
                            listener.close()
                            _answer(connection, own)
                        finally:
                            os._exit(0)
                used = now


def _answer(connection: socket.socket, own: list[object]) -> None:
    request = wire.loads(connection.makefile("rb").readline())
    if request["surroundings"] != own:
        return
    connection.sendall(TAKEN)
    if not (descriptors := socket.recv_fds(connection, 1, 4)[1]):
        return
    _become(request, descriptors)
    threading.Thread(target=_follow, args=[connection], daemon=True).start()
    code = 1
    try:
        code = run_command(request["arguments"])
    except SystemExit as ending:
        code = int(ending.code or 0)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os.closerange(0, 3)
        connection.sendall(bytes([code & 0xFF]))


def _become(request: dict[str, Any], descriptors: list[int]) -> None:
    *streams, folder = descriptors
    os.fchdir(folder)
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        (encoding, errors), mode = request["streams"][number], "w" if number else "r"
        lines = 1 if name == "stderr" else -1
        stream = open(number, mode, lines, encoding, errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
    for each in descriptors:
        os.close(each)
    sys.argv[1:] = request["arguments"]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(100_000)


def _follow(connection: socket.socket) -> None:
    """Whatever interrupts or kills the caller does the same to its command."""
    with suppress(OSError):
        while connection.recv(1):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    os._exit(1)


if __name__ == "__main__":
    serve(socket_path(find_home(), SOCKET))
