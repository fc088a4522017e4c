"""`/rollback`, typed in an agent. A client answers it, since the worker approves nothing."""

import os
import sys

from backout.local import hook_state as state
from backout.local import wire
from backout.local.agents import AGENTS, agent_named
from backout.local.agents.base import Agent
from backout.local.hook_input import Fields, required

NOT_YOURS = (
    "Backout: only a person may approve, confirm, widen limits, or change what is recorded. "
    "Tell the user what you need, and wait for them."
)


def typed_words(prompt: object) -> list[str] | None:
    """What follows `/rollback`, if the prompt is that command."""
    words = prompt[:4000].split() if isinstance(prompt, str) else []
    return words[1:] if words[:1] == ["/rollback"] else None


def approves(prompt: object) -> bool:
    words = typed_words(prompt) or []
    return len(words) > 1 and words[0].lower() in ("confirm", "approve")


def sends_an_approval(agent: Agent, payload: Fields) -> bool:
    """A tool that schedules a prompt, or sends one to an agent, would pass for the person."""
    given = payload.get("tool_input")
    if not isinstance(given, dict) or required(payload, "tool_name") in agent.file_tools:
        return False
    return any(map(approves, given.values()))


def from_a_person(agent: Agent, payload: Fields) -> bool:
    """False if a step or an agent's command started this hook, or the agent that runs it."""
    marks = [agent_named(name).marker for name in AGENTS if name != agent.name]
    marks += ["BACKOUT_STEP", state.CONVERSATION_VARIABLE]
    return agent.is_typed(payload) and not any(map(os.environ.get, marks))


def answer(home: str, agent: Agent, asked: Fields) -> str:
    """It has the environment that the person started the agent with, and so their credentials."""
    import subprocess

    from backout.local.shim_folder import without_shims

    env = without_shims(os.environ) | {"BACKOUT_HOME": home}
    env.pop(agent.marker, None)
    done = subprocess.run(
        [sys.executable, "-P", "-m", "backout.agents.typed"],
        input=wire.encode({**asked, "width": _width(), "hint": agent.typing_hint}),
        capture_output=True,
        env=env,
        start_new_session=True,  # The agent has the terminal, so nothing may ask for a passphrase.
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise wire.WorkerError(said or "/rollback was interrupted.")
    return done.stdout.decode()


def _width() -> int:
    """The terminal's, less the margins that an agent draws."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            columns = os.get_terminal_size(terminal.fileno()).columns
    except OSError:
        columns = 0
    return max(min(columns or 80, 120), 50) - 6
