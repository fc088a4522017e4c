"""Asking the worker, over its unix socket.

A connection carries one JSON line, `{"op": …}`. The worker sends any number of `{"notice": TEXT}`
lines, and then `{"result": …}` or `{"error": TEXT, "exit_code": N}`. Closing it early withdraws
the request. Every request is safe to repeat.

Importing `json` and `socket` takes as long as starting Python, so this uses their C halves.
"""

import _json
import _socket
import os
import sys

from backout.local.home import socket_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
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


def retire_first_release(home: str) -> None:
    """Its worker cannot notice an upgrade, so a command that begins new work does."""
    try:
        with open(f"{home}/server.json", "rb", buffering=0) as published:
            if b'"edition"' in published.read():
                return
    except OSError:
        return
    from backout.local.launch import stop_if_idle

    stop_if_idle(home)


def ask(
    home: str,
    request: "dict[str, Any]",
    notice: "Callable[[str], None]" = say,
    meanwhile: "Callable[[], None] | None" = None,
) -> "Any":
    """Starts the worker if it is not running, also if it dies before it answers.

    `meanwhile` is called while the worker has the request, perhaps more than once.
    """
    for _ in range(ATTEMPTS - 1):
        try:
            return ask_once(home, request, notice=notice, meanwhile=meanwhile)
        except Unreachable:
            from backout.local.launch import start_worker

            start_worker(home)
    return ask_once(home, request, notice=notice)


def ask_once(
    home: str,
    request: "dict[str, Any]",
    *,
    notice: "Callable[[str], None]" = say,
    timeout: float | None = None,
    meanwhile: "Callable[[], None] | None" = None,
) -> "Any":
    """Raises `TimeoutError` if the worker is silent for `timeout` seconds."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        connection.connect(socket_path(home))
        connection.sendall(encode(request))
        if meanwhile:
            meanwhile()
        for line in _lines(connection):
            if "result" in (reply := decode(line, notice)):
                return reply["result"]
    except TimeoutError:
        raise
    except OSError as error:
        raise unreachable(home, error.strerror or str(error)) from None
    finally:
        connection.close()
    raise unreachable(home, "it hung up")


def _lines(connection: _socket.socket) -> "Iterator[bytes]":
    parts: list[bytes] = []
    while chunk := connection.recv(1 << 16):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*parts, end])
            parts = []
        parts.append(rest)


class _Grammar:
    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def loads(raw: bytes | str) -> "Any":
    """`json.loads`, which is imported only for what is unusual or wrong."""
    try:
        text = (raw if isinstance(raw, str) else raw.decode()).strip(" \t\r\n")
        value, end = _json.make_scanner(_Grammar)(text, 0)  # type: ignore[arg-type]
        if end == len(text):
            return value
    except Exception:
        pass
    import json

    return json.loads(raw)


def dumps(value: "Any") -> str:
    """`json.dumps`, with no spaces."""
    quote = _json.encode_basestring_ascii
    encoder = _json.make_encoder({}, _not_json, quote, None, ":", ",", False, False, True)
    return "".join(encoder(value, 0))


def _not_json(value: object) -> None:
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def encode(message: "dict[str, Any]") -> bytes:
    return dumps(message).encode() + b"\n"


def decode(line: bytes, notice: "Callable[[str], None]") -> "dict[str, Any]":
    reply: dict[str, Any] = loads(line)
    if "error" in reply:
        raise WorkerError(reply["error"], reply["exit_code"])
    if "notice" in reply:
        notice(reply["notice"])
    return reply


def unreachable(home: str, why: str) -> Unreachable:
    return Unreachable(f'The worker of {home} does not answer: {why}. Run "backout doctor".')
