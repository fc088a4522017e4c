"""Keeps steps and agents from approving their own work by accident."""

import getpass
import os

from backout.local.agents import AGENTS, agent_named
from backout.model.errors import Refused

MARKERS = {"BACKOUT_STEP": "a step"} | {agent_named(name).marker: AGENTS[name] for name in AGENTS}


def inside() -> str | None:
    """The step or agent that this process runs in, if any."""
    return next((what for name, what in MARKERS.items() if os.environ.get(name)), None)


def approver(by: str | None) -> str:
    """The name to record. Raises unless a person may be running this."""
    if what := inside():
        raise Refused(
            f"This cannot be done from inside {what}. A person runs it in their own terminal."
        )
    return user_name(by)


def user_name(by: str | None = None) -> str:
    if by is not None:
        return by
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
