"""The three compensations: delete what was created, put fields back, recreate what was deleted."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.kubernetes import findings
from backout.compensations.kubernetes.cluster import Cluster, ServerRefused, reach, unless_refused
from backout.compensations.kubernetes.contents import HeldObjects, contents, ids
from backout.compensations.kubernetes.dependents import dependents, dropped_claims, is_collected
from backout.compensations.kubernetes.fields import ABSENT, clashes, edits, merge_patch, put_back
from backout.compensations.kubernetes.kinds import DEFINITION, HOLD_MORE, NAMESPACE, SERVICE
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    owners_of,
    portable,
    present,
    recreatable,
    settings,
    uid,
)
from backout.compensations.kubernetes.ownership import authored, drift, handed_back
from backout.compensations.shared.by_hand import with_copy
from backout.compensations.shared.drift import Several, judge_drift
from backout.compensations.shared.waiting import Wait, attempts
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, DependencyError, FirmConflict
from backout.model.text import listed

PATIENCE = 60.0
"""Seconds to wait for finalizers, and for a recreated definition to be served."""
_PAUSES = (0.02, 0.5)


class ClusterCompensation(Compensation):
    by_hand_repeats_undo = True

    def preflight(self, target: Target, context: Context) -> str:
        return reach(target, context).whoami()


class _ObjectCompensation(ClusterCompensation):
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
            now = self.check(change, context, force=bool(reversal.binds)) if again else reversal
            if again and now.done:
                return None
            if again and (now.data is None or now.binds != reversal.binds):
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
        problems, changed = [], drift(after, live)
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

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster, ref = reach(change.target, context), _ref(change)
        before, after = states_of(change, context)
        live = present(cluster.get(ref))
        if live is None:
            if context.selected.intersection(ids(cluster, after)[1:]):
                later = "It is gone now, and is checked once its Helm release has been undone."
                return Reversal(change.reverse, notes=(later,))
            raise _deleted_since(ref)
        old, now = settings(before), settings(live)
        touched = list(edits(old, settings(after)))
        # A later apply's record of itself is not a setting, and is theirs to keep.
        touched = [edit for edit in touched if not (edit.bookkeeping and clashes(edit, now))]
        wanted = put_back(now, old, touched)
        if wanted == now:
            return Reversal("already as it was", done=True)
        problems = []
        if not findings.same_object(after, live, context):
            problems.append(f"{ref} was deleted and made again since the step")
        if clashing := [edit for edit in touched if clashes(edit, now)]:
            problems.append(f"{ref} changed since the step ({listed(e.name for e in clashing)})")
            if context.selected.intersection(ids(cluster, live)[1:]) and not force:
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
        result = live | wanted | {"metadata": wanted["metadata"] | {"uid": uid(live)}}
        redo = [findings.updated(cluster.target, live, result, context)]
        return override.reversal(
            change.reverse, *notes, redo=redo, data=(live, merge_patch(now, wanted))
        )

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        if reversal.data is None:
            raise _deleted_since(_ref(change))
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
        owners = hand_back(cluster, patched, before, after)
        result = patched | {"metadata": patched["metadata"] | {"managedFields": owners}}
        if settings(result) == settings(live):
            return None
        return [findings.updated(cluster.target, live, result, context)]


class DeletedObject(_ObjectCompensation):
    kind = "kubernetes:delete"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster, ref = reach(change.target, context), _ref(change)
        before = context.blobs.get_json(change.data["before"])
        live = present(cluster.get(ref))
        if live is None:
            return Reversal(f"recreate {ref}", data=(before, None))
        differing = drift(before, live)
        if not differing or findings.same_object(before, live, context):
            return Reversal("already there", done=True)
        names = listed(edit.name for edit in differing)
        problem = f"{ref} was made again since the step, and differs in {names}"
        seen = Several([uid(live), *(edit.seen_in(live) for edit in differing)])
        override = judge_drift([problem], seen, force=force)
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
        self._guarded(change, reversal, context, lambda data: _recreate(cluster, *data, dry=True))

    def undo(
        self, change: Finding, reversal: Reversal, context: Context
    ) -> Sequence[Finding] | None:
        cluster, (before, live) = reach(change.target, context), reversal.data
        made = self._guarded(change, reversal, context, lambda d: _recreate(cluster, *d, dry=False))
        if made is None:
            return None
        findings.succeeded(before, made, context)
        hand_back(cluster, made, before, None)
        if live:
            return [findings.updated(cluster.target, live, made, context)]
        if _ref(change).type == DEFINITION:
            spec = made["spec"]
            served = [f"{spec['group']}/{v['name']}" for v in spec["versions"] if v["served"]]
            kind, wait = spec["names"]["kind"], Wait(PATIENCE, pauses=_PAUSES)
            wait.until(lambda: all(kind in cluster.resources(each) for each in served))
        return [findings.created(cluster.target, made, context)]


def wait_until_gone(cluster: Cluster, old: Json) -> None:
    ref = Ref.of(old)

    def remains() -> Json | None:
        live = cluster.get(ref)
        return live if live and uid(live) == uid(old) else None

    if live := Wait(PATIENCE, pauses=_PAUSES).until(remains, lambda found: found is None):
        holding = live["metadata"].get("finalizers") or []
        why = "its contents" if ref.type == NAMESPACE else listed(holding) or "its grace period"
        raise DependencyError(
            f"{ref} is still being deleted, and waits for {why}. Roll back again when it is gone."
        )


def states_of(change: Finding, context: Context) -> list[Any]:
    """The saved states before and after the change. Each is None if the thing was absent."""
    saved = (change.data.get(side) for side in ("before", "after"))
    return [ref and context.blobs.get_json(ref) for ref in saved]


def _going_with(cluster: Cluster, live: Json) -> HeldObjects:
    held = contents(cluster, live)
    return held.add(dependents(cluster, [live, *held.objects]))


def _ref(change: Finding) -> Ref:
    return Ref(*change.data["ref"])


def _deleted_since(ref: Ref) -> BackoutError:
    return FirmConflict(f"{ref} was deleted since the step. Recreate it, then roll back again.")


def _recreate(cluster: Cluster, before: Json, live: Json | None, *, dry: bool) -> Json:
    if live:
        return cluster.patch(live, merge_patch(portable(live), portable(before)), dry=dry)
    with needing_its_holder():
        try:
            return cluster.create(recreatable(before), dry=dry)
        except ServerRefused as error:
            if error.status != 422 or Ref.of(before).type != SERVICE:
                raise
            return cluster.create(portable(before), dry=dry)


@contextmanager
def needing_its_holder() -> Iterator[None]:
    """A missing namespace, definition or service account may be recreated by another item."""
    try:
        yield
    except ServerRefused as error:
        early = "not found" in str(error) or "being terminated" in str(error)
        if error.status == 404 or (error.status == 403 and early):
            raise DependencyError(f"{error} Bring that back first.") from None
        raise


def hand_back(cluster: Cluster, written: Json, before: Json, after: Json | None) -> list[Json]:
    """Return the fields that the undo wrote to their earlier managers, and list those."""
    live: Json | None = written
    owners: list[Json] = []
    for _ in attempts():
        if live is None or uid(live) != uid(written):
            break
        owners = handed_back(before, after, live)
        # The values are back already. At worst the fields stay in Backout's name.
        with suppress(ServerRefused):
            cluster.patch(live, {"metadata": {"managedFields": owners}})
            break
        live = cluster.get(Ref.of(written))
    return list(filter(None, owners))
