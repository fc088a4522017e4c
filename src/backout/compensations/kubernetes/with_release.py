"""Edits to a Helm release's objects that are undone together with the release.

Undone by itself, an edit would bring back the value of a revision that is being undone too, and
the release would bring back the edit. So the release goes first, and both aim at each object's
earliest state.
"""

from collections.abc import Iterable
from typing import NamedTuple

from backout.compensations.context import Context
from backout.compensations.kubernetes.cluster import Cluster, unless_refused
from backout.compensations.kubernetes.fields import FieldEdit, clashes, edits, put_back
from backout.compensations.kubernetes.findings import same_object
from backout.compensations.kubernetes.joining import parts_of, rewound
from backout.compensations.kubernetes.objects import Json, Ref, is_kept, settings
from backout.compensations.kubernetes.ownership import drift
from backout.compensations.kubernetes.writes import states_of
from backout.model.change import Finding
from backout.model.errors import DependencyError, HeldBack
from backout.model.text import listed

_HELD = "it goes back with its Helm release, which was not undone"
Edit = tuple[Json, Json]
"""An object before and after one call."""


class CarriedObject(NamedTuple):
    earliest: Json
    """The object before the release's changes and before the edits."""
    latest: Json
    """The object after them all."""
    touched: list[FieldEdit]
    """What the edits wrote."""
    goes: bool
    """The release's undo deletes it."""

    @property
    def states(self) -> list[Json]:
        """Before and after, as if only the edited fields had ever changed."""
        return [put_back(self.latest, self.earliest, self.touched), self.latest]


def carried(change: Finding, context: Context) -> CarriedObject | None:
    """None unless its release is undone with it, and nobody else wrote its fields in between."""
    release = next((c.change for c in context.bundle if c.change.id == _release(change)), None)
    if release is None or change.kind != "kubernetes:update":
        return None
    ref, parts = Ref(*change.data["ref"]), edits_in([change], context)
    old, new = (_among(state["objects"], ref) for state in states_of(release, context))
    if not parts or not all(same_object(parts[0][0], each, context) for p in parts for each in p):
        return None
    touched = [edit for one, two in parts for edit in edits(settings(one), settings(two))]
    first, last = parts[0][0], parts[-1][1]
    if old is None:
        passing = context.blobs.get_json(p) if (p := release.data.get("passing")) else []
        made = any(same_object(first, each, context) for each in (*passing, new) if each)
        earliest, latest = first, advanced(new, parts) if new else last
        if not made or is_kept(last):
            return None
    else:
        earliest, latest = old, advanced(new or old, parts if new else ())
        for before, after in reversed([p for p in parts if version(p[0]) < version(old)]):
            earliest, theirs = rewound(earliest, before, after)
            if theirs:
                return None
    return CarriedObject(earliest, latest, touched, goes=old is None) if latest else None


def edits_in(changes: Iterable[Finding], context: Context) -> list[Edit]:
    """The updates that these stand for. Empty if the server's versions do not give their order."""
    updates = (each for each in changes if each.kind == "kubernetes:update")
    parts = [
        [*map(context.blobs.get_json, part)]
        for each in updates
        for part in parts_of(each)
        if all(part)
    ]
    return [(old, new) for old, new in parts] if all(version(old) for old, _ in parts) else []


def advanced(state: Json, parts: Iterable[Edit]) -> Json | None:
    """`state` after those edits that came later. None if someone wrote their fields first."""
    for before, after in [part for part in parts if version(part[0]) >= version(state)]:
        touched = list(edits(settings(after), settings(before)))
        if any(clashes(edit, state) for edit in touched if not edit.bookkeeping):
            return None
        state = put_back(state, after, touched)
    return state


def version(found: Json) -> int:
    text = str(found["metadata"].get("resourceVersion"))
    return int(text) if text.isdecimal() else 0


def note_release(release: Finding, context: Context, *, back: bool) -> None:
    """Tell the edits that the release has passed its check, and whether it is back yet."""
    context.memo[release.id] = back


def wait_for_release(change: Finding, context: Context) -> None:
    if not carried(change, context):
        return
    back = context.memo.get(_release(change))
    if back is None:
        raise HeldBack(_HELD)
    if not back:
        raise DependencyError("It goes back with its Helm release, which is not back yet.")


def hold_with_release(cluster: Cluster, change: Finding, after: Json, context: Context) -> None:
    """Raise if the edit lies on a revision that was selected, but stays deployed.

    A release that is held back is in no bundle, and is not among the chosen.
    """
    release = _release(change)
    if release not in context.selected or context.chosen(release):
        return
    states = (states_of(each, context)[1] for each in context.recorded(release))
    for record in (each for state in states if state for each in state["revisions"]):
        if _is_deployed(record) and version(record) < version(after):
            with unless_refused(403):
                if (live := cluster.get(Ref.of(record))) and version(live) == version(record):
                    raise HeldBack(_HELD)


def passing_through(change: Finding, saved: Json, context: Context) -> list[str]:
    """A note if a deleted object comes back with values that its release's undo then changes."""
    pending = context.chosen(_release(change))
    earliest = states_of(pending[-1].change, context)[0] if pending else None
    old = earliest and _among(earliest["objects"], Ref.of(saved))
    if names := listed(edit.name for edit in drift(old, saved)) if old else "":
        return [f"Until its Helm release is rolled back, it runs with the later {names}."]
    return []


def _is_deployed(record: Json) -> bool:
    return bool(record["metadata"]["labels"].get("status") == "deployed")


def _release(change: Finding) -> str:
    return change.data.get("release") or ""


def _among(objects: Iterable[Json], ref: Ref) -> Json | None:
    return next((each for each in objects if Ref.of(each) == ref), None)
