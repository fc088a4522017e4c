"""Edits by hand that were older than the step, and that Helm overwrote.

No revision holds them, so a rollback alone would leave a scaled-up service at the chart's size.
"""

from collections.abc import Iterator

from backout.compensations.helm.releases import Release
from backout.compensations.kubernetes.cluster import Cluster, ServerRefused
from backout.compensations.kubernetes.fields import ABSENT, FieldEdit, edits, merge_patch, put_back
from backout.compensations.kubernetes.objects import Json, Ref, portable, present
from backout.compensations.kubernetes.ownership import controllers, writers
from backout.compensations.kubernetes.undo import ATTEMPTS, hand_back


def overwritten(before: Release, now: Release) -> list[str]:
    return [
        f"{Ref.of(live)} ({edit.name})"
        for saved, live in _pairs(before, now)
        for edit in _lost(saved, live)
    ]


def restore(cluster: Cluster, before: Release, now: Release) -> None:
    for saved, live in _pairs(before, now):
        for _ in range(ATTEMPTS):
            if not (lost := _lost(saved, live)):
                break
            patch = merge_patch(portable(live), put_back(portable(live), portable(saved), lost))
            try:
                hand_back(cluster, cluster.patch(live, patch), saved, live)
                break
            except ServerRefused as error:
                if error.status != 409:
                    raise
            live = present(cluster.get(Ref.of(live))) or saved


def _pairs(before: Release, now: Release) -> Iterator[tuple[Json, Json]]:
    standing = {Ref.of(each): each for each in now.objects}
    for saved in before.objects:
        if live := standing.get(Ref.of(saved)):
            yield saved, live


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
