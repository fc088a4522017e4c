"""What goes when an object is deleted: a namespace's objects, a definition's custom resources."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain

from backout.compensations.context import Context
from backout.compensations.kubernetes import kinds
from backout.compensations.kubernetes.cluster import Cluster, ServerRefused
from backout.compensations.kubernetes.findings import ids
from backout.compensations.kubernetes.objects import Json, Ref, annotation, present, uid
from backout.compensations.kubernetes.ownership import authored
from backout.model.text import listed

_EVENTS = (("", "Event"), ("events.k8s.io", "Event"))


@dataclass
class HeldObjects:
    objects: list[Json] = field(default_factory=list)
    """Without those that have an owner, or that Kubernetes makes by itself."""
    unread: list[str] = field(default_factory=list)
    """The types that could not be listed."""
    unlisted: list[str] = field(default_factory=list)
    """The types that could not be searched for dependents. Few roles may list every type, so
    these are no conflict."""

    @property
    def notes(self) -> tuple[str, ...]:
        said = f"Any {listed(self.unlisted)} that it owns goes too. Backout may not list those."
        return (said,) if self.unlisted else ()

    def add(self, more: "HeldObjects") -> "HeldObjects":
        self.objects = list({uid(each): each for each in (*self.objects, *more.objects)}.values())
        self.unread += more.unread
        self.unlisted += more.unlisted
        return self

    def unclaimed(self, cluster: Cluster, ours: Callable[[str], bool]) -> list[Json]:
        """The objects that `ours` does not claim, given a change's id."""
        return [each for each in self.objects if not any(map(ours, ids(cluster.target, each)))]

    def strangers(self, cluster: Cluster, ours: Callable[[str], bool]) -> list[str]:
        """Names for the unclaimed objects, and for the types that may hide more."""
        others = map(Ref.of, self.unclaimed(cluster, ours))
        return [*map(str, others), *(f"any {name} (not readable)" for name in self.unread)]

    def values(self, cluster: Cluster, ours: Callable[[str], bool]) -> list[object]:
        """What the strangers hold, for a forced undo to bind."""
        others = self.unclaimed(cluster, ours)
        return [*map(uid, others), *chain(*map(authored, others)), *self.unread]


def contents(cluster: Cluster, holder: Json) -> HeldObjects:
    ref, found = Ref.of(holder), HeldObjects()
    types: list[Ref] = []
    if ref.type == kinds.NAMESPACE:
        types, found.unread = stored_types(cluster, ref.name)
    elif ref.type == kinds.DEFINITION:
        spec = holder["spec"]
        for version in sorted(spec["versions"], key=lambda each: not each["storage"]):
            like = Ref(f"{spec['group']}/{version['name']}", spec["names"]["kind"], "", "")
            if version["served"] and not types:
                types.append(like)
    for like in types:
        try:
            found.objects += filter(present, cluster.every(like))
        except ServerRefused as error:
            if error.status != 404:
                found.unread.append(like.resource)
    selecting = {
        each["metadata"]["name"]
        for each in found.objects
        if Ref.of(each).type == kinds.SERVICE and each["spec"].get("selector")
    }
    found.objects = [each for each in found.objects if not _automatic(each, selecting)]
    return found


def stored_types(cluster: Cluster, namespace: str) -> tuple[list[Ref], list[str]]:
    """The types in a namespace, or with none all types; and the API versions that do not answer."""
    types: dict[tuple[str, str], Ref] = {}
    unread = []
    for version in cluster.api_versions():
        try:
            served = cluster.resources(version)
        except ServerRefused:
            unread.append(version)
            continue
        for kind, resource in served.items():
            like = Ref(version, kind, namespace, "")
            stored = {"list", "delete"} <= set(resource.get("verbs") or [])
            if (resource["namespaced"] or not namespace) and stored and like.type not in _EVENTS:
                types.setdefault(like.type, like)
    return list(types.values()), unread


def is_guarded(found: Json) -> bool:
    """Whether deleting it can destroy what no manifest brings back."""
    kind = Ref.of(found).type
    if kind == kinds.STATEFUL_SET:
        policy = found["spec"].get("persistentVolumeClaimRetentionPolicy") or {}
        return policy.get("whenDeleted") == "Delete"
    return kind in kinds.HOLD_MORE


def gate(
    cluster: Cluster, doomed: Iterable[tuple[Json, HeldObjects]], context: Context
) -> str | None:
    """Why a person must approve deleting these, if they must."""
    reasons = []
    for found, held in doomed:
        ref = Ref.of(found)
        if not is_guarded(found):
            continue
        if not any(map(context.made, ids(cluster.target, found))):
            reasons.append(f"{ref}, which this task did not make")
        elif others := held.strangers(cluster, context.made):
            reasons.append(f"{ref}, which holds {listed(others)} that this task did not make")
    if not reasons:
        return None
    return f"It deletes {listed(reasons)}. Data in volumes cannot be brought back."


def is_blank_default_account(found: Json) -> bool:
    """Whether it is the ServiceAccount that every namespace gets, with nothing added."""
    ref, meta = Ref.of(found), found["metadata"]
    own = {"imagePullSecrets", "automountServiceAccountToken", "annotations", "labels"}
    default = ref.type == ("", "ServiceAccount") and ref.name == "default"
    return default and not own & {*found, *meta}


def _automatic(found: Json, selecting_services: set[str]) -> bool:
    ref, meta = Ref.of(found), found["metadata"]
    if meta.get("ownerReferences"):
        return ref.type != kinds.CLAIM
    if ref.type == ("", "Endpoints"):
        managed = "endpoints.kubernetes.io/managed-by" in (meta.get("labels") or {})
        return managed or ref.name in selecting_services
    if is_blank_default_account(found):
        return True
    if ref.type == kinds.SECRET:
        return annotation(found, "kubernetes.io/service-account.name") == "default"
    return ref.type == ("", "ConfigMap") and ref.name in ("kube-root-ca.crt", "istio-ca-root-cert")
