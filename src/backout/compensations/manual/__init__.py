"""Changes that Backout lists for a person and never reverses."""

import hashlib
from collections.abc import Mapping
from typing import Literal

from backout.model.change import Effect, Finding, Target
from backout.model.text import printable


def manual(
    label: str,
    why: str,
    *notes: str,
    command: str | None = None,
    change_id: str | None = None,
    reversibility: Literal["manual", "irreversible"] = "manual",
    target: Target | None = None,
    details: str = "",
    effect: Effect = "other",
    data: Mapping[str, object] | None = None,
) -> Finding:
    """A finding with no undo. `details` stays in the home, and `backout diff` shows it."""
    digest = hashlib.sha256(printable(label).encode()).hexdigest()[:12]
    return Finding(
        kind="manual",
        id=change_id or f"{reversibility}:{digest}",
        effect=effect,
        label=label,
        reverse="cannot be undone" if reversibility == "irreversible" else "review by hand",
        reversibility=reversibility,
        notes=(why, *notes),
        target=target,
        manual_command=command,
        data={"details": details, **(data or {})},
    )
