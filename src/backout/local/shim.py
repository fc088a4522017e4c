"""Stands in for a tool: tells the worker, runs the real program, and tells the worker again."""

import os
import sys

from backout.local.child import Child, become
from backout.local.hook_state import is_off
from backout.local.run import NOT_RUN
from backout.local.shim_folder import real_program
from backout.local.tools import all_tools
from backout.local.wire import WorkerError, ask, new_id, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KEPT_OUTPUT = 8 << 20


def main() -> None:
    """The arguments are the package's folder, the home, the tool, and the tool's own."""
    home, tool, *arguments = sys.argv[2:]
    program = real_program(tool, os.environ.get("PATH", os.defpath))
    if program is None:
        say(f"{tool}: command not found")
        sys.exit(127)
    if is_off(home, os.environ):
        become([program, *arguments], dict(os.environ))
    spool = _Spool(home)
    try:
        code = _record(home, tool, [program, *arguments], spool)
    except (WorkerError, OSError) as error:
        say(f"{tool} did not run. {error}")
        code = NOT_RUN
    except KeyboardInterrupt:
        code = 130
    finally:
        spool.remove()
    os._exit(code)  # Nothing is buffered, and an orderly shutdown takes milliseconds.


class _Spool:
    """Copies of streams that both the worker and the tool must read."""

    def __init__(self, home: str) -> None:
        self.folder = os.path.join(home, "store", "tmp")
        self.files: list[str] = []

    def copy(self, source: str | int) -> str:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        self.files.append(path := os.path.join(self.folder, f"spool-{new_id()}"))
        with (
            open(source, "rb", closefd=source != 0) as stream,
            open(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as copy,
        ):
            while chunk := stream.read(1 << 20):
                copy.write(chunk)
        return path

    def argument(self, word: str) -> str:
        head, found, number = word.partition("/dev/fd/")
        if found and number.isdigit() and int(number) > 2 and os.path.exists(found + number):
            return head + self.copy(found + number)
        return word

    def remove(self) -> None:
        for path in self.files:
            os.unlink(path)


def _record(home: str, tool: str, argv: list[str], spool: _Spool) -> int:
    argv = [spool.argument(word) for word in argv]
    row = all_tools(home).get(tool)
    stdin = spool.copy(0) if row and row.takes_file_on_stdin(argv) else None
    reader, writer = os.pipe()
    child, call = Child(stdout=writer), new_id()
    os.close(writer)
    request: dict[str, Any] = {
        "op": "call.begin",
        "id": call,
        "tool": tool,
        "argv": argv,
        "stdin": stdin,
    }
    request |= {"cwd": os.getcwd(), "step": os.environ.get("BACKOUT_STEP")}
    request |= {"env": dict(os.environ), "pid": os.getpid(), "child": child.pid}
    intent = ask(home, request, meanwhile=child.get_ready)
    if intent is None and not spool.files:
        child.dismiss()
        become(argv, dict(os.environ))
    if intent is None:
        child.start(argv, dict(os.environ), stdin)
        return child.wait()

    code, output = _before_running(intent), b""
    if code is None:
        env = {**os.environ, **intent["env"]}
        child.start(intent["argv"] or argv, env, stdin, intent["wants_stdout"])
        output = _relay(reader) if intent["wants_stdout"] else b""
        code = child.wait()
    else:
        child.dismiss()
    ending = {"op": "call.end", "id": call, "exit_code": code, "stdout": os.fsdecode(output)}
    try:
        # A worker that has restarted meanwhile no longer has the credentials.
        ask(home, {**ending, "env": dict(os.environ)})
    except WorkerError as error:
        say(f"{tool} ran, but what it changed is not recorded yet. {error}")
    return code


def _before_running(intent: "dict[str, Any]") -> int | None:
    """Replay what the real tool said while it planned. Returns an exit code if it must not run."""
    _write(1, os.fsencode(intent["show"]))
    if intent["failure"]:
        _write(2, os.fsencode(intent["failure"][1]))
        return int(intent["failure"][0])
    if intent["prompt"]:
        _write(1, os.fsencode(intent["prompt"]))
        answer = b""
        while (byte := os.read(0, 1)) not in (b"", b"\n"):
            answer += byte
        if answer.strip() != b"yes":
            say("The answer was not yes, so nothing was changed.")
            return 1
    return None


def _relay(reader: int) -> bytes:
    kept = bytearray()
    while chunk := os.read(reader, 1 << 16):
        kept += chunk[: max(0, _KEPT_OUTPUT - len(kept))]
        if not _write(1, chunk):
            break
    os.close(reader)
    return bytes(kept)


def _write(descriptor: int, data: bytes) -> bool:
    """False if nobody reads it any more."""
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except BrokenPipeError:
        return False
    return True
