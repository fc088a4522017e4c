"""One change for two changes to a release, so that Helm deploys no revision between them."""

from collections.abc import Iterator

from backout.compensations.context import Context
from backout.compensations.helm.comparing import has_other_history
from backout.compensations.helm.findings import between
from backout.compensations.helm.releases import Release
from backout.compensations.kubernetes.cluster import reach
from backout.compensations.kubernetes.findings import change_id, same_object
from backout.compensations.kubernetes.joining import in_place
from backout.compensations.kubernetes.kinds import JOB, POD
from backout.compensations.kubernetes.objects import Json, Ref
from backout.compensations.kubernetes.ownership import drift
from backout.compensations.kubernetes.with_release import advanced, edits_in, version
from backout.compensations.kubernetes.writes import states_of
from backout.model.change import Finding, Target


def join(older: Finding, newer: Finding, context: Context, *, force: bool) -> Finding | None:
    assert newer.target
    first, left, met, last = map(
        Release.load, states_of(older, context) + states_of(newer, context)
    )
    if first.storage != last.storage or has_other_history(first, last):
        return None
    theirs = list(_changed(newer.target, left, met, context))
    if theirs and not force:
        return None
    earliest, latest = first.by_ref, last.by_ref
    for ref in earliest.keys() & latest.keys():
        # Helm patches what exists, which fails part of the way if a field cannot be changed.
        remade = not same_object(earliest[ref], latest[ref], context)
        if remade and not in_place(reach(newer.target, context), earliest[ref], latest[ref]):
            return None
    whole = between(newer.target, newer.data["program"], first, last, context, joined=True)
    seen = [*left.objects, *met.objects, *passing(newer, context)]
    more = {
        "between": [*theirs, *newer.data.get("between", ())],
        "passing": context.blobs.put_json([each for each in seen if Ref.of(each) not in earliest]),
    }
    return whole and whole.model_copy(update={"data": whole.data | more})


def passing(change: Finding, context: Context) -> list[Json]:
    """The objects that revisions in between had, and the earliest did not."""
    return list(context.blobs.get_json(saved)) if (saved := change.data.get("passing")) else []


def _changed(target: Target, left: Release, met: Release, context: Context) -> Iterator[str]:
    """What happened between two calls of Helm, other than edits that are undone too."""
    if left.latest is None or met.latest is None:
        yield from () if left.latest is met.latest else ["it was installed or uninstalled"]
        return
    if not met.latest.stands_for(left.latest):
        yield f"revision {met.latest.number}"
    standing = met.by_ref
    for ref, recorded in left.by_ref.items():
        if found := standing.get(ref):
            own = change_id(target, ref)
            edits = edits_in(context.recorded(own) if own in context.selected else (), context)
            edits = [each for each in edits if version(each[0]) < version(found)]
            if drift(advanced(recorded, edits) or recorded, found, "helm"):
                yield str(ref)
        elif ref.type not in (JOB, POD):
            yield str(ref)
