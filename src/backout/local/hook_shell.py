"""Puts the shims first on PATH for the commands of one conversation."""

import os
from shlex import quote

from backout.local import hook_state as state
from backout.local.tools import step_variables

AGENT_PID_VARIABLE = "BACKOUT_AGENT_PID"


def shell_script(home: str) -> str:
    return state.state_path(home, "shell.sh")


def install_shell_script(home: str) -> None:
    """Every bash under the agent reads it. Outside an enabled workspace it finds no script."""
    shells = quote(state.state_path(home, "shells"))
    text = "".join(
        f'if [ -f {shells}/"{key}" ]; then . {shells}/"{key}"; fi\n'
        for key in ("codex-${CODEX_SESSION_ID:-${CODEX_THREAD_ID-}}", "gemini${GEMINI_CLI:+-$PPID}")
    )
    state.write_state(home, "shell.sh", text=text)


def prepare_shell(home: str, agent: str, kind: str, conversation: str) -> dict[str, str]:
    """Returns a warning for the person if the shims cannot be put there."""
    # Gemini's commands are told nothing of their conversation, but they are its children.
    pid = os.environ.get(AGENT_PID_VARIABLE) or os.getppid()
    key = f"gemini-{pid}" if agent == "gemini" else conversation
    if kind == "end":
        state.remove_state(home, "shells", key)
    elif agent != "claude-code":
        state.write_state(home, "shells", key, text=_script(home, conversation))
    elif kind == "start" and (path := os.environ.get("CLAUDE_ENV_FILE")):
        with open(path, "ab") as stream:
            stream.write(os.fsencode("\n" + _script(home, conversation)))
    if agent == "gemini" and kind == "start" and not _reaches_shims(home):
        return {
            "warn": "Backout records files here, but not infrastructure commands. Start Gemini "
            f"CLI as: BASH_ENV={quote(shell_script(home))} gemini"
        }
    return {}


def _script(home: str, conversation: str) -> str:
    env = dict(os.environ)
    if env.get("BASH_ENV") == shell_script(home):
        del env["BASH_ENV"]
    added = step_variables(home, env) | {state.CONVERSATION_VARIABLE: conversation}
    # The shell's PATH is its own, and the script that BASH_ENV names puts the shims before it.
    del added["PATH"]
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in added.items())
    # The user's own BASH_ENV may be what reads this, and must not be read again from here.
    return f'{exports}BACKOUT_BASH_ENV= . "$BASH_ENV"\n'


def _reaches_shims(home: str) -> bool:
    return os.environ.get("BASH_ENV", "").startswith(os.path.join(home, ""))
