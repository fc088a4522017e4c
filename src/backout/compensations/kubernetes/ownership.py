"""Who wrote which field, from an object's `managedFields`."""

import json
from collections.abc import Iterator
from typing import Any

from backout.compensations.kubernetes.fields import ABSENT, FieldEdit, Path, at, edits, put_back
from backout.compensations.kubernetes.objects import Json, Ref, portable

MANAGER = "backout"
_CONTROLLERS = (
    "kube-controller-manager",
    "kube-scheduler",
    "kube-apiserver",
    "kubelet",
    "k3s",
    "clusterrole-aggregation-controller",
)
_LEASE = ("coordination.k8s.io", "Lease")
_Claim = tuple[tuple[str, ...], tuple[str, ...]]
_ENTRY = ("manager", "operation", "apiVersion", "subresource")


def managers(found: Json) -> list[Json]:
    return list(found["metadata"].get("managedFields") or [])


def writers(found: Json, path: Path) -> set[str]:
    """The managers that hold the field. A removed or defaulted field has none."""
    return {each["manager"] for each in managers(found) if _holds(each.get("fieldsV1", {}), path)}


def controllers(found: Json) -> set[str]:
    """Kubernetes' own managers, and any that reports this object's status."""
    reporting = (each["manager"] for each in managers(found) if each.get("subresource") == "status")
    return {*_CONTROLLERS, *(name for name in reporting if not name.startswith("kubectl"))}


def drift(recorded: Json, live: Json, *expected: str) -> list[FieldEdit]:
    """What has been edited since, other than by controllers or the `expected` managers."""
    harmless = controllers(live).union(expected)
    return [
        edit
        for edit in edits(portable(with_injected(recorded, live, since=recorded)), portable(live))
        if not (edit.bookkeeping or edit.path == ("metadata", "finalizers"))
        and not ((wrote := writers(live, edit.path)) and wrote <= harmless)
    ]


def with_injected(state: Json, live: Json, since: Json) -> Json:
    """`state`, with the certificates that an injector such as cert-manager has written `since`."""
    written = (path for path in _injected(live) if at(live, path) != at(since, path))
    paths = (path for path in written if at(state, path[:-1]) is not ABSENT)
    return put_back(state, live, (FieldEdit(path, None, None) for path in paths))


def _injected(live: Json) -> Iterator[Path]:
    hooks = live.get("webhooks") if Ref.of(live).kind.endswith("WebhookConfiguration") else None
    holders: list[Path] = [("webhooks", ("name", h["name"]), "clientConfig") for h in hooks or ()]
    for holder in (*holders, ("spec",), ("spec", "conversion", "webhook", "clientConfig")):
        path = (*holder, "caBundle")
        wrote = writers(live, path) if at(live, path) is not ABSENT else ()
        if wrote and not any(name.startswith(("kubectl", "helm", MANAGER)) for name in wrote):
            yield path


def authored(live: Json) -> list[Any]:
    """The object's values but those that change by themselves, for a forced undo to bind."""
    ref, automatic = Ref.of(live), controllers(live)
    # A lease's holder renews it every few seconds.
    fields = () if ref.type == _LEASE else _fields(_without_injected(portable(live), live))
    return [
        [ref, path, value]
        for path, value in fields
        if not ((wrote := writers(live, path)) and wrote <= automatic)
    ]


def _without_injected(copy: Json, live: Json) -> Json:
    for path in _injected(live):
        del at(copy, path[:-1])[path[-1]]
    return copy


def _fields(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for name, inner in sorted(value.items()):
            yield from _fields(inner, (*path, name))
    else:
        yield path, value


def handed_back(before: Json | None, after: Json | None, live: Json) -> list[Json]:
    """`live`'s managers, less what the step claimed and plus what it took from others.

    A field left in Backout's name would make its owner's next server-side apply fail.
    """
    old, new, now = (set(_claims(state)) if state else set() for state in (before, after, live))
    trees: dict[tuple[str, ...], Json] = {}
    for entry, path in sorted((now - (new - old)) | (old - new)):
        if entry[0] != MANAGER:
            node = trees.setdefault(entry, {})
            for part in path:
                node = node.setdefault(part, {})
    rebuilt: list[Json] = [
        {**dict(zip(_ENTRY, entry, strict=True)), "fieldsType": "FieldsV1", "fieldsV1": tree}
        for entry, tree in trees.items()
    ]
    # An empty list would mean "leave them as they are".
    return rebuilt or [{}]


def is_owed(before: Json, after: Json, live: Json) -> bool:
    """Whether the step took a field from a server-side applier, which has not got it back."""
    taken = set(_claims(before)) - set(_claims(after)) - set(_claims(live))
    return any(entry[1] == "Apply" for entry, _ in taken)


def _claims(found: Json) -> Iterator[_Claim]:
    for each in managers(found):
        entry = tuple(each.get(name, "") for name in _ENTRY)
        yield from ((entry, path) for path in _leaves(each.get("fieldsV1", {})))


def _leaves(tree: Json) -> Iterator[tuple[str, ...]]:
    for name, below in tree.items():
        yield from ((name, *path) for path in _leaves(below)) if below else [(name,)]


def _holds(tree: Any, path: Path) -> bool:
    for part in path:
        if isinstance(part, str):
            name = f"f:{part}"
        else:
            items = (key for key in tree if key.startswith("k:"))
            name = next((key for key in items if json.loads(key[2:]).get(part[0]) == part[1]), "")
        if name not in tree:
            return False
        tree = tree[name]
        if not tree:
            break
    return True
