"""Asking the worker, over its unix socket.

A connection carries one JSON line, `{"op": …}`. The worker sends any number of `{"notice": TEXT}`
lines, and then `{"result": …}` or `{"error": TEXT, "exit_code": N}`. Closing it early withdraws
the request. Every request is safe to repeat.
"""

import json
import os
import socket
import sys

from backout.local.home import socket_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ATTEMPTS = 4


class WorkerError(Exception):
    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Unreachable(WorkerError):
    """No worker answered."""


def say(message: str) -> None:
    print(f"backout: {message}", file=sys.stderr, flush=True)


def new_id() -> str:
    return os.urandom(16).hex()


def ask(
    home: str,
    request: "dict[str, Any]",
    *,
    notice: "Callable[[str], None]" = say,
    timeout: float | None = None,
) -> "Any":
    """Starts the worker if it is not running, also if it dies before it answers."""
    for _ in range(ATTEMPTS - 1):
        try:
            return ask_once(home, request, notice=notice, timeout=timeout)
        except Unreachable:
            from backout.local.launch import start_worker

            start_worker(home)
    return ask_once(home, request, notice=notice, timeout=timeout)


def ask_once(
    home: str,
    request: "dict[str, Any]",
    *,
    notice: "Callable[[str], None]" = say,
    timeout: float | None = None,
) -> "Any":
    """Raises `TimeoutError` if the worker is silent for `timeout` seconds."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            connection.connect(socket_path(home))
            connection.sendall(encode(request))
            with connection.makefile("rb") as lines:
                for line in lines:
                    if line.endswith(b"\n") and "result" in (reply := decode(line, notice)):
                        return reply["result"]
        except TimeoutError:
            raise
        except OSError as error:
            raise unreachable(home, error.strerror or str(error)) from None
    raise unreachable(home, "it hung up")


def encode(message: "dict[str, Any]") -> bytes:
    return json.dumps(message).encode() + b"\n"


def decode(line: bytes, notice: "Callable[[str], None]") -> "dict[str, Any]":
    reply: dict[str, Any] = json.loads(line)
    if "error" in reply:
        raise WorkerError(reply["error"], reply["exit_code"])
    if "notice" in reply:
        notice(reply["notice"])
    return reply


def unreachable(home: str, why: str) -> Unreachable:
    return Unreachable(f'The worker of {home} does not answer: {why}. Run "backout doctor".')
