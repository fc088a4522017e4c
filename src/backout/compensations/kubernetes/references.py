"""The objects that an object names, and so needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from backout.compensations.kubernetes.kinds import CLAIM, SECRET, STATEFUL_SET
from backout.compensations.kubernetes.objects import Json, Ref, ordinals

_BY_NAME = {
    "secretName": "Secret",
    "serviceAccountName": "ServiceAccount",
    "claimName": "PersistentVolumeClaim",
    "persistentVolumeClaimName": "PersistentVolumeClaim",
    "volumeName": "PersistentVolume",
    "serviceName": "Service",
    "priorityClassName": "PriorityClass",
    "runtimeClassName": "RuntimeClass",
    "storageClassName": "StorageClass",
    "ingressClassName": "IngressClass",
}
"""Fields whose value is a name."""
_BY_HOLDER = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "ConfigMap"),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef", "imagePullSecrets"), "Secret"),
    **dict.fromkeys(("service", "backendRefs"), "Service"),
    "certificateRefs": "Secret",
    "parentRefs": "Gateway",
}
"""Fields that hold a `name` and need not say its `kind`."""
_NO_NEED = ("metadata", "status", "claimRef", "targetRef", "names", "volumeClaimTemplates")
_KEYED = (("", "ConfigMap"), SECRET)


class Named(NamedTuple):
    """An object as others name it. They seldom give its API group. A key is `name/key`."""

    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, ref: Ref) -> "Named":
        return cls(ref.kind, ref.namespace, ref.name)


def references(found: Json) -> set[Named]:
    """A reference does not say if its kind has namespaces, so each is given both ways."""
    ref = Ref.of(found)
    if ref.type in _KEYED:
        return set()
    named = set(_within(found, "", ref.namespace))
    for template in (
        found["spec"].get("volumeClaimTemplates", ()) if ref.type == STATEFUL_SET else ()
    ):
        stem = f"{template['metadata']['name']}-{ref.name}"
        named |= {Named(CLAIM[1], ref.namespace, f"{stem}-{each}") for each in ordinals(found)}
        named |= {*_within(template, "", ref.namespace)}
    return named | {each._replace(namespace="") for each in named}


def keys(found: Json) -> set[str]:
    """Those of a ConfigMap or Secret."""
    bags = ("data", "binaryData") if Ref.of(found).type in _KEYED else ()
    return {key for bag in bags for key in found.get(bag) or ()}


def added_keys(before: Json, after: Json) -> list[Ref]:
    ref = Ref.of(after)
    return [ref._replace(name=f"{ref.name}/{key}") for key in sorted(keys(after) - keys(before))]


def _required_keys(holder: Json) -> Iterator[str]:
    name, items = holder.get("name") or holder.get("secretName"), holder.get("items")
    for each in [holder, *(items if isinstance(items, list) else ())]:
        if isinstance(each, dict) and "key" in each and not holder.get("optional"):
            yield f"{name}/{each['key']}"


def _within(value: Any, field: str, namespace: str) -> Iterator[Named]:
    if isinstance(value, list):
        for item in value:
            yield from _within(item, field, namespace)
    elif isinstance(value, dict):
        named = value.get("kind") or _BY_HOLDER.get(field), value.get("namespace") or namespace
        if all(isinstance(part, str) for part in (*named, value.get("name"))):
            yield Named(str(named[0]), named[1], value["name"])
        if ("", named[0]) in _KEYED and isinstance(named[1], str):
            yield from (Named(str(named[0]), named[1], key) for key in _required_keys(value))
        for name, inner in value.items():
            if name not in _NO_NEED:
                yield from _within(inner, name, namespace)
    elif isinstance(value, str) and value and field in _BY_NAME:
        yield Named(_BY_NAME[field], namespace, value)
