"""The fields that Helm's rollback does not put back.

No revision holds an older edit by hand, so a scaled-up service would stay at the chart's size.
And Helm cannot remove what the server copied to another field, as it does a Secret's `stringData`
and a pod's `serviceAccountName`.
"""

from collections.abc import Iterator, Sequence

from backout.compensations.helm.releases import Release
from backout.compensations.kubernetes.cluster import Cluster, unless_refused
from backout.compensations.kubernetes.fields import (
    ABSENT,
    FieldEdit,
    at,
    edits,
    merge_patch,
    put_back,
)
from backout.compensations.kubernetes.kinds import JOB, POD
from backout.compensations.kubernetes.objects import Json, Ref, portable, present
from backout.compensations.kubernetes.ownership import controllers, drift, writers
from backout.compensations.kubernetes.writes import hand_back
from backout.compensations.shared.waiting import attempts

_ACCOUNT = ("serviceAccount", "serviceAccountName")


def overwritten(before: Release, now: Release, *undone: Release) -> list[str]:
    """Once Helm has rolled back, `undone` are the states that it was to leave nothing of."""
    return [
        f"{Ref.of(live)} ({edit.name})"
        for saved, live in _pairs(before, now)
        for edit in _lost(saved, live) or _missed(before, live, undone)
    ]


def restore(cluster: Cluster, before: Release, now: Release, *undone: Release) -> None:
    for saved, live in _pairs(before, now):
        for _ in attempts():
            if not (lost := _lost(saved, live) + _missed(before, live, undone)):
                break
            patch = merge_patch(portable(live), put_back(portable(live), portable(saved), lost))
            with unless_refused(409):
                hand_back(cluster, cluster.patch(live, patch), saved, live)
                break
            live = present(cluster.get(Ref.of(live))) or saved


def _pairs(before: Release, now: Release) -> Iterator[tuple[Json, Json]]:
    standing = now.by_ref
    return ((saved, standing[ref]) for ref, saved in before.by_ref.items() if ref in standing)


def _lost(saved: Json, live: Json) -> list[FieldEdit]:
    """Fields that a person had set, and that since then only Helm has written."""
    automatic = controllers(saved) | {"helm"}
    return [
        edit
        for edit in edits(portable(saved), portable(live))
        if edit.old is not ABSENT
        and writers(saved, edit.path) - automatic
        and writers(live, edit.path) <= {"helm"}
    ]


def _missed(before: Release, live: Json, undone: Sequence[Release]) -> list[FieldEdit]:
    """Fields that are still as an undone revision left them, and are nobody else's."""
    ref = Ref.of(live)
    saved = before.by_ref[ref]
    return [
        edit
        for edit in (() if ref.type in (JOB, POD) else drift(saved, live))
        if any(at(each.by_ref.get(ref), edit.path) == edit.new for each in undone)
        and writers(live, edit.path) <= {"helm"}
        and not writers(saved, edit.path) & controllers(saved)
        # After a failed upgrade, the saved objects are not those of the wanted revision.
        and (before.latest is before.in_use or edit.path[-1] in _ACCOUNT)
    ]
