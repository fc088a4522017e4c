"""Takes a release back to its state before the step."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from backout.compensations.base import LiveUser, Reversal
from backout.compensations.context import Context
from backout.compensations.helm import hand_edits, joining
from backout.compensations.helm.comparing import (
    doomed,
    following,
    has_other_history,
    is_back,
    problems,
    release_name,
    shortfalls,
    unlisted,
)
from backout.compensations.helm.findings import between, bystanders, missing_records, undo_arguments
from backout.compensations.helm.releases import Release
from backout.compensations.kubernetes.cluster import Cluster, reach, unless_refused
from backout.compensations.kubernetes.contents import HeldObjects
from backout.compensations.kubernetes.fields import put_back
from backout.compensations.kubernetes.findings import change_id, deleted, object_diff, succeeded
from backout.compensations.kubernetes.joining import changed_between
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    is_kept,
    present,
    uid,
    without_objects,
)
from backout.compensations.kubernetes.ownership import drift
from backout.compensations.kubernetes.references import added_keys
from backout.compensations.kubernetes.undo import ClusterCompensation
from backout.compensations.kubernetes.users import users_of
from backout.compensations.kubernetes.with_release import CarriedObject, carried, note_release
from backout.compensations.kubernetes.writes import needing_its_holder, states_of, wait_until_gone
from backout.compensations.shared.drift import Several, judge_drift
from backout.compensations.shared.waiting import tell
from backout.model.change import Finding
from backout.model.errors import BackoutError, DependencyError, FirmConflict
from backout.model.text import listed, shorten

_HELM_SECONDS = 1800
_ADOPTS_ON_ROLLBACK = (4, 2)


class ReleaseCompensation(ClusterCompensation):
    leads_bundle = True

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        return joining.join(older, newer, context, force=force)

    def bundle(self, change: Finding) -> str | None:
        return change.id

    def users(self, change: Finding, context: Context) -> Iterable[LiveUser]:
        cluster, (before, after) = reach(change.target, context), _states(change, context)
        going = list(map(Ref.of, doomed(cluster, before, before.again(cluster))))
        later = after.by_ref
        for ref, old in before.by_ref.items():
            going += added_keys(old, later.get(ref, old))
        return users_of(cluster, going, change.id, context, whole=False)

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        reversal = self._reversal(change, context, force)
        note_release(change, context, back=reversal.done)
        return reversal

    def _reversal(self, change: Finding, context: Context, force: bool) -> Reversal:
        cluster = reach(change.target, context)
        before, after = _states(change, context)
        now = before.again(cluster)
        if not (before.in_use or after.latest):
            # It was installed and uninstalled. At most its history is left, which blocks the name.
            ours = now.revisions == after.revisions != [] == before.revisions
            return Reversal(change.reverse if ours else "already gone", done=not ours, data=now)
        if is_back(before, now):
            lost = hand_edits.overwritten(before, now, after)
            if not lost and (left := _left(cluster, change, context, now)):
                raise FirmConflict(
                    f"Helm has {before} as it was, but {'; '.join(left)}. Put that right by hand."
                )
            summary = f"put back {listed(lost)}" if lost else "already as it was"
            return Reversal(summary, done=not lost, data=now)
        if has_other_history(before, now):
            raise FirmConflict(
                f"{before} was installed anew since the step, and has another history. "
                "Uninstall that one, then roll back again."
            )
        excused = _excused(context)
        found = dict(problems(cluster, before, after, now, excused))
        told = [*(f"{before} {problem}" for problem in found), *changed_between(change, before)]
        override = judge_drift(told, Several(chain(*found.values())), force=force)
        _require_listed(cluster, change, before, now, excused, context)
        lost = hand_edits.overwritten(before, now)
        notes = [f"Earlier edits by hand are put back too: {listed(lost)}."] if lost else []
        going = following(cluster, before, now)
        notes += going.notes
        held = bystanders(cluster, now, doomed(cluster, before, now))
        held = HeldObjects(held).add(going).objects
        redo = [deleted(cluster.target, each, context) for each in held]
        if before.in_use is None:
            gone = Release(now.storage, now.namespace, now.name, [], [])
            again = between(cluster.target, change.data["program"], now, gone, context)
            redo += [again] if again else []
        return override.reversal(change.reverse, *notes, redo=redo, data=now)

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        cluster, now = reach(change.target, context), reversal.data
        before, after = _states(change, context)
        if is_back(before, now):
            return
        # The plan trusted that selected changes to its objects would be undone first.
        shown = dict(problems(cluster, before, after, now, _excused(context)))
        found = problems(cluster, before, after, now, ())
        if left := [problem for problem, values in found if shown.get(problem) != values]:
            raise DependencyError(f"{before} {', and '.join(left)}. Undo that first.")
        _require_listed(cluster, change, before, now, frozenset(), context)
        if missing := missing_records(before, now):
            with needing_its_holder():
                cluster.create(missing[-1], dry=True)
        else:
            _helm(cluster, change, before, now, context, "--dry-run")

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        cluster, now = reach(change.target, context), reversal.data
        before, after = _states(change, context)
        if not (is_back(before, now) and (before.in_use or after.latest)):
            for record in missing_records(before, now):
                cluster.create(record)
            _helm(cluster, change, before, now, context)
        cluster = reach(change.target, context)
        hand_edits.restore(cluster, before, before.again(cluster), *_undone(after, now))
        result = before.again(cluster)
        earlier, made = before.by_ref, result.by_ref
        for ref in (earlier.keys() - now.by_ref.keys()) & made.keys():
            succeeded(earlier[ref], made[ref], context)
        for each in doomed(cluster, before, now):
            if now.latest and now.latest.status != "deployed" and not now.latest.is_rollback:
                _delete_if_missed(cluster, each, before)
            # Verifying reports what is stuck, after the redo has been returned.
            with suppress(DependencyError):
                wait_until_gone(cluster, each)
        note_release(change, context, back=True)
        redo = between(cluster.target, change.data["program"], now, result, context)
        held = [each for each in reversal.redo if not each.kind.startswith("helm:")]
        return [*held, redo] if redo else held

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        cluster = reach(change.target, context)
        before, after = _states(change, context)
        now = before.again(cluster)
        if not is_back(before, now) or (now.revisions and not before.revisions):
            raise BackoutError(
                f'Helm reported success, but {before} is not back. See "helm history".'
            )
        if overwritten := hand_edits.overwritten(before, now, *_undone(after, reversal.data)):
            raise BackoutError(f'{listed(overwritten)} is not back. See "backout diff".')
        # Force also deletes what a later revision added.
        if left := _left(cluster, change, context, now, reversal.data):
            raise BackoutError(f"Helm is done, but {'; '.join(left)}. Put that right by hand.")

    def diff(self, change: Finding, context: Context) -> str:
        old, new = (state.by_ref for state in _states(change, context))
        return "".join(object_diff(old.get(ref), new.get(ref)) for ref in old | new)


def _carried(context: Context) -> dict[str, CarriedObject]:
    """The objects whose edits are undone with the release, by the ids of those edits."""
    found = {each.change.id: carried(each.change, context) for each in context.bundle}
    return {key: each for key, each in found.items() if each}


def _excused(context: Context) -> frozenset[str]:
    """The ids of the changes that are undone before the release."""
    return context.selected.difference(_carried(context))


def _states(change: Finding, context: Context) -> tuple[Release, Release]:
    before, after = map(Release.load, states_of(change, context))
    edited = _carried(context).values()
    earliest, latest = [each.earliest for each in edited], [each.latest for each in edited]
    return _with(before, earliest), _with(after, latest)


def _undone(after: Release, checked: Release) -> list[Release]:
    """What the step left, and any later revision that force overrides."""
    later = checked.latest and not (after.latest and checked.latest.stands_for(after.latest))
    return [after, checked] if later else [after]


def _with(release: Release, objects: Iterable[Json]) -> Release:
    others = {Ref.of(each): each for each in objects}
    return replace(release, objects=[others.get(r, each) for r, each in release.by_ref.items()])


def _left(
    cluster: Cluster, change: Finding, context: Context, now: Release, *more: Release
) -> list[str]:
    """What is not back, but for the fields that the undos of edits see to."""
    before, after = _states(change, context)
    between_them = replace(after, objects=joining.passing(change, context))
    found: list[str] = []
    for state in (after, between_them, *more):
        standing = state.by_ref
        unedited = (
            put_back(standing[ref], each.earliest, each.touched)
            for each in _carried(context).values()
            if (ref := Ref.of(each.latest)) in standing
        )
        found += shortfalls(cluster, before, _with(state, unedited), now)
    return list(dict.fromkeys(found))


def _require_listed(
    cluster: Cluster,
    change: Finding,
    before: Release,
    now: Release,
    excused: frozenset[str],
    context: Context,
) -> None:
    """Most versions of Helm fail on such an object, and leave no revision deployed."""
    stray = [
        each
        for each in unlisted(cluster, before, now)
        if is_kept(each) or change_id(cluster.target, Ref.of(each)) not in excused
    ]
    if not stray or before.in_use is None:
        return
    # A client-side patch would strip the object of all that the chart does not set.
    applies = before.in_use.body.get("apply_method") == "ssa"
    if not (applies and _version(change, context) >= _ADOPTS_ON_ROLLBACK):
        raise FirmConflict(
            f"Helm cannot roll {before} back: {listed(map(Ref.of, stray))} exists, but is not in "
            f"revision {now.revisions[-1].number}, as happens with the resource policy keep. "
            f'Nothing was changed. Run "helm upgrade" with the chart {before.in_use.chart} and '
            f'the values from "helm get values --revision {before.in_use.number}".'
        )


def _delete_if_missed(cluster: Cluster, checked: Json, release: Release) -> None:
    """After a failed upgrade, Helm forgets the objects that only the deployed revision has."""
    live = present(cluster.get(Ref.of(checked)))
    same = live and uid(live) == uid(checked) and not drift(checked, live)
    if live and same and release_name(live) == release.name:
        with unless_refused(409), unless_refused(404), unless_refused(403):
            cluster.delete(live)


def _version(change: Finding, context: Context) -> tuple[int, ...]:
    program = context.program(change.data["program"], "helm")
    found = re.search(r"v(\d+)\.(\d+)", context.run([program, "version", "--short"]).stdout)
    return tuple(map(int, found.groups())) if found else ()


def _helm(
    cluster: Cluster, change: Finding, before: Release, now: Release, context: Context, *more: str
) -> None:
    """Run helm with a kubeconfig that can lead only to the cluster that was just checked."""
    pinned = change.data["program"]
    program = context.program(pinned, "helm")
    env = {name: value for name, value in context.env.items() if not name.startswith("HELM_KUBE")}
    env["HELM_DRIVER"] = before.storage.lower()
    helm_4 = program == pinned or _version(change, context)[:1] != (3,)
    words = undo_arguments(before, now, helm_4=helm_4)
    tell(f"waiting for helm to {words[0]} {before}")
    with context.scratch() as folder:
        kubeconfig = folder / "kubeconfig"
        kubeconfig.touch(mode=0o600)
        kubeconfig.write_text(cluster.access.kubeconfig())
        env |= {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": str(folder / "cache")}
        done = context.run([program, *words, *more], cwd=folder, env=env, timeout=_HELM_SECONDS)
    if done.returncode:
        raise BackoutError(f"helm {words[0]} failed: {shorten(without_objects(done.stderr), 2000)}")
