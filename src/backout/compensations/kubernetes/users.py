"""The live objects that would break if others were deleted, or lost a key."""

from collections.abc import Iterator, Sequence

from backout.compensations.base import LiveUser
from backout.compensations.context import Context
from backout.compensations.kubernetes.cluster import Cluster, ServerRefused, unless_refused
from backout.compensations.kubernetes.findings import change_id, ids
from backout.compensations.kubernetes.objects import Json, Ref, controller_of, present
from backout.compensations.kubernetes.references import Named, keys, references
from backout.model.text import listed

_WORKLOADS = (
    *(("apps/v1", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
    *(("batch/v1", kind) for kind in ("CronJob", "Job")),
    *(("v1", kind) for kind in ("ReplicationController", "Pod")),
)
_RBAC, _GATEWAYS = "rbac.authorization.k8s.io/v1", "gateway.networking.k8s.io/v1"
_BINDINGS = ((_RBAC, "RoleBinding"), (_RBAC, "ClusterRoleBinding"))
_INGRESS = ("networking.k8s.io/v1", "Ingress")
_ROUTES = ((_GATEWAYS, "HTTPRoute"), (_GATEWAYS, "GRPCRoute"))
_CLAIM = ("v1", "PersistentVolumeClaim")
_MOUNTED = ("ConfigMap", "Secret", "ServiceAccount", _CLAIM[1])
_AUTOSCALER = ("autoscaling/v2", "HorizontalPodAutoscaler")
_CALLERS = (
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    ("apiregistration.k8s.io/v1", "APIService"),
)
_USED_BY: dict[str, Sequence[tuple[str, str]]] = {
    **dict.fromkeys(("ConfigMap", _CLAIM[1], "PriorityClass", "RuntimeClass"), _WORKLOADS),
    **dict.fromkeys(("Role", "ClusterRole"), _BINDINGS),
    **dict.fromkeys(("Deployment", "StatefulSet"), (_AUTOSCALER,)),
    "Secret": (*_WORKLOADS, _INGRESS, ("v1", "ServiceAccount"), (_GATEWAYS, "Gateway")),
    "ServiceAccount": _WORKLOADS,
    "Service": (_INGRESS, ("apps/v1", "StatefulSet"), *_ROUTES, *_CALLERS),
    "PersistentVolume": (_CLAIM,),
    "StorageClass": (_CLAIM, ("apps/v1", "StatefulSet")),
    "IngressClass": (_INGRESS,),
    "Gateway": _ROUTES,
}
"""The types to search, since Kubernetes has no query for an object's users."""


def users_of(
    cluster: Cluster, doomed: Sequence[Ref], own_id: str, context: Context, *, whole: bool = True
) -> Iterator[LiveUser]:
    """Other than what belongs to the change `own_id` itself.

    Unless the doomed are the `whole` of that, a title says which of them is used.
    """
    names = {Named.of(ref): ref for ref in doomed}
    types = (Ref(*each, ref.namespace, "") for ref in doomed for each in _USED_BY.get(ref.kind, ()))
    for like in dict.fromkeys(types):
        for found, needs in _listed(cluster, like, context):
            used = sorted(_told(names[each]) for each in needs & names.keys())
            known_as = ids(cluster.target, _responsible(found)) if used else []
            if known_as and own_id not in known_as:
                going = [each for each in known_as if each in context.selected]
                through = "" if whole else f" (through {listed(used)})"
                yield LiveUser((going or known_as)[-1], f"{Ref.of(found)}{through}")


def dangling(cluster: Cluster, wanted: Json, live: Json | None, context: Context) -> list[str]:
    """A note if the undo makes the object name what is gone, and is not selected to come back."""
    gone = []
    for kind, namespace, path in sorted(references(wanted) - (references(live) if live else set())):
        name, _, key = path.partition("/")
        ref = Ref("v1", kind, namespace, name)
        if not (namespace and kind in _MOUNTED):
            continue
        if change_id(cluster.target, ref) not in context.selected:
            with unless_refused(403):
                found = present(cluster.get(ref))
                if not found or (key and key not in keys(found)):
                    gone.append(_told(ref._replace(name=path) if found else ref))
    return [f"It will name what is missing now: {listed(dict.fromkeys(gone))}."] if gone else []


def _told(ref: Ref) -> str:
    name, _, key = ref.name.partition("/")
    return f"key {key} of {ref._replace(name=name)}" if key else str(ref)


def _listed(cluster: Cluster, like: Ref, context: Context) -> list[tuple[Json, set[Named]]]:
    key = f"kubernetes:users:{cluster.server}:{tuple(like)}"
    if key not in context.memo:
        found: list[Json] = []
        try:
            found = list(cluster.every(like))
        except ServerRefused as error:
            # Few roles may list every type.
            if error.status not in (403, 404):
                raise
        context.memo[key] = [
            (each, references(each)) for each in found if present(each) and _counts(each)
        ]
    return list(context.memo[key])


def _counts(found: Json) -> bool:
    """Not what has ended, nor what a workload made: its template says what it will need."""
    owner, status = controller_of(found) or {}, found.get("status") or {}
    if (owner.get("apiVersion"), owner.get("kind")) in _WORKLOADS:
        return Ref.of(found).kind == _CLAIM[1]
    if found["kind"] == "ReplicaSet" and owner:
        return bool(found["spec"].get("replicas"))
    ended = {each["type"] for each in status.get("conditions") or () if each["status"] == "True"}
    if found["kind"] == "Job":
        return not ended & {"Complete", "Failed"}
    return found["kind"] != "Pod" or status.get("phase") not in ("Succeeded", "Failed")


def _responsible(found: Json) -> Json:
    """An operator's object goes, or changes, with the resource that it was made for."""
    if owner := controller_of(found):
        return found | owner | {"metadata": found["metadata"] | {"name": owner["name"]}}
    return found
