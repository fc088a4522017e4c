"""Hands a command to the home's warm process, which has already imported the CLI.

The caller sends one JSON line, and gets `TAKEN`. It lets the command begin by sending its three
streams and its folder, as descriptors, so one that gave up waiting is not run twice. It then
gets the exit code. Any further byte that it sends is a Ctrl-C.
"""

import _socket
import os
import sys

from backout.local import wire
from backout.local.home import find_home, socket_path

SOCKET = "warm.sock"
TAKEN = b"+"
_NEVER_ASK = {"log", "diff", "blame", "tasks", "confirm", "cancel", "--help", "-h"}
_ASK_AT_A_TERMINAL = {"rollback", "show", "select", "undo", "redo"}
_SIGNING = "BACKOUT_SIGNING_KEY"


def answered(arguments: list[str]) -> int | None:
    """The command's exit code, or None if it has not begun, and must be run in this process."""
    if sys.platform != "linux" or os.environ.get("BACKOUT_WARM") == "0" or not _suits(arguments):
        return None
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        if not _hand_over(connection, arguments):
            return None
        while True:
            try:
                code = connection.recv(1)
                break
            except KeyboardInterrupt:
                connection.send(b"!")
    except OSError:
        code = b""
    finally:
        connection.close()
    if not code:
        wire.say('The command was killed. "backout log" shows what has happened.')
    return code[0] if code else 1


def surroundings() -> list[object]:
    """What a process cannot take over from another: its code, its rights, and what it can reach."""
    own = os.stat(__file__)  # An installer replaces every file, so one of them tells.
    return [
        *(sys.prefix, __file__, own.st_ino, own.st_mtime_ns, sys.getfilesystemencoding()),
        *(os.environ.get(name, "") for name in ("PYTHONPATH", "PYTHONHOME", "LC_ALL", "LANG")),
        *(os.geteuid(), os.getegid(), sorted(os.getgroups()), os.stat("/").st_ino),
        *(os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid", "user")),
    ]


def _suits(arguments: list[str]) -> bool:
    """Only this process is in its terminal's foreground, so only it can ask a person anything."""
    if not arguments:
        return "_BACKOUT_COMPLETE" in os.environ
    if _SIGNING in os.environ or any(a.startswith("--key") for a in arguments):
        return False
    if arguments[0] in _ASK_AT_A_TERMINAL:
        return not os.isatty(0) or (
            arguments[0] != "select" and not {"--json", "--no-wait"}.isdisjoint(arguments)
        )
    return arguments[0] in _NEVER_ASK


def _hand_over(connection: _socket.socket, arguments: list[str]) -> bool:
    home, folder = find_home(), None
    os.umask(umask := os.umask(0o077))
    try:
        connection.settimeout(2)
        try:
            connection.connect(socket_path(home, SOCKET))
        except (FileNotFoundError, ConnectionRefusedError):
            wire.ask_once(home, {"op": "warm"}, timeout=0.5)  # For the next command.
            return False
        request = {
            "arguments": arguments,
            "env": dict(os.environ),
            "umask": umask,
            "streams": [[s.encoding, s.errors] for s in (sys.stdin, sys.stdout, sys.stderr)],
            "surroundings": surroundings(),
        }
        connection.sendall(wire.encode(request))
        if connection.recv(1) != TAKEN:
            return False
        folder = os.open(".", os.O_RDONLY)
        given = b"".join(each.to_bytes(4, sys.byteorder) for each in (0, 1, 2, folder))
        connection.sendmsg([TAKEN], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, given)])
        connection.settimeout(None)
        return True
    except (OSError, wire.WorkerError):
        return False
    finally:
        if folder is not None:
            os.close(folder)
