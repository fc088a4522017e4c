"""What a task's search attributes say: its state, and the resources that it touched."""

import json
import re
from collections.abc import Iterable, Sequence

from backout.model.change import UNCHANGED, Change
from backout.model.entries import Outcome, StepResult
from backout.model.ledger import Ledger, Step
from backout.model.search import KEYWORD_BYTES, LIST_BYTES
from backout.model.task import Progress
from backout.model.text import safe_part

_BUCKET = re.compile(r"aws:s3-(?:bucket:|[a-z-]+:s3://)([\w.-]+)")
_AWS_PLACE = re.compile(r"(?::[a-z]{2,4}(?:-[a-z]+)+-\d+)?(?::\d{12})?$")
_ENDS_WITH_A_TAG = ("kubernetes", "helm", "terraform", "docker")
_UNNAMED = ("manual", "irreversible", "left-behind")
_FAMILY_BYTES, _FAMILIES = 40, 30


def state_of(progress: Progress) -> str:
    if progress.gates or (progress.held_by and progress.state == "running"):
        return "gated"
    if progress.outcome:
        return progress.outcome
    if progress.failed:
        return "failed"
    return "open" if progress.state == "running" else progress.state


def outcome_of(ledger: Ledger) -> Outcome | None:
    """What rollbacks have made of the task. None if its newest step is no rollback."""
    last = next((step for step in reversed(ledger.steps) if step.ran), None)
    if last is None or not last.rollback:
        return None
    if last.state != "done":
        return "undo-failed"
    own = [change for change in ledger.changes() if not change.undoes]
    if all(change.stands and not (change.undone_hunks or change.partly_undone) for change in own):
        return None
    left = any(change.stands and change.reversible and not change.backup for change in own)
    return "partly-undone" if left else "undone"


def ended_badly(step: Step | StepResult) -> bool:
    """An abort that cuts a step short is no failure."""
    return step.state in ("failed", "in_doubt") and not step.interrupted


def has_failed(ledger: Ledger) -> bool:
    own = [step for step in ledger.steps if not step.rollback and step.state != "denied"]
    return bool(own) and ended_badly(own[-1])


def touched(progress: Progress, changes: Iterable[Change], names: Sequence[str] = ()) -> list[str]:
    """The run's resources, with those of some more changes, whose `names` may be known."""
    workspace = progress.header.workspace if progress.header else ""
    new = [n for n in names or resources_of(changes, workspace) if n not in progress.resources]
    return fitted([*progress.resources, *new]) if new else progress.resources


def resources_of(changes: Iterable[Change], workspace: str) -> list[str]:
    """The names that a person would search for: ids without the parts that nobody knows."""
    names = (
        name
        for change in changes
        if change.kind != UNCHANGED
        for name in (_name(change, workspace), *change.touches)
    )
    return fitted(filter(None, names))


def fitted(names: Iterable[str]) -> list[str]:
    """As many as an attribute holds. `FAMILY:*` stands for those that were left out.

    The family that takes the most room loses its newest, so that a thousand parameters
    do not push out one bucket, and one more of them changes nothing.
    """
    families: dict[str, dict[str, int]] = {}
    cut: set[str] = set()
    for name in names:
        family = name.partition(":")[0]
        if (
            len(family) > _FAMILY_BYTES
            or not family.isascii()
            or (family not in families and len(families) >= _FAMILIES)
        ):
            family = "other"
        kept = families.setdefault(family, {})
        if name == f"{family}:*" or len(name.encode()) > KEYWORD_BYTES or len(kept) > 200:
            cut.add(family)
        else:
            kept[name] = len(json.dumps(name)) + 1
    sizes = {family: sum(kept.values()) for family, kept in families.items()}
    while sum(sizes.values()) + sum(len(json.dumps(family)) + 3 for family in cut) > LIST_BYTES:
        if not sizes[largest := max(sizes, key=sizes.__getitem__)]:
            return ["other:*"]
        sizes[largest] -= families[largest].popitem()[1]
        cut.add(largest)
    return [
        name
        for family, kept in families.items()
        for name in (*kept, *[f"{family}:*"] * (family in cut))
    ]


def _name(change: Change, workspace: str) -> str | None:
    name = safe_part(change.id)
    family = name.partition(":")[0]
    if bucket := _BUCKET.match(name):
        return f"s3://{bucket[1]}"
    if family == "aws":
        whole = next((each for each in change.depends_on if name.startswith(f"{each}:")), name)
        return None if change.touches else _AWS_PLACE.sub("", whole, 1)
    if family in _ENDS_WITH_A_TAG and name.count(":") > 1:
        return name.rpartition(":")[0]
    # One name for all of them, or nearly every step would add an event to history.
    if family == "git" or name.startswith(f"file:{workspace.rstrip('/')}/"):
        return f"file:{workspace}"
    return None if family in _UNNAMED else name
