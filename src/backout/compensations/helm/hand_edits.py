"""Edits by hand that were older than the step, and that Helm overwrote.

No revision holds them, so a rollback alone would leave a scaled-up service at the chart's size.
"""

from collections.abc import Iterator

from backout.compensations.helm.releases import Release
from backout.compensations.kubernetes.cluster import Cluster, unless_refused
from backout.compensations.kubernetes.fields import ABSENT, FieldEdit, edits, merge_patch, put_back
from backout.compensations.kubernetes.objects import Json, Ref, portable, present
from backout.compensations.kubernetes.ownership import controllers, writers
from backout.compensations.kubernetes.undo import hand_back
from backout.compensations.shared.waiting import attempts


def overwritten(before: Release, now: Release) -> list[str]:
    return [
        f"{Ref.of(live)} ({edit.name})"
        for saved, live in _pairs(before, now)
        for edit in _lost(saved, live)
    ]


def restore(cluster: Cluster, before: Release, now: Release) -> None:
    for saved, live in _pairs(before, now):
        for _ in attempts():
            if not (lost := _lost(saved, live)):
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
