"""What the ledger says about a created, updated or deleted object.

A finding's data is `ref`, and `before` and `after`: references to whole objects in the store.
`release` is the id of its Helm release. A deleted holder's `held` has the ids of its contents.
A joined change has its `parts`, and `between`: what others changed between them.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from backout.compensations.context import Context
from backout.compensations.kubernetes import kinds
from backout.compensations.kubernetes.access import pasteable
from backout.compensations.kubernetes.fields import ABSENT, FieldEdit, edits, merge_patch
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    annotation,
    controller_of,
    masked,
    portable,
    settings,
    uid,
)
from backout.compensations.kubernetes.references import Named, references
from backout.compensations.manual import manual
from backout.compensations.shared.by_hand import NEW_COPY, SAY_COPY
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.renewed_ids import RenewedIds
from backout.model.change import Effect, Finding, Target, Ties
from backout.model.text import listed, shorten

_LOST_ON_RECREATE = {
    kinds.NAMESPACE: "Its objects are changes of their own. Data in its volumes does not come "
    "back.",
    kinds.DEFINITION: "Its custom resources are changes of their own.",
    kinds.SERVICE: "It gets its old cluster IP and node ports only if they are still free. A load "
    "balancer's address may change.",
    kinds.VOLUME: "If its reclaim policy deleted the storage behind it, that does not come back.",
    kinds.JOB: "It runs again from the start.",
    kinds.POD: "It starts afresh, without what its containers had written.",
    **dict.fromkeys((kinds.SNAPSHOT, kinds.BACKUP), "It copies today's data, not what it held."),
}
_LOST_ON_DELETE = {
    kinds.CLAIM: "Data written to its volume is deleted with it.",
    kinds.JOB: "What it did while it ran is not undone.",
    kinds.POD: "What it did while it ran is not undone.",
    kinds.SNAPSHOT: "The data in it is deleted too, unless its class retains that.",
    kinds.BACKUP: "Velero keeps its files, and may list it again.",
}
_SHOWN_FIELDS = ("image", "replicas", "unschedulable", "paused", "suspend")
_TEMPLATE = ("spec", "template")
_PREDECESSORS = "kubernetes:predecessor:"


def change_id(target: Target, ref: Ref) -> str:
    return f"kubernetes:{ref.resource}:{ref.path}:{_cluster_tag(target)}"


def release_id(target: Target, namespace: str, name: str) -> str:
    return f"helm:release:{namespace}/{name}:{_cluster_tag(target)}"


def release_of(target: Target, found: Json) -> str | None:
    """The id of the Helm release that the object is part of, or is a stored revision of."""
    labels = found["metadata"].get("labels") or {}
    if labels.get("owner") == "helm" and "name" in labels:
        return release_id(target, Ref.of(found).namespace, labels["name"])
    name, namespace = (
        annotation(found, f"meta.helm.sh/release-{x}") for x in ("name", "namespace")
    )
    return release_id(target, namespace, name) if name else None


def ids(target: Target, found: Json) -> list[str]:
    """The ids of the changes that would cover the object: its own, and its Helm release's."""
    return list(filter(None, (change_id(target, Ref.of(found)), release_of(target, found))))


def ties(target: Target, made: Iterable[Json], standing: Iterable[Json]) -> Ties:
    """Of a change that leaves the `standing` objects, of which it `made` some."""

    def spelled(names: Iterable[Named]) -> tuple[str, ...]:
        tag = _cluster_tag(target)
        return tuple(sorted({f"kubernetes:{tag}:{'/'.join(each)}" for each in names}))

    names = (Named.of(Ref.of(each)) for each in made)
    uses = (name for each in standing for name in references(each))
    return Ties(names=spelled(names), uses=spelled(uses))


def created(target: Target, after: Json, context: Context) -> Finding:
    ref = Ref.of(after)
    lost = _LOST_ON_DELETE.get(ref.type)
    return Finding(
        **_common(target, "create", None, after, context),
        label=f"created {ref}",
        reverse=f"delete {ref}",
        reversibility="lossy" if lost else "exact",
        notes=(lost,) if lost else (),
        manual_command=_kubectl(target, "delete", ref),
        backup=ref.type in (kinds.SNAPSHOT, kinds.BACKUP),
    )


def came_and_went(target: Target, last: Json, context: Context) -> Finding:
    """Stands for a creation and a deletion together. It has neither `before` nor `after`."""
    ref = Ref.of(last)
    return Finding(
        **_common(target, "delete", last, None, context) | {"data": {"ref": list(ref)}},
        label=f"created and deleted {ref}",
        reverse=f"leave {ref} deleted",
        reversibility="exact",
    )


def updated(target: Target, before: Json, after: Json, context: Context) -> Finding:
    ref = Ref.of(after)
    touched = list(edits(settings(before), settings(after)))
    shown = [edit for edit in touched if not edit.bookkeeping] or touched
    names = listed((edit.name for edit in shown), 3) or "the field managers"
    told = listed((_told(ref, edit) for edit in shown), 3) or names
    if why := _one_way(ref, touched):
        label = f"changed {ref}: {names}"
        details = object_diff(before, after)
        return manual(label, why, change_id=change_id(target, ref), target=target, details=details)
    added = [edit.name for edit in shown if edit.old is ABSENT]
    others = [edit.name for edit in shown if edit.old is not ABSENT]
    verbs = (("put back", others), ("remove", added))
    undo = " and ".join(f"{verb} {listed(fields, 3)}" for verb, fields in verbs if fields)
    notes = []
    if removed := [edit.name for edit in shown if edit.new is ABSENT]:
        notes.append(f'The step removed {listed(removed, 8)}. "backout diff" has the old values.')
    if any(edit.path[:2] == _TEMPLATE for edit in shown):
        notes.append("Its pods are replaced again. Data that they changed does not come back.")
    patch = merge_patch(settings(after), settings(before))
    common = _common(target, "update", before, after, context)
    if all(_is_plain(ref, edit) for edit in touched) and "[" not in json.dumps(patch):
        command = _kubectl(target, "patch", ref, "--type=merge", "-p", json.dumps(patch))
    else:
        reference = common["data"]["by_hand"] = context.blobs.put_json(patch)
        apply = _kubectl(target, "patch", ref, "--type=merge", "--patch-file=/dev/stdin")
        command = f"backout cat {reference} | {apply}"
    return Finding(
        **common,
        label=shorten(f"changed {ref}: {told}", 400),
        reverse=shorten(f"{undo or f'put back {names}'} of {ref}", 400),
        reversibility="exact",
        notes=tuple(notes),
        manual_command=command,
        fold="kubectl's bookkeeping" if all(edit.bookkeeping for edit in touched) else "",
    )


def deleted(target: Target, before: Json, context: Context) -> Finding:
    ref = Ref.of(before)
    reference = context.blobs.put_json(portable(before))
    command = create_command(target, reference)
    common = _common(target, "delete", before, None, context)
    common["data"]["by_hand"] = reference
    if why := _beyond_recreating(before):
        return manual(
            f"deleted {ref}",
            why,
            command=None if controller_of(before) else command,
            change_id=common["id"],
            reversibility="irreversible" if controller_of(before) else "manual",
            target=target,
            details=object_diff(before, None),
            data=common["data"],
        )
    notes = (
        "It comes back as a new object, with a new uid and without its status or owners. "
        "What it owned comes back only if a controller makes it again.",
        _LOST_ON_RECREATE.get(ref.type),
    )
    return Finding(
        **common,
        label=f"deleted {ref}",
        reverse=f"recreate {ref}",
        reversibility="lossy",
        notes=tuple(filter(None, notes)),
        manual_command=command,
    )


def create_command(target: Target, reference: str) -> str:
    """A command that creates what is in the store, without spelling it out."""
    return f"backout cat {reference} | {pasteable(target.source, 'kubectl', 'create', '-f', '-')}"


def read_command(target: Target, ref: Ref) -> str:
    """It prints nothing if the object is absent."""
    return _kubectl(target, "get", ref, "--output=yaml", "--ignore-not-found")


def put_command(target: Target, ref: Ref, reference: str) -> str:
    """A command that creates what is in the store, or copies and replaces what has its name."""
    put = pasteable(target.source, "kubectl", "replace", "-f", "-")
    replace = f"{SAY_COPY} && backout cat {reference} | {put}"
    return (
        f'{NEW_COPY} && {read_command(target, ref)} >"$copy" && if [ -s "$copy" ]; '
        f'then {replace}; else rm "$copy" && {create_command(target, reference)}; fi'
    )


def object_diff(before: Json | None, after: Json | None) -> str:
    ref = Ref.of(before or after or {})
    return state_diff(f"{ref.resource}/{ref.path}", masked(before), masked(after, before))


def succeeded(old: Json, new: Json, context: Context) -> None:
    """Note that an undo made `new` in place of `old`, so that older changes apply to it."""
    RenewedIds(context.blobs, _PREDECESSORS).link(uid(new), uid(old))


def same_object(recorded: Json, live: Json, context: Context) -> bool:
    """Whether `live` is the recorded object, or what undos have made in its place."""
    return RenewedIds(context.blobs, _PREDECESSORS).same(uid(recorded), uid(live))


def _one_way(ref: Ref, touched: list[FieldEdit]) -> str | None:
    """Why the server would refuse to put the fields back, where that is known beforehand."""
    for edit in touched:
        if (
            ref.type in (kinds.SECRET, ("", "ConfigMap"))
            and edit.path == ("immutable",)
            and edit.new is True
        ):
            return "It is immutable now. Delete it, and create it again with the old values."
        if ref.type == kinds.CLAIM and edit.name == "spec.resources.requests.storage":
            return "A volume cannot shrink. Copy the data to a claim of the old size."
    return None


def _beyond_recreating(before: Json) -> str | None:
    kind, status = Ref.of(before).type, before.get("status") or {}
    if kind == kinds.CLAIM and (volume := before["spec"].get("volumeName")):
        return (
            f"A new claim would be empty. If the volume {volume} was retained, clear its claimRef "
            "and create the claim again. Otherwise restore the data from a backup."
        )
    if owner := controller_of(before):
        return f"Its {owner['kind']} {owner['name']} replaces it if it still needs one."
    finished = status.get("phase") in ("Succeeded", "Failed")
    if (kind == kinds.JOB and status.get("startTime")) or (kind == kinds.POD and finished):
        return "It had already run, and creating it again would run it again."
    return None


def _common(
    target: Target, effect: Effect, before: Json | None, after: Json | None, context: Context
) -> dict[str, Any]:
    ref = Ref.of(before or after or {})
    states = {"before": before, "after": after}
    stored = {name: context.blobs.put_json(state) for name, state in states.items() if state}
    holders = [Ref.of_namespace(ref.namespace)] if ref.namespace else []
    release = release_of(target, after or before or {})
    tied = ties(target, [after] if after and not before else [], [after] if after else [])
    # While this stays, the release's earlier changes cannot go back without overwriting it.
    tied = Ties(
        names=tied.names,
        uses=(*tied.uses, release) if release else tied.uses,
        backup_of=tuple(change_id(target, each) for each in _backed_up(after)),
    )
    return {
        "kind": f"kubernetes:{effect}",
        "id": change_id(target, ref),
        "effect": effect,
        "target": target,
        "depends_on": tuple(change_id(target, holder) for holder in holders),
        "data": {"ref": list(ref), **stored, "release": release, "ties": tied.model_dump()},
    }


def _backed_up(found: Json | None) -> list[Ref]:
    ref, spec = found and Ref.of(found), (found or {}).get("spec") or {}
    if ref and ref.type == kinds.SNAPSHOT:
        claim = (spec.get("source") or {}).get("persistentVolumeClaimName", "")
        return [Ref("v1", kinds.CLAIM[1], ref.namespace, claim)]
    names = spec.get("includedNamespaces") if ref and ref.type == kinds.BACKUP else None
    return list(map(Ref.of_namespace, names or ()))


def _cluster_tag(target: Target) -> str:
    return hashlib.sha256(json.dumps(target.identity, sort_keys=True).encode()).hexdigest()[:8]


def _kubectl(target: Target, verb: str, ref: Ref, *more: str) -> str:
    scope = ["-n", ref.namespace] if ref.namespace else []
    return pasteable(target.source, "kubectl", verb, ref.resource, ref.name, *scope, *more)


def _is_plain(ref: Ref, edit: FieldEdit) -> bool:
    """Whether the field's values are fit for history."""
    scalars = not any(isinstance(value, dict | list) for value in (edit.old, edit.new))
    known = edit.path[-1] in _SHOWN_FIELDS or edit.path[:2] == ("metadata", "labels")
    return scalars and known and ref.type != kinds.SECRET and edit.path[0] != "data"


def _told(ref: Ref, edit: FieldEdit) -> str:
    if not _is_plain(ref, edit):
        return edit.name
    old, new = ("unset" if value is ABSENT else value for value in (edit.old, edit.new))
    return f"{edit.name} {old} → {new}"
