"""Takes a release back to its state before the step."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.helm import hand_edits
from backout.compensations.helm.findings import between, bystanders, missing_records, undo_arguments
from backout.compensations.helm.releases import Release, is_kept, refs_in
from backout.compensations.kubernetes.cluster import Cluster, reach
from backout.compensations.kubernetes.contents import HeldObjects, contents
from backout.compensations.kubernetes.dependents import dependents, dropped_claims
from backout.compensations.kubernetes.fields import ABSENT
from backout.compensations.kubernetes.findings import (
    change_id,
    deleted,
    object_diff,
    release_id,
    succeeded,
)
from backout.compensations.kubernetes.kinds import JOB, POD
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    annotation,
    present,
    uid,
    without_objects,
)
from backout.compensations.kubernetes.ownership import authored, drift, writers
from backout.compensations.kubernetes.undo import (
    ClusterCompensation,
    needing_its_holder,
    states_of,
    wait_until_gone,
)
from backout.compensations.shared.drift import Several, judge_drift
from backout.model.change import Finding
from backout.model.errors import BackoutError, DependencyError, FirmConflict
from backout.model.text import listed, shorten

_HELM_SECONDS = 1800


class ReleaseCompensation(ClusterCompensation):
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster = reach(change.target, context)
        before, after = _states(change, context)
        now = before.again(cluster)
        lost = hand_edits.overwritten(before, now)
        if _is_back(before, now):
            if not lost and (left := list(_shortfalls(cluster, before, after, now))):
                raise FirmConflict(
                    f"Helm has {before} as it was, but {'; '.join(left)}. Put that right by hand."
                )
            summary = f"put back edits by hand: {listed(lost)}" if lost else "already as it was"
            return Reversal(summary, done=not lost, data=now)
        _require_own_history(before, now)
        problems = dict(_problems(cluster, before, after, now, context.selected))
        told = [f"{before} {problem}" for problem in problems]
        override = judge_drift(told, Several(chain(*problems.values())), force=force)
        notes = [f"Earlier edits by hand are put back too: {listed(lost)}."] if lost else []
        following = _following(cluster, before, now)
        notes += following.notes
        held = bystanders(cluster, now, _doomed(cluster, before, now))
        held = HeldObjects(held).add(following).objects
        redo = [deleted(cluster.target, each, context) for each in held]
        if before.in_use is None:
            gone = Release(now.storage, now.namespace, now.name, [], [])
            again = between(cluster.target, change.data["program"], now, gone, context)
            redo += [again] if again else []
        return override.reversal(change.reverse, *notes, redo=redo, data=now)

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        cluster, now = reach(change.target, context), reversal.data
        before, after = _states(change, context)
        if _is_back(before, now):
            return
        # The plan trusted that selected changes to its objects would be undone first.
        shown = dict(_problems(cluster, before, after, now, context.selected))
        found = _problems(cluster, before, after, now, ())
        if left := [problem for problem, values in found if shown.get(problem) != values]:
            raise DependencyError(f"{before} {', and '.join(left)}. Undo that first.")
        if missing := missing_records(before, now):
            with needing_its_holder():
                cluster.create(missing[-1], dry=True)
        else:
            _helm(cluster, change, before, now, context, "--dry-run")

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        cluster, now = reach(change.target, context), reversal.data
        before, _ = _states(change, context)
        if not _is_back(before, now):
            for record in missing_records(before, now):
                cluster.create(record)
            _helm(cluster, change, before, now, context)
        cluster = reach(change.target, context)
        hand_edits.restore(cluster, before, before.again(cluster))
        result = before.again(cluster)
        earlier, made = before.by_ref, result.by_ref
        for ref in (earlier.keys() - now.by_ref.keys()) & made.keys():
            succeeded(earlier[ref], made[ref], context)
        for each in _doomed(cluster, before, now):
            # Verifying reports what is stuck, after the redo has been returned.
            with suppress(DependencyError):
                wait_until_gone(cluster, each)
        redo = between(cluster.target, change.data["program"], now, result, context)
        held = [each for each in reversal.redo if not each.kind.startswith("helm:")]
        return [*held, redo] if redo else held

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        cluster = reach(change.target, context)
        before, after = _states(change, context)
        now = before.again(cluster)
        if not _is_back(before, now):
            raise BackoutError(
                f'Helm reported success, but {before} is not back. See "helm history".'
            )
        if overwritten := hand_edits.overwritten(before, now):
            raise BackoutError(f'{listed(overwritten)} is not back. See "backout diff".')
        # Force also deletes what a later revision added.
        states = (after, reversal.data)
        if left := {each: None for s in states for each in _shortfalls(cluster, before, s, now)}:
            raise BackoutError(f"Helm is done, but {'; '.join(left)}. Put that right by hand.")

    def diff(self, change: Finding, context: Context) -> str:
        old, new = (state.by_ref for state in _states(change, context))
        return "".join(object_diff(old.get(ref), new.get(ref)) for ref in old | new)


def _states(change: Finding, context: Context) -> tuple[Release, Release]:
    before, after = states_of(change, context)
    return Release.load(before), Release.load(after)


def _is_back(before: Release, now: Release) -> bool:
    wanted, latest = before.in_use, now.latest
    if wanted is None or latest is None:
        return wanted is latest
    return latest.status == "deployed" and latest.content == wanted.content


def _require_own_history(before: Release, now: Release) -> None:
    """Force cannot help here: the revision's number now means something else."""
    wanted = before.in_use
    if wanted is None or not now.revisions:
        return
    same_number = [each for each in now.revisions if each.number == wanted.number]
    if now.revisions[-1].number < wanted.number or any(
        each.content != wanted.content for each in same_number
    ):
        raise FirmConflict(
            f"{before} was installed anew since the step, and has another history. "
            "Uninstall that one, then roll back again."
        )


def _wanted(cluster: Cluster, before: Release) -> list[Ref]:
    manifest = before.in_use.body.get("manifest", "") if before.in_use else ""
    return refs_in(cluster, manifest, before.namespace)


def _doomed(cluster: Cluster, before: Release, now: Release) -> list[Json]:
    """The live objects that the undo deletes."""
    staying = {(ref.type, ref.path) for ref in _wanted(cluster, before)}
    return [
        each
        for each in now.objects
        if (Ref.of(each).type, Ref.of(each).path) not in staying and not is_kept(each)
    ]


def _following(cluster: Cluster, before: Release, now: Release) -> HeldObjects:
    """What Kubernetes deletes in turn, once Helm has deleted objects or scaled them down."""
    found = dependents(cluster, _doomed(cluster, before, now))
    earlier = {Ref.of(each): each for each in before.objects}
    for live in now.objects:
        found.add(dropped_claims(cluster, live, earlier.get(Ref.of(live), live)))
    return found


def _shortfalls(cluster: Cluster, before: Release, later: Release, now: Release) -> Iterator[str]:
    """Where the objects themselves are not as before, whatever Helm's own records say."""
    for each in _doomed(cluster, before, later):
        live = cluster.get(Ref.of(each))
        if live and uid(live) == uid(each) and _release_of(live) == before.name:
            yield f"{Ref.of(each)} remains"
    standing, changed = now.by_ref, later.by_ref
    wanted = _wanted(cluster, before)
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


def _release_of(found: Json) -> str:
    return annotation(found, "meta.helm.sh/release-name")


def _problems(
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
        for ref in _wanted(cluster, before)
        if ref not in standing
        and change_id(cluster.target, ref) not in excused
        and (live := present(cluster.get(ref)))
        and _release_of(live) != before.name
    ]
    if taken:
        names = listed(map(Ref.of, taken))
        yield f"would overwrite {names}, made by someone else", list(chain(*map(authored, taken)))
    ours = {release_id(cluster.target, before.namespace, before.name), *excused}.__contains__
    for each in _doomed(cluster, before, now):
        held = contents(cluster, each)
        if others := held.strangers(cluster, ours):
            problem = f"has {Ref.of(each)}, which would be deleted with {listed(others)}"
            yield problem, held.values(cluster, ours)
    following = _following(cluster, before, now)
    if others := following.strangers(cluster, ours):
        yield f"would take {listed(others)} with its objects", following.values(cluster, ours)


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


def _helm(
    cluster: Cluster, change: Finding, before: Release, now: Release, context: Context, *more: str
) -> None:
    """Run helm with a kubeconfig that can lead only to the cluster that was just checked."""
    pinned = change.data["program"]
    program = context.program(pinned, "helm")
    env = {name: value for name, value in context.env.items() if not name.startswith("HELM_KUBE")}
    env["HELM_DRIVER"] = before.storage.lower()
    helm_4 = program == pinned or "v3." not in context.run([program, "version", "--short"]).stdout
    words = undo_arguments(before, now, helm_4=helm_4)
    with context.scratch() as folder:
        kubeconfig = folder / "kubeconfig"
        kubeconfig.touch(mode=0o600)
        kubeconfig.write_text(cluster.access.kubeconfig())
        env |= {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": str(folder / "cache")}
        done = context.run([program, *words, *more], cwd=folder, env=env, timeout=_HELM_SECONDS)
    if done.returncode:
        raise BackoutError(f"helm {words[0]} failed: {shorten(without_objects(done.stderr), 2000)}")
