"""What hooks keep in the home, as plain files that can be read while no worker runs.

agents/hook                  the script that the agents' settings call
agents/shell.sh              what BASH_ENV names, for agents that have no better way
agents/AGENT/workspaces      the enabled workspaces, one a line
agents/AGENT/subagents/ID    the session that a subagent works for, if its hooks do not say
agents/conversations/NAME    a conversation's workspace, and after a NUL the enabled one if it is
                             in a worktree of that; its age is the conversation's
agents/plans/NAME            the rollback that a conversation was last shown, and its code
agents/shells/KEY            puts the shims first on PATH for one conversation's commands
agents/starts/NAME           whether a conversation's next shell must say that it starts
agents/idle                  while it exists, no hook after a batch of calls has a step to close
agents/paused                while it exists nothing is recorded; it holds who paused
agents/gaps                  earlier pauses, one JSON line each
"""

import os

from backout.local.agents import AGENTS
from backout.local.home import make_private

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

CONVERSATION_VARIABLE = "BACKOUT_CONVERSATION"


def state_path(home: str, *parts: str) -> str:
    return os.path.join(home, "agents", *parts)


def read_state(home: str, *parts: str) -> str:
    try:
        with open(state_path(home, *parts), "rb") as stream:
            return os.fsdecode(stream.read())
    except FileNotFoundError:
        return ""


def write_state(home: str, *parts: str, text: str, mode: int = 0o600) -> None:
    """Whole or not at all, since hooks read it at any moment."""
    path = state_path(home, *parts)
    make_private(home)
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    draft = f"{path}.{os.getpid()}.new"
    with open(os.open(draft, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, mode), "wb") as stream:
        stream.write(os.fsencode(text))
    os.replace(draft, path)


def remove_state(home: str, *parts: str) -> None:
    if os.path.exists(path := state_path(home, *parts)):
        os.unlink(path)


def is_paused(home: str) -> bool:
    return os.path.exists(state_path(home, "paused"))


def enabled_workspaces(home: str, agent: str) -> list[str]:
    return [line for line in read_state(home, agent, "workspaces").split("\n") if line]


def workspace_holding(workspaces: list[str], folder: str) -> str | None:
    """The innermost one, or else its counterpart in a linked worktree of its repository."""
    return recorded_as(workspaces, folder)[0]


def recorded_as(workspaces: list[str], folder: str) -> tuple[str | None, str | None]:
    """The folder's workspace, and the one of `workspaces` that has it recorded."""
    folder = os.path.realpath(folder)
    found = {each: each for each in workspaces if _is_inside(folder, each)}
    if workspaces and not found:
        top, shared = _repository(folder)
        for each in workspaces if os.path.isfile(f"{top}/.git") and shared else ():
            its_top, its_shared = _repository(each)
            counterpart = top + each.removeprefix(its_top) if its_shared == shared else top
            if (its_shared == shared or _is_inside(shared, each)) and _is_inside(
                folder, counterpart
            ):
                found[counterpart] = each
    innermost = max(found, key=len, default=None)
    return innermost, found.get(innermost or "")


def conversation_workspace(home: str, enabled: list[str], conversation: str) -> str | None:
    """None unless it is still enabled. A worktree stays so when a step removes it."""
    known = read_state(home, "conversations", conversation).split("\0")
    return known[0] if known[-1] in enabled or known[0] in enabled else None


def is_off(home: str, env: "Mapping[str, str]") -> bool:
    """Whether this is the shell of a conversation that is not recorded any more, or not now."""
    if "BACKOUT_STEP" in env or not (conversation := env.get(CONVERSATION_VARIABLE)):
        return False
    agent = next((agent for agent in AGENTS if conversation.startswith(agent)), "")
    enabled = enabled_workspaces(home, agent)
    return is_paused(home) or not conversation_workspace(home, enabled, conversation)


def _is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _repository(folder: str) -> tuple[str, str]:
    """The top of its working tree, and the `.git` that all worktrees share. Empty if unknown."""
    while folder and not os.path.lexists(f"{folder}/.git"):
        folder = folder.rpartition("/")[0]
    try:
        if os.path.isdir(marker := f"{folder}/.git"):
            return folder, os.path.realpath(marker)
        own = _named_in(marker)
        # A submodule has no such files, and a copy of a worktree is not the one that they name.
        is_linked = _named_in(f"{own}/gitdir") == marker
        return folder, _named_in(f"{own}/commondir") if is_linked else ""
    except (OSError, ValueError):
        return folder, ""


def _named_in(path: str) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
        named = os.fsdecode(stream.read(8192) or b"").removeprefix("gitdir: ").rstrip("\r\n")
    return os.path.realpath(os.path.join(os.path.dirname(path), named))
