"""The shell that a command runs in. It reports through files, so it needs no worker or terminal."""

from pathlib import Path
from shlex import quote

# The command prints into a pipe, since its own "> /dev/stderr" would empty a file. What it leaves
# in the background may hold that pipe for ever, so the rest of the output is awaited for a second.
_SCRIPT = """\
trap '' HUP; trap ': >"$1/interrupted"' INT; trap : QUIT
: >"$1/output"
exec 3> >(trap '' INT QUIT; command -p cat >>"$1/output")
bash -e -o pipefail "$1/command" >&3 2>&3 3>&-; code=$?
exec 3>&-
for _ in {1..50}; do kill -0 $! 2>/dev/null && command -p sleep 0.02 || break; done
echo $code >"$1/code"; exit $code
"""


def wrapper(folder: Path, umask: int) -> str:
    """It runs the folder's `command`, and writes `output`, `code` and perhaps `interrupted`."""
    return f"set -- {quote(str(folder))}; umask {umask:03o}\n{_SCRIPT}"
