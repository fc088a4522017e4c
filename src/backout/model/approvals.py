"""What an approver signs, and what a workflow and its home say to each other about it.

A *question* is a short digest of one thing that is asked once. The approver works it out from what
they were shown, and the home from what it asked, so a signature fits only where the two agree.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Literal

from backout.model.base import Payload
from backout.model.entries import Gate, Header, Note
from backout.model.text import quote, safe_part

Act = Literal["approve", "confirm", "widen", "force-pass"]
Objection = Literal[
    "unsigned", "stranger", "not the owner", "mismatch", "not asked", "repeated", "bad settings"
]


class Claim(Payload):
    """An approval as a workflow received it. Nothing in it is trusted."""

    act: Act
    by: str
    signature: str | None = None
    reason: str = ""
    first_run: str = ""
    step: int = 0
    key: str = ""
    """The gate's."""
    plan: str = ""
    allow: tuple[str, ...] = ()


class Ruling(Payload):
    """What the home makes of a claim."""

    objection: Objection | None = None
    signed_with: str | None = None
    """The fingerprint of the key that proved the name. None if the name is only declared."""
    approvers: tuple[str, ...] = ()


def statement(
    act: Act | Literal["trust"], workflow: str, question: str, by: str, reason: str = ""
) -> bytes:
    """The bytes that are signed. A rollback's question is its plan's digest."""
    return _compact(["backout-approval-1", act, workflow, question, by, reason])


def gate_question(gate: Gate) -> str:
    """The deadline, to the microsecond, tells it from a gate of another task with the same id."""
    when = f"{gate.deadline.timestamp():.6f}"
    return _digest("gate", gate.step, gate.key, when, safe_part(gate.reason))


def hold_question(seed: str, step: int) -> str:
    return _digest("hold", seed, step)


def widen_question(seed: str, allow: Sequence[str]) -> str:
    return _digest("widen", seed, list(allow))


def block_question(seed: str, block: Note) -> str:
    when = f"{block.at.timestamp():.6f}" if block.at else ""
    return _digest("block", seed, when, block.by, block.text)


def proof_of(signed_with: str | None) -> str:
    """What a record says of an approver's name."""
    return f"name proved by key {signed_with}" if signed_with else "name only declared"


def proofs_of(names: Sequence[str], signed_with: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {proof_of(signed_with.get(name))}" for name in names)


def next_to_confirm(header: Header, confirmed_by: Sequence[str]) -> str | None:
    """Who must, if one person must."""
    return header.reviewer if set(confirmed_by) - {header.reviewer} else header.owner


def signing_options(by: str | None, approvers: Sequence[str]) -> str:
    """The end of a printed command that approves. `by` is who must, if one person must."""
    by = by or (approvers[0] if len(approvers) == 1 else None)
    return (f" --by {quote(by)}" if by else "") + (" --key auto" if approvers else "")


def approve_command(task: str, step: int, owner: str | None, approvers: Sequence[str]) -> str:
    return f"backout approve {step} --task {task}{signing_options(owner, approvers)}"


def key_option(by: str | None, approvers: Sequence[str]) -> str:
    """For a command that names nobody unless it must be signed."""
    return signing_options(by, approvers) if approvers else ""


def _digest(*parts: object) -> str:
    return hashlib.sha256(_compact(parts)).hexdigest()[:32]


def _compact(parts: Sequence[object]) -> bytes:
    text = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")
