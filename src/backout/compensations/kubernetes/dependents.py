"""What Kubernetes itself deletes after an undo: the objects that an owner takes with it, and the
claims that a StatefulSet lets go."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from backout.compensations.kubernetes.cluster import Cluster, ServerRefused
from backout.compensations.kubernetes.contents import HeldObjects, stored_types
from backout.compensations.kubernetes.kinds import (
    CLAIM,
    HOLDERS,
    SECRET,
    SNAPSHOT,
    STATEFUL_SET,
    VOLUME,
)
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    controller_of,
    ordinals,
    owners_of,
    present,
    uid,
)
from backout.compensations.kubernetes.ownership import managers

_HOLD_DATA = (*HOLDERS, CLAIM, VOLUME, SNAPSHOT)
_WITHOUT_CONTROLLER = (SECRET[1], "ConfigMap")


def dependents(cluster: Cluster, doomed: Sequence[Json]) -> HeldObjects:
    """What goes with these, at any depth, but for what their controllers made and could remake."""
    found = HeldObjects()
    if not doomed:
        return found
    namespaces = {Ref.of(each).namespace for each in doomed}
    owned, found.unlisted = _owned(cluster, namespaces.pop() if len(namespaces) == 1 else "")
    going = {uid(each): each for each in doomed}
    while more := [o for o in owned if uid(o) not in going and _all_owners_in(going, o)]:
        theirs = (cluster.get(Ref.of(each)) for each in more if not _is_routine(each, going))
        found.add(HeldObjects(list(filter(None, map(present, theirs)))))
        going |= {uid(each): each for each in more}
    for each in doomed:
        found.add(dropped_claims(cluster, each, None))
    return found


def dropped_claims(cluster: Cluster, live: Json, wanted: Json | None) -> HeldObjects:
    """The claims that go if a StatefulSet becomes `wanted`, or with None is deleted.

    By name, since its controller adopts any claim of that name, and marks some only as they go.
    """
    ref = Ref.of(live)
    if ref.type != STATEFUL_SET:
        return HeldObjects()
    policy = (wanted or live)["spec"].get("persistentVolumeClaimRetentionPolicy") or {}
    leaving = sorted({*ordinals(live)} - {*ordinals(wanted)}) if wanted else [r"\d+"]
    if policy.get("whenScaled" if wanted else "whenDeleted") != "Delete" or not leaving:
        return HeldObjects()
    templates = (each["metadata"]["name"] for each in live["spec"].get("volumeClaimTemplates", ()))
    stems = "|".join(re.escape(f"{name}-{ref.name}") for name in templates)
    pattern = re.compile(f"(?:{stems})-(?:{'|'.join(map(str, leaving))})")
    like = Ref("v1", CLAIM[1], ref.namespace, "")
    try:
        claims = filter(present, list(cluster.every(like)))
    except ServerRefused:
        return HeldObjects(unread=[like.resource])
    return HeldObjects([each for each in claims if pattern.fullmatch(Ref.of(each).name)])


def is_collected(cluster: Cluster, found: Json) -> bool:
    """Whether the object names owners that are all gone, so that Kubernetes would delete it."""

    def stands(owner: Json) -> bool:
        ref = Ref(owner["apiVersion"], owner["kind"], Ref.of(found).namespace, owner["name"])
        try:
            live = present(cluster.get(ref))
        except ServerRefused:
            return False
        return live is not None and uid(live) == owner["uid"]

    return bool(owners_of(found)) and not any(map(stands, owners_of(found)))


def _all_owners_in(going: dict[str, Json], found: Json) -> bool:
    return all(owner["uid"] in going for owner in owners_of(found))


def _is_routine(found: Json, going: dict[str, Json]) -> bool:
    """A controller also adopts: what is older than its owner, or what a person wrote."""
    owner = controller_of(found)
    if not owner or owner["kind"] in _WITHOUT_CONTROLLER or Ref.of(found).type in _HOLD_DATA:
        return False
    born, owner_born = (o["metadata"]["creationTimestamp"] for o in (found, going[owner["uid"]]))
    return born >= owner_born and not any(_written_by_hand(found))


def _written_by_hand(found: Json) -> Iterator[bool]:
    for each in managers(found):
        by_person = each["manager"].startswith(("kubectl", "helm")) and not each.get("subresource")
        yield by_person and bool(each.get("fieldsV1", {}).keys() - {"f:metadata"})


def _owned(cluster: Cluster, namespace: str) -> tuple[list[Json], list[str]]:
    """The metadata of all that has an owner, and the types that could not be listed. Kubernetes
    has no query for an owner's dependents."""

    def of_type(like: Ref) -> list[Json] | None:
        try:
            return [each for each in cluster.every(like, names_only=True) if owners_of(each)]
        except ServerRefused as error:
            if error.status not in (403, 404, 503):
                raise
            return [] if error.status == 404 else None

    if namespace not in cluster.owned:
        types, unlisted = stored_types(cluster, namespace)
        with ThreadPoolExecutor(4) as pool:
            lists = list(pool.map(of_type, types))
        unlisted += (like.resource for like, one in zip(types, lists, strict=True) if one is None)
        cluster.owned[namespace] = [each for one in lists for each in one or ()], unlisted
    return cluster.owned[namespace]
