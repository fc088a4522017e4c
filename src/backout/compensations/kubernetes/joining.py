"""One change for two changes to an object, so that its undo writes no state between them."""

from collections.abc import Sequence
from typing import Any

from backout.compensations.context import Context
from backout.compensations.kubernetes import findings
from backout.compensations.kubernetes.cluster import Cluster, reach
from backout.compensations.kubernetes.fields import clashes, edits, merge_patch, put_back
from backout.compensations.kubernetes.kinds import HOLDERS, SERVICE
from backout.compensations.kubernetes.objects import Json, Ref, portable, present, settings
from backout.compensations.kubernetes.ownership import (
    controllers,
    drift,
    handed_back,
    managers,
    with_injected,
    writers,
)
from backout.compensations.kubernetes.writes import states_of
from backout.model.change import Finding
from backout.model.text import listed


def join(older: Finding, newer: Finding, context: Context, *, force: bool) -> Finding | None:
    assert newer.target
    (first, left), (met, last) = states_of(older, context), states_of(newer, context)
    if left is None or met is None:
        return None if left or met else _across_a_deletion(older, newer, context)
    if Ref.of(left) != Ref.of(met):
        return None  # Another API version may have other fields.
    same, release = findings.same_object(left, met, context), findings.release_of(newer.target, met)
    if first is None:
        start, theirs = None, [edit.name for edit in drift(left, met)]
    else:
        start, theirs = rewound(met, first, left)
    theirs += [] if same else ["the whole object"]
    if release in context.selected and not (first and last):
        return None  # The release's undo expects the object as Helm left it.
    by_helm = release in context.selected and same and start and _is_helms(met, first, left)
    if theirs and not (force or by_helm):
        return None
    if start and last:
        whole = findings.updated(newer.target, start, last, context)
    elif start:
        whole = findings.deleted(newer.target, start, context)
    elif last:
        whole = findings.created(newer.target, last, context)
    elif Ref.of(met).type in HOLDERS and not _held_only_ours(newer, context):
        return None
    else:
        whole = findings.came_and_went(newer.target, met, context)
    more = {
        "between": [*theirs, *newer.data.get("between", ())],
        "parts": [*parts_of(older), *parts_of(newer)],
        "held": newer.data.get("held"),
    }
    return whole.model_copy(update={"data": whole.data | more}) if whole.reversible else None


def parts_of(change: Finding) -> list[Any]:
    """References to the states before and after each change that it stands for, oldest first."""
    return list(change.data.get("parts") or [[change.data.get("before"), change.data.get("after")]])


def changed_between(change: Finding, thing: object) -> list[str]:
    """What a joined change overrides, as a problem for `judge_drift`."""
    names = dict.fromkeys(change.data.get("between", ()))
    return [f"{thing} was changed between the steps ({listed(names)})"] if names else []


def rewound(state: Json, before: Json, after: Json) -> tuple[Json, list[str]]:
    """A later `state` without a change, and the change's fields that others had written since."""
    before, after = (with_injected(each, state, since=after) for each in (before, after))
    touched = list(edits(settings(before), settings(after)))
    clashing = [edit for edit in touched if clashes(edit, state)]
    result = put_back(state, before, (e for e in touched if not (e.bookkeeping and e in clashing)))
    result["metadata"]["managedFields"] = list(filter(None, handed_back(before, after, state)))
    return result, [edit.name for edit in clashing if not edit.bookkeeping]


def in_place(cluster: Cluster, old: Json, new: Json) -> Json | None:
    """`new`, which replaced `old`, with that one's settings. None if the server would refuse."""
    if not present(cluster.get(Ref.of(new))) or Ref.of(old) != Ref.of(new):
        return None
    chosen = [
        edit
        for edit in edits(portable(old), portable(new))
        if not any((w := writers(s, edit.path)) and w <= controllers(s) for s in (old, new))
    ]
    if Ref.of(old).type == SERVICE and "f:clusterIP" in str(managers(old)):
        chosen += edits(old["spec"], new["spec"], ("spec",))
    wanted = put_back(new, old, chosen)
    if not cluster.accepts(Ref.of(new), merge_patch(settings(new), settings(wanted))):
        return None
    own = {name: old["metadata"].get(name) for name in ("uid", "managedFields")}
    return wanted | {"metadata": wanted["metadata"] | own}


def _across_a_deletion(older: Finding, newer: Finding, context: Context) -> Finding | None:
    assert newer.target
    old, new = states_of(older, context)[0], states_of(newer, context)[1]
    if old is None or findings.release_of(newer.target, old) in context.selected:
        return None
    if new and not (old := in_place(reach(newer.target, context), old, new)):
        return None
    whole = findings.updated(newer.target, old, new, context) if new else older
    more = {"between": newer.data.get("between", [])}
    return whole.model_copy(update={"data": whole.data | more}) if whole.reversible else None


def _is_helms(state: Json, before: Json, after: Json) -> bool:
    """Whether only Helm overwrote the change's fields. The release's undo then settles them."""
    touched = edits(settings(before), settings(after))
    clashing = (edit for edit in touched if clashes(edit, state) and not edit.bookkeeping)
    return all(writers(state, edit.path) == {"helm"} for edit in clashing)


def _held_only_ours(deletion: Finding, context: Context) -> bool:
    """Otherwise the namespace or definition must come back, for what went with it."""
    held: Sequence[str] | None = deletion.data.get("held")
    return held is not None and all(
        each in context.selected and [c.effect for c in context.recorded(each)[:1]] == ["create"]
        for each in held
    )
