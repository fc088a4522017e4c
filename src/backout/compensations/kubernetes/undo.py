"""The three compensations: delete what was created, put fields back, recreate what was deleted."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from backout.compensations.base import Compensation, LiveUser, Reversal
from backout.compensations.context import Context
from backout.compensations.kubernetes import findings, joining, with_release
from backout.compensations.kubernetes.cluster import Cluster, reach, unless_refused
from backout.compensations.kubernetes.contents import (
    HeldObjects,
    contents,
    is_blank_default_account,
)
from backout.compensations.kubernetes.dependents import dependents, dropped_claims, is_collected
from backout.compensations.kubernetes.fields import ABSENT, clashes, edits, merge_patch, put_back
from backout.compensations.kubernetes.kinds import DEFINITION, HOLD_MORE
from backout.compensations.kubernetes.objects import Json, Ref, owners_of, present, settings, uid
from backout.compensations.kubernetes.ownership import authored, drift, is_owed, with_injected
from backout.compensations.kubernetes.references import added_keys
from backout.compensations.kubernetes.users import dangling, users_of
from backout.compensations.kubernetes.writes import (
    hand_back,
    recreate,
    states_of,
    wait_until_gone,
    wait_until_served,
)
from backout.compensations.shared.by_hand import with_copy
from backout.compensations.shared.drift import Several, judge_drift
from backout.compensations.shared.waiting import attempts
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, DependencyError, FirmConflict
from backout.model.text import listed


class ClusterCompensation(Compensation):
    by_hand_repeats_undo = True

    def preflight(self, target: Target, context: Context) -> str:
        return reach(target, context).whoami()


class _ObjectCompensation(ClusterCompensation):
    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        return joining.join(older, newer, context, force=force)

    def diff(self, change: Finding, context: Context) -> str:
        return findings.object_diff(*states_of(change, context))

    def by_hand_with_copy(self, change: Finding) -> str | None:
        assert change.target
        read = findings.read_command(change.target, _ref(change))
        return change.manual_command and with_copy(read, change.manual_command)

    def _guarded(
        self, change: Finding, reversal: Reversal, context: Context, write: Callable[[Any], Any]
    ) -> Any:
        """Write under the guard of a resourceVersion.

        A controller's status update also moves that, so a refusal is checked and tried again.
        """
        for again in attempts():
            stale = again or reversal.data is None
            now = self.check(change, context, force=bool(reversal.binds)) if stale else reversal
            if now.done:
                return None
            if now.data is None:
                raise _deleted_since(_ref(change))
            if now.binds not in ("", reversal.binds):
                break
            with unless_refused(409):
                return write(now.data)
        raise FirmConflict(f"{_ref(change)} keeps changing. Roll back again when it has settled.")


class CreatedObject(_ObjectCompensation):
    kind = "kubernetes:create"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster, ref = reach(change.target, context), _ref(change)
        after, live = context.blobs.get_json(change.data["after"]), cluster.get(ref)
        if live is None:
            if lives_on := cluster.under_another_version(ref):
                raise FirmConflict(
                    f"{ref} still exists, but as {lives_on['apiVersion']}, and {ref.api_version} "
                    "is no longer served. Look at it, and delete it by hand."
                )
            return Reversal("already gone", done=True)
        if not present(live):
            return Reversal(f"wait for the deletion of {ref}", data=(live, set()))
        problems, changed = joining.changed_between(change, ref), drift(after, live)
        if not findings.same_object(after, live, context):
            problems.append(f"{ref} was deleted and made again since the step")
        elif changed:
            problems.append(f"{ref} changed since the step ({listed(e.name for e in changed)})")
        held, selected = _going_with(cluster, live), context.selected.__contains__
        if others := held.strangers(cluster, selected):
            problems.append(f"{ref} holds {listed(others)}, which would be deleted with it")
        seen = [uid(live), *(e.seen_in(live) for e in changed), *held.values(cluster, selected)]
        copyable = not (held.objects or held.unread)
        override = judge_drift(problems, Several(seen), force=force, by_hand=copyable)
        redo = [findings.deleted(cluster.target, each, context) for each in (*held.objects, live)]
        forced_out = {uid(each) for each in held.unclaimed(cluster, selected)}
        return override.reversal(f"delete {ref}", *held.notes, redo=redo, data=(live, forced_out))

    def users(self, change: Finding, context: Context) -> Iterable[LiveUser]:
        return users_of(reach(change.target, context), [_ref(change)], change.id, context)

    def by_hand_with_copy(self, change: Finding) -> str | None:
        # A manifest holds neither a volume's data nor a namespace's objects.
        return None if _ref(change).type in HOLD_MORE else super().by_hand_with_copy(change)

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        cluster, (live, forced_out) = reach(change.target, context), reversal.data
        if not present(live):
            return
        # The plan trusted that selected contents would go first. Their undo may have failed.
        if left := [o for o in _going_with(cluster, live).objects if uid(o) not in forced_out]:
            names = listed(map(Ref.of, left))
            raise DependencyError(f"{_ref(change)} still holds {names}. Remove that first.")
        self._guarded(change, reversal, context, lambda data: cluster.delete(data[0], dry=True))

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        cluster, live = reach(change.target, context), reversal.data[0]
        if present(live):
            self._guarded(change, reversal, context, lambda data: cluster.delete(data[0]))
        wait_until_gone(cluster, live)

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        live = reach(change.target, context).get(_ref(change))
        if live and uid(live) == uid(reversal.data[0]):
            raise BackoutError(f"{_ref(change)} still exists after it was deleted.")


class UpdatedObject(_ObjectCompensation):
    kind = "kubernetes:update"

    def bundle(self, change: Finding) -> str | None:
        return change.data.get("release")

    def users(self, change: Finding, context: Context) -> Iterable[LiveUser]:
        going = added_keys(*states_of(change, context))
        return users_of(reach(change.target, context), going, change.id, context, whole=False)

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster, ref = reach(change.target, context), _ref(change)
        carried = with_release.carried(change, context)
        before, after = carried.states if carried else states_of(change, context)
        live = present(cluster.get(ref))
        in_release = findings.release_of(cluster.target, after) in context.selected
        if live is None and carried and carried.goes:
            return Reversal("already gone, with its release", done=True)
        if live is None and not in_release:
            raise _deleted_since(ref)
        if live is None or (carried and carried.goes):
            later = "It is checked once its Helm release has been undone."
            redo = [findings.updated(cluster.target, after, before, context)]
            return Reversal(change.reverse, notes=(later,), redo=redo)
        old, new = (settings(with_injected(each, live, since=after)) for each in (before, after))
        now, touched = settings(live), list(edits(old, new))
        # A later apply's record of itself is not a setting, and is theirs to keep.
        touched = [edit for edit in touched if not (edit.bookkeeping and clashes(edit, now))]
        wanted = put_back(now, old, touched)
        if wanted == now and (carried or not _is_unsettled(before, after, live, context)):
            return Reversal("already as it was", done=True)
        if not (carried or force):
            with_release.hold_with_release(cluster, change, after, context)
        problems = [] if carried else joining.changed_between(change, ref)
        if not findings.same_object(after, live, context):
            problems.append(f"{ref} was deleted and made again since the step")
        if clashing := [edit for edit in touched if clashes(edit, now)]:
            problems.append(f"{ref} changed since the step ({listed(e.name for e in clashing)})")
            if in_release and not (force or carried):
                problems.append(
                    "it is in a selected Helm release, whose undo may settle that first"
                )
        seen = Several([uid(live), *(edit.seen_in(now) for edit in clashing)])
        lost = dropped_claims(cluster, live, wanted)
        if claims := lost.strangers(cluster, lambda _id: False):
            problems.append(f"scaling {ref} down would delete {listed(claims)}, with the data")
            seen += lost.values(cluster, lambda _id: False)
        if ownerless := owners_of(wanted) != owners_of(now) and is_collected(cluster, wanted):
            problems.append(f"the earlier owner of {ref} is gone, so Kubernetes would delete it")
            seen += authored(live)
        override = judge_drift(problems, seen, force=force, by_hand=not (claims or ownerless))
        kept = [] if problems else [edit.name for edit in drift(after, live)]
        notes = [f"Merged: later changes to {listed(kept)} stay."] if kept else []
        notes += [] if in_release else dangling(cluster, wanted, now, context)
        result = live | wanted | {"metadata": wanted["metadata"] | {"uid": uid(live)}}
        redo = [findings.updated(cluster.target, live, result, context)]
        summary = change.reverse if wanted != now else f"keep the values of {ref}, as they were"
        return override.reversal(summary, *notes, redo=redo, data=(live, merge_patch(now, wanted)))

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        with_release.wait_for_release(change, context)
        cluster = reach(change.target, context)
        self._guarded(change, reversal, context, lambda data: cluster.patch(*data, dry=True))

    def undo(
        self, change: Finding, reversal: Reversal, context: Context
    ) -> Sequence[Finding] | None:
        cluster = reach(change.target, context)
        done = self._guarded(change, reversal, context, lambda d: (d[0], cluster.patch(*d)))
        if done is None:
            return None
        live, patched = done
        before, after = states_of(change, context)
        if not findings.same_object(before, after, context):
            findings.succeeded(before, patched, context)
        owners = hand_back(cluster, patched, before, after)
        result = patched | {"metadata": patched["metadata"] | {"managedFields": owners}}
        if settings(result) == settings(live):
            return None
        return [findings.updated(cluster.target, live, result, context)]


class DeletedObject(_ObjectCompensation):
    kind = "kubernetes:delete"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster, ref = reach(change.target, context), _ref(change)
        if "before" not in change.data:
            return Reversal("it was made and deleted, so there is nothing to do", done=True)
        before = context.blobs.get_json(change.data["before"])
        live, problems = present(cluster.get(ref)), joining.changed_between(change, ref)
        if live is None:
            override = judge_drift(problems, Several(), force=force)
            notes = with_release.passing_through(change, before, context)
            notes += dangling(cluster, before, None, context)
            return override.reversal(f"recreate {ref}", *notes, data=(before, None))
        differing = drift(before, live)
        if not differing or findings.same_object(before, live, context):
            return Reversal("already there", done=True)
        if not is_blank_default_account(live):
            names = listed(edit.name for edit in differing)
            problems.append(f"{ref} was made again since the step, and differs in {names}")
        seen = Several([uid(live), *(edit.seen_in(live) for edit in differing)])
        override = judge_drift(problems, seen, force=force)
        result = before | {"metadata": before["metadata"] | {"uid": uid(live)}}
        redo = [findings.updated(cluster.target, live, result, context)]
        return override.reversal(
            f"overwrite {ref} with the saved one", redo=redo, data=(before, live)
        )

    def by_hand_with_copy(self, change: Finding) -> str | None:
        assert change.target
        return findings.put_command(change.target, _ref(change), change.data["by_hand"])

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        """`check` would take the object on trust, since the undo made it."""
        live = present(reach(change.target, context).get(_ref(change)))
        if live is None:
            raise BackoutError(f"{_ref(change)} was recreated, but is gone again.")
        # What admission adds to a new object takes nothing from the saved one.
        if lost := [edit.name for edit in drift(reversal.data[0], live) if edit.old is not ABSENT]:
            raise BackoutError(
                f"{_ref(change)} was recreated, but reads back with another {listed(lost)}. "
                'See "backout diff" for what it had.'
            )

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        cluster = reach(change.target, context)
        if (leaving := cluster.get(_ref(change))) and not present(leaving):
            wait_until_gone(cluster, leaving)
        self._guarded(change, reversal, context, lambda data: recreate(cluster, *data, dry=True))

    def undo(
        self, change: Finding, reversal: Reversal, context: Context
    ) -> Sequence[Finding] | None:
        cluster = reach(change.target, context)
        done = self._guarded(
            change, reversal, context, lambda data: (*data, recreate(cluster, *data, dry=False))
        )
        if done is None:
            return None
        before, live, made = done
        findings.succeeded(before, made, context)
        hand_back(cluster, made, before, None)
        if live:
            return [findings.updated(cluster.target, live, made, context)]
        if _ref(change).type == DEFINITION:
            wait_until_served(cluster, made)
        return [findings.created(cluster.target, made, context)]


def _is_unsettled(before: Json, after: Json, live: Json, context: Context) -> bool:
    """The values are as before, but not who manages them, or which object older changes mean."""
    untouched = findings.same_object(after, live, context) and not drift(after, live)
    replaced = not findings.same_object(before, after, context)
    return untouched and (replaced or is_owed(before, after, live))


def _going_with(cluster: Cluster, live: Json) -> HeldObjects:
    held = contents(cluster, live)
    return held.add(dependents(cluster, [live, *held.objects]))


def _ref(change: Finding) -> Ref:
    return Ref(*change.data["ref"])


def _deleted_since(ref: Ref) -> BackoutError:
    return FirmConflict(f"{ref} was deleted since the step. Recreate it, then roll back again.")
