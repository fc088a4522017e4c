"""The steps that the undos of objects and of releases share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from backout.compensations.context import Context
from backout.compensations.kubernetes.cluster import Cluster, ServerRefused
from backout.compensations.kubernetes.fields import merge_patch
from backout.compensations.kubernetes.kinds import NAMESPACE, SERVICE
from backout.compensations.kubernetes.objects import Json, Ref, portable, recreatable, uid
from backout.compensations.kubernetes.ownership import handed_back
from backout.compensations.shared.waiting import Wait, attempts
from backout.model.change import Finding
from backout.model.errors import DependencyError
from backout.model.text import listed

PATIENCE = 60.0
"""Seconds to wait for finalizers, and for a recreated definition to be served."""
_PAUSES = (0.02, 0.5)


def wait_until_gone(cluster: Cluster, old: Json) -> None:
    ref = Ref.of(old)

    def remains() -> Json | None:
        live = cluster.get(ref)
        return live if live and uid(live) == uid(old) else None

    wait = Wait(PATIENCE, pauses=_PAUSES, what=f"the deletion of {ref}")
    if live := wait.until(remains, lambda found: found is None):
        holding = live["metadata"].get("finalizers") or []
        why = "its contents" if ref.type == NAMESPACE else listed(holding) or "its grace period"
        raise DependencyError(
            f"{ref} is still being deleted, and waits for {why}. Roll back again when it is gone."
        )


def wait_until_served(cluster: Cluster, definition: Json) -> None:
    spec = definition["spec"]
    served = [f"{spec['group']}/{v['name']}" for v in spec["versions"] if v["served"]]
    kind = spec["names"]["kind"]
    wait = Wait(PATIENCE, pauses=_PAUSES, what=f"the cluster to serve {kind}")
    wait.until(lambda: all(kind in cluster.resources(each) for each in served))


def states_of(change: Finding, context: Context) -> list[Any]:
    """The saved states before and after the change. Each is None if the thing was absent."""
    saved = (change.data.get(side) for side in ("before", "after"))
    return [ref and context.blobs.get_json(ref) for ref in saved]


def recreate(cluster: Cluster, before: Json, live: Json | None, *, dry: bool) -> Json:
    if live:
        return cluster.patch(live, merge_patch(portable(live), portable(before)), dry=dry)
    with needing_its_holder():
        try:
            return cluster.create(recreatable(before), dry=dry)
        except ServerRefused as error:
            if error.status != 422 or Ref.of(before).type != SERVICE:
                raise
            return cluster.create(portable(before), dry=dry)


@contextmanager
def needing_its_holder() -> Iterator[None]:
    """A missing namespace, definition or service account may be recreated by another item."""
    try:
        yield
    except ServerRefused as error:
        early = "not found" in str(error) or "being terminated" in str(error)
        if error.status == 404 or (error.status == 403 and early):
            raise DependencyError(f"{error} Bring that back first.") from None
        raise


def hand_back(cluster: Cluster, written: Json, before: Json, after: Json | None) -> list[Json]:
    """Return the fields that the undo wrote to their earlier managers, and list those."""
    live: Json | None = written
    owners: list[Json] = []
    for _ in attempts():
        if live is None or uid(live) != uid(written):
            break
        owners = handed_back(before, after, live)
        # The values are back already. At worst the fields stay in Backout's name.
        with suppress(ServerRefused):
            cluster.patch(live, {"metadata": {"managedFields": owners}})
            break
        live = cluster.get(Ref.of(written))
    return list(filter(None, owners))
