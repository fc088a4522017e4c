"""A command's shell says that it really starts, if its step has waited, as at a permission prompt.

The worker removes the conversation's file in `agents/starts` when a command is announced. A shell
that starts at once makes it, empty. Failing that, the worker soon does, with the ticket in it.
"""

import os
import sys

from backout.local import hook_state as state
from backout.local import wire

_COMMAND = "BACKOUT_STARTING"
_SECONDS = 60


def script(home: str, conversation: str) -> str:
    """With no wait, it runs only what is built into the shell."""
    from shlex import quote

    from backout.local.shim_folder import bare_python

    path = quote(state.state_path(home, "starts", conversation))
    tell = f"{bare_python(__name__, home)} {quote(conversation)} </dev/null >/dev/null"
    command = f'{_COMMAND}="${{BASH_EXECUTION_STRING-${{ZSH_EXECUTION_STRING-}}}}"'
    return f"if [ -s {path} ]; then {command} {tell}; else true >|{path}; fi 2>/dev/null || true\n"


def announce(home: str, conversation: str, shell_text: str | None = None) -> None:
    """It never stops the command, whose before-state is on disk already."""
    try:
        if state.read_state(home, "starts", conversation):
            request = {"op": "hook.start", "conversation": conversation, "text": shell_text}
            wire.ask_once(home, request, timeout=_SECONDS)
        else:
            state.write_state(home, "starts", conversation, text="")
    except (OSError, wire.WorkerError):
        pass


def main() -> None:
    """The arguments are the package's folder, the home and the conversation."""
    announce(sys.argv[2], sys.argv[3], os.environ.get(_COMMAND, ""))
