"""Changes that Backout lists for a person and never reverses."""

import hashlib
from typing import Literal

from backout.model.change import Finding, Target
from backout.model.text import printable


def manual(
    label: str,
    why: str,
    *,
    command: str | None = None,
    change_id: str | None = None,
    reversibility: Literal["manual", "irreversible"] = "manual",
    target: Target | None = None,
    details: str = "",
) -> Finding:
    """A finding with no undo. `details` stays in the home, and `backout diff` shows it."""
    digest = hashlib.sha256(printable(label).encode()).hexdigest()[:12]
    return Finding(
        kind="manual",
        id=change_id or f"{reversibility}:{digest}",
        effect="other",
        label=label,
        reverse="cannot be undone" if reversibility == "irreversible" else "review by hand",
        reversibility=reversibility,
        notes=(why,),
        target=target,
        manual_command=command,
        data={"details": details},
    )
