"""Python programs that reach infrastructure through a library, where no shim sees them."""

import os
import re

from backout.compensations.manual.rules import ProgramUse, SideEffect

_LONGEST_READ = 1 << 18
_IMPORT = r"(?:^|;)[ \t]*(?:from[ \t]+|import[ \t]+(?:[\w. ]+,[ \t]*){{0,20}})({})\b"
_LIBRARY = re.compile(
    _IMPORT.format(r"boto3|aioboto3|botocore|kubernetes|docker|google\.cloud|azure"), re.M
)
_RECORDS_ITSELF = re.compile(_IMPORT.format("backout"), re.M)


def effect(use: ProgramUse, cwd: str) -> SideEffect | None:
    name, source = _program(use, cwd)
    library = _LIBRARY.search(source)
    if not library or _RECORDS_ITSELF.search(source):
        return None
    return SideEffect(
        f"ran {name}, which uses {library[1]}",
        "Its calls are not recorded, so whatever they changed has no undo. To record them, use "
        "the command-line tool, or boto3 inside task.step.",
    )


def _program(use: ProgramUse, cwd: str) -> tuple[str, str]:
    """A name for the program, and its source where that can be read."""
    path = use.command.words[0]
    if use.name == "python":
        path = [*use.operands("-W -X"), ""][0]
        options = use.args[: use.args.index(path)] if path else use.args
        if "-c" in options:
            return "Python code", path
        if not path or "-" in options:
            return "Python code", use.command.piped_text() or ""
    elif not path.endswith(".py"):
        return "", ""
    file = os.path.join(cwd, use.command.folder, path)
    # Opening a pipe or a device could wait for ever.
    if not os.path.isfile(file):
        return "", ""
    try:
        with open(file, errors="replace") as text:
            return os.path.basename(path), text.read(_LONGEST_READ)
    except OSError:
        return "", ""
