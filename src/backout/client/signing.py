"""The input of each approving signal, with its signature."""

import asyncio
import os
from typing import TypeVar

from backout.connection import ssh
from backout.model.approvals import Act, statement
from backout.model.signals import Signed

Key = str | os.PathLike[str] | None
"""An SSH private key's file, the .pub of a key in the ssh-agent, or "auto"."""
_Signal = TypeVar("_Signal", bound=Signed)


def chosen_key(key: Key) -> str | None:
    """None if the approval goes unsigned."""
    return os.fspath(key) if key is not None else os.environ.get(ssh.KEY_VARIABLE) or None


async def signed(given: _Signal, act: Act, workflow: str, question: str, key: str) -> _Signal:
    message = statement(act, workflow, question, given.by, getattr(given, "reason", ""))
    return given.model_copy(update={"signature": await asyncio.to_thread(ssh.sign, message, key)})
