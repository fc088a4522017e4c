"""How a release and its objects differ from what was saved, and what going back would take."""

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from backout.compensations.helm.releases import Release, refs_in
from backout.compensations.kubernetes.cluster import Cluster
from backout.compensations.kubernetes.contents import HeldObjects, contents
from backout.compensations.kubernetes.dependents import dependents, dropped_claims
from backout.compensations.kubernetes.fields import ABSENT
from backout.compensations.kubernetes.findings import change_id, release_id
from backout.compensations.kubernetes.kinds import JOB, POD
from backout.compensations.kubernetes.objects import Json, Ref, annotation, is_kept, present, uid
from backout.compensations.kubernetes.ownership import authored, drift, writers
from backout.model.text import listed


def is_back(before: Release, now: Release) -> bool:
    wanted, latest = before.in_use, now.latest
    if wanted is None or latest is None:
        return wanted is latest
    return latest.status == "deployed" and latest.content == wanted.content


def has_other_history(before: Release, now: Release) -> bool:
    """Whether the number of the wanted revision now means something else."""
    wanted = before.in_use
    if wanted is None or not now.revisions:
        return False
    same_number = [each for each in now.revisions if each.number == wanted.number]
    return now.revisions[-1].number < wanted.number or any(
        each.content != wanted.content for each in same_number
    )


def wanted_refs(cluster: Cluster, before: Release) -> list[Ref]:
    manifest = before.in_use.body.get("manifest", "") if before.in_use else ""
    return refs_in(cluster, manifest, before.namespace)


def doomed(cluster: Cluster, before: Release, now: Release) -> list[Json]:
    """The live objects that the undo deletes."""
    staying = {(ref.type, ref.path) for ref in wanted_refs(cluster, before)}
    return [
        each
        for each in now.objects
        if (Ref.of(each).type, Ref.of(each).path) not in staying and not is_kept(each)
    ]


def unlisted(cluster: Cluster, before: Release, now: Release) -> list[Json]:
    """The wanted objects that exist, but not in the revision that Helm would start from."""
    if not now.revisions:
        return []
    known = refs_in(cluster, now.revisions[-1].body.get("manifest", ""), now.namespace)
    places = {(ref.type, ref.path) for ref in known}
    others = (ref for ref in wanted_refs(cluster, before) if (ref.type, ref.path) not in places)
    return list(filter(None, (present(cluster.get(ref)) for ref in others)))


def following(cluster: Cluster, before: Release, now: Release) -> HeldObjects:
    """What Kubernetes deletes in turn, once Helm has deleted objects or scaled them down."""
    found = dependents(cluster, doomed(cluster, before, now))
    earlier = {Ref.of(each): each for each in before.objects}
    for live in now.objects:
        found.add(dropped_claims(cluster, live, earlier.get(Ref.of(live), live)))
    return found


def shortfalls(cluster: Cluster, before: Release, later: Release, now: Release) -> Iterator[str]:
    """Where the objects themselves are not as before, whatever Helm's own records say."""
    for each in doomed(cluster, before, later):
        live = cluster.get(Ref.of(each))
        if live and uid(live) == uid(each) and release_name(live) == before.name:
            yield f"{Ref.of(each)} remains"
    standing, changed = now.by_ref, later.by_ref
    wanted = wanted_refs(cluster, before)
    for saved in before.objects:
        ref = Ref.of(saved)
        if ref not in wanted or ref.type in (JOB, POD):
            continue
        if ref not in standing:
            yield f"{ref} is missing"
            continue
        written = {edit.path for edit in drift(saved, changed.get(ref, saved))}
        for edit in drift(saved, standing[ref]):
            if (
                edit.path in written
                and edit.old is not ABSENT
                and "helm" in writers(saved, edit.path)
            ):
                yield f"{ref} has another {edit.name}"


def release_name(found: Json) -> str:
    return annotation(found, "meta.helm.sh/release-name")


def problems(
    cluster: Cluster,
    before: Release,
    after: Release,
    now: Release,
    excused: Collection[str],
) -> Iterator[tuple[str, list[Any]]]:
    """What the undo would override, in words and as live values.

    `excused` has the ids of changes that are undone first.
    """
    latest, recorded, wanted = now.latest, after.latest, before.in_use
    if latest is None and recorded:
        # Its records may have gone with a namespace that comes back first.
        if change_id(cluster.target, Ref.of(recorded.record)) not in excused:
            yield "was uninstalled since the step", ["uninstalled"]
    elif latest and wanted and latest.status == "failed" and latest.stands_for(wanted):
        # An earlier try at this undo failed part of the way, so its objects are in between.
        return
    elif latest and not (recorded and latest.stands_for(recorded)):
        # Edits by hand may outlast the undo of that revision, and are then what force overrides.
        edits = chain(*dict(_edited(cluster, after, now, excused)).values())
        values = [latest.content, *chain(*map(authored, now.objects)), *edits]
        yield f"has a later revision ({latest.number}, {latest.chart})", values
    elif edited := dict(_edited(cluster, after, now, excused)):
        yield f"was edited by hand since the step: {listed(edited)}", list(chain(*edited.values()))
    standing = now.by_ref
    taken = [
        live
        for ref in wanted_refs(cluster, before)
        if ref not in standing
        and change_id(cluster.target, ref) not in excused
        and (live := present(cluster.get(ref)))
        and release_name(live) != before.name
    ]
    if taken:
        names = listed(map(Ref.of, taken))
        yield f"would overwrite {names}, made by someone else", list(chain(*map(authored, taken)))
    saved = before.by_ref
    for live in unlisted(cluster, before, now):
        ref = Ref.of(live)
        kept = ref not in standing and live not in taken and is_kept(live)
        changed = drift(saved[ref], live, "helm") if kept and ref in saved else []
        if changed and change_id(cluster.target, ref) not in excused:
            yield f"kept {ref}, which was edited since", [e.seen_in(live) for e in changed]
    ours = {release_id(cluster.target, before.namespace, before.name), *excused}.__contains__
    for each in doomed(cluster, before, now):
        held = contents(cluster, each)
        if others := held.strangers(cluster, ours):
            problem = f"has {Ref.of(each)}, which would be deleted with {listed(others)}"
            yield problem, held.values(cluster, ours)
    going = following(cluster, before, now)
    if others := going.strangers(cluster, ours):
        yield f"would take {listed(others)} with its objects", going.values(cluster, ours)


def _edited(
    cluster: Cluster, after: Release, now: Release, excused: Collection[str]
) -> Iterator[tuple[str, list[Any]]]:
    standing = now.by_ref
    for recorded in after.objects:
        ref = Ref.of(recorded)
        if change_id(cluster.target, ref) in excused:
            continue
        if live := standing.get(ref):
            if changed := drift(recorded, live, "helm"):
                values = [[ref, *edit.seen_in(live)] for edit in changed]
                yield f"{ref} ({listed((edit.name for edit in changed), 2)})", values
        elif ref.type not in (JOB, POD) and not present(cluster.get(ref)):
            yield f"{ref} (deleted)", [ref]
