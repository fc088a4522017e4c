"""What the ledger says about a release.

A finding's data is `program`, and `before` and `after`: references to dumps of a `Release`.
A joined one also has `passing`: a reference to the objects that it had only in between.
"""

from collections.abc import Iterable
from typing import Any

from backout.compensations.context import Context
from backout.compensations.helm.releases import Release, Revision
from backout.compensations.kubernetes.access import pasteable
from backout.compensations.kubernetes.cluster import Cluster
from backout.compensations.kubernetes.contents import contents
from backout.compensations.kubernetes.findings import change_id, create_command, release_id, ties
from backout.compensations.kubernetes.kinds import CLAIM
from backout.compensations.kubernetes.objects import Json, Ref, is_kept
from backout.model.change import Finding, Target
from backout.model.text import listed

_NO_DATA = "Data does not come back with a release: what its pods and hooks changed stays changed."
_DELETED, _EMPTIED = "The undo deletes {}, with the data.", "These come back empty: {}."


def between(
    target: Target,
    program: str,
    before: Release,
    after: Release,
    context: Context,
    *,
    joined: bool = False,
) -> Finding | None:
    """The change from one state of a release to another, if there is one."""
    old, new = before.in_use, after.latest
    data = {
        "program": program,
        "before": context.blobs.put_json(before.dump()),
        "after": context.blobs.put_json(after.dump()),
    }
    if old and new:
        if before.latest and new.number == before.latest.number:
            return None
        told = _upgraded(before, after, old, new)
    elif new:
        told = _installed(after, new)
    elif old:
        told = _uninstalled(before, old)
    elif joined:
        told = {
            "kind": "helm:uninstall",
            "effect": "delete",
            "label": f"installed and uninstalled {before}",
            "reverse": f"remove the history of {before}",
        }
    else:
        return None
    driver = "HELM_DRIVER=configmap " if before.storage == "ConfigMap" else ""
    command = driver + pasteable(target.source, "helm", *undo_arguments(before, after))
    if missing := missing_records(before, after):
        data["by_hand"] = context.blobs.put_json(
            {"apiVersion": "v1", "kind": "List", "items": missing}
        )
        command = f"{create_command(target, data['by_hand'])} && {command}"
    earlier = before.by_ref
    added = [each for ref, each in after.by_ref.items() if ref not in earlier and not is_kept(each)]
    return Finding(
        **told,
        id=release_id(target, before.namespace, before.name),
        target=target,
        reversibility="lossy" if old or new else "exact",
        manual_command=command,
        depends_on=(change_id(target, Ref.of_namespace(before.namespace)),),
        data=data,
    ).tied(ties(target, added, after.objects))


def undo_arguments(before: Release, now: Release, *, helm_4: bool = True) -> list[str]:
    """The helm command that takes the release back to `before`."""
    scope = [before.name, f"--namespace={before.namespace}"]
    wanted = before.in_use
    if wanted is None:
        return ["uninstall", *scope, *(["--keep-history"] if before.revisions else [])]
    words = ["rollback", *scope, str(wanted.number), "--history-max=0"]
    if now.latest is None:
        # Rollback hooks expect a release that runs.
        words.append("--no-hooks")
    if helm_4 and wanted.body.get("apply_method") == "ssa":
        # Edits by hand have been looked for already. What remains is who owns a field.
        words.append("--force-conflicts")
    return words


def missing_records(before: Release, now: Release) -> list[Json]:
    """The saved revisions that Helm must have again before it can roll back to `before`."""
    wanted = before.in_use
    if wanted is None or any(each.number == wanted.number for each in now.revisions):
        return []
    if now.revisions:
        return [wanted.retired("superseded")]
    *older, newest = before.revisions
    return [*(each.retired("superseded") for each in older), newest.retired("uninstalled")]


def _installed(after: Release, new: Revision) -> dict[str, Any]:
    notes = ["What its pods and hooks did is not undone.", *_claims(after.objects, _DELETED)]
    if kept := [Ref.of(each) for each in after.objects if is_kept(each)]:
        notes.append(f"Its resource policy keeps {listed(kept)}.")
    return {
        "kind": "helm:install",
        "effect": "create",
        "label": f"installed {after} ({new.chart}){_state(new)}",
        "reverse": f"uninstall {after}",
        "notes": notes,
    }


def _upgraded(before: Release, after: Release, old: Revision, new: Revision) -> dict[str, Any]:
    earlier, later = before.by_ref, after.by_ref
    added = [each for ref, each in later.items() if ref not in earlier]
    dropped = [each for ref, each in earlier.items() if ref not in later]
    verb = "rolled back" if new.is_rollback else "upgraded"
    return {
        "kind": "helm:upgrade",
        "effect": "update",
        "label": f"{verb} {after}: revision {old.number} ({old.chart}) → "
        f"{new.number} ({new.chart}){_state(new)}",
        "reverse": f"roll {after} back to revision {old.number}",
        "notes": [_NO_DATA, *_claims(added, _DELETED), *_claims(dropped, _EMPTIED)],
    }


def _uninstalled(before: Release, old: Revision) -> dict[str, Any]:
    notes = [_NO_DATA, "Its objects are made anew from the saved revision. No hook runs."]
    notes += _claims(before.objects, _EMPTIED)
    return {
        "kind": "helm:uninstall",
        "effect": "delete",
        "label": f"uninstalled {before} ({old.chart})",
        "reverse": f"reinstall {before} from revision {old.number}",
        "notes": notes,
    }


def _claims(objects: list[Json], note: str) -> list[str]:
    """The note, with their names, if the objects include claims that Helm deletes."""
    claims = [Ref.of(each) for each in objects if Ref.of(each).type == CLAIM and not is_kept(each)]
    return [note.format(listed(claims))] if claims else []


def bystanders(cluster: Cluster, release: Release, doomed: Iterable[Json]) -> list[Json]:
    """What goes with a release's namespaces and definitions, though it is not the release's."""
    own = {release_id(cluster.target, release.namespace, release.name)}.__contains__
    return [held for each in doomed for held in contents(cluster, each).unclaimed(cluster, own)]


def _state(revision: Revision) -> str:
    return "" if revision.status == "deployed" else f", {revision.status}"
