"""Puts the shims first on PATH for the commands of one conversation."""

import os
from shlex import quote

from backout.local import hook_start
from backout.local import hook_state as state
from backout.local.agents import AGENTS, agent_named
from backout.local.agents.base import Agent
from backout.local.shim_folder import step_variables

AGENT_PID_VARIABLE = "BACKOUT_AGENT_PID"
_NOT_A_HOOK = 'case ${BASH_EXECUTION_STRING-} in "[ ! -e "*/agents/hook*) return ;; esac\n'
"""A hook's own shell may read the script too. It must not look like one of the agent's commands."""


def shell_script(home: str) -> str:
    return state.state_path(home, "shell.sh")


def install_shell_script(home: str) -> None:
    """Every bash under the agent reads it. Outside an enabled workspace it finds no script."""
    shells = quote(state.state_path(home, "shells"))
    text = "".join(
        f'if [ -f {shells}/"{key}" ]; then . {shells}/"{key}"; fi\n'
        for agent in AGENTS
        for key in agent_named(agent).shell_keys
    )
    state.write_state(home, "shell.sh", text=text)


def prepare_shell(home: str, agent: Agent, kind: str, conversation: str) -> dict[str, str]:
    """Returns a warning for the person if the shims cannot be put there."""
    pid = os.environ.get(AGENT_PID_VARIABLE) or str(os.getppid())
    if kind != "end":
        os.makedirs(state.state_path(home, "starts"), 0o700, exist_ok=True)
    else:
        state.remove_state(home, "starts", conversation)
    for name in agent.script_names(conversation, pid) if agent.shell_keys else ():
        if kind == "end":
            state.remove_state(home, "shells", name)
        else:
            state.write_state(home, "shells", name, text=_NOT_A_HOOK + _script(home, conversation))
    if kind == "start" and (path := os.environ.get(agent.env_file_variable)):
        with open(path, "ab") as stream:
            stream.write(os.fsencode("\n" + _script(home, conversation)))
    if kind == "start" and agent.start_command and not reaches_shims(home):
        advice = how_to_start(home, agent)
        return {"warn": f"Backout records files here, but not infrastructure commands. {advice}"}
    return {}


def how_to_start(home: str, agent: Agent) -> str:
    command = f"BASH_ENV={quote(shell_script(home))} {agent.start_command}"
    return f"Start {AGENTS[agent.name]} as: {command}"


def command_variables(home: str, conversation: str) -> dict[str, str]:
    env = dict(os.environ)
    if env.get("BASH_ENV") == shell_script(home):
        del env["BASH_ENV"]
    return step_variables(home, env) | {state.CONVERSATION_VARIABLE: conversation}


def _script(home: str, conversation: str) -> str:
    added = command_variables(home, conversation)
    # These are the shell's own, and the script that BASH_ENV names adds to them.
    for name in ("PATH", "PYTHONPATH", "NODE_OPTIONS"):
        del added[name]
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in added.items())
    # The user's own BASH_ENV may be what reads this, and must not be read again from here.
    return f'{hook_start.script(home, conversation)}{exports}BACKOUT_BASH_ENV= . "$BASH_ENV"\n'


def reaches_shims(home: str) -> bool:
    return os.environ.get("BASH_ENV", "").startswith(os.path.join(home, ""))
