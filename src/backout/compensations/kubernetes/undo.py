"""The three compensations: delete what was created, put fields back, recreate what was deleted."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.kubernetes import findings
from backout.compensations.kubernetes.cluster import Cluster, Rejected, reach
from backout.compensations.kubernetes.contents import contents, ids
from backout.compensations.kubernetes.fields import clashes, edits, listed, merge_patch, put_back
from backout.compensations.kubernetes.objects import (
    DEFINITION,
    NAMESPACE,
    SERVICE,
    Json,
    Ref,
    portable,
    present,
    recreatable,
    settings,
    uid,
)
from backout.compensations.kubernetes.ownership import drift, handed_back
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, Conflict, DependencyError, FirmConflict

PATIENCE = 60.0
"""Seconds to wait for finalizers, and for a recreated definition to be served."""
ATTEMPTS = 6


class OnCluster(Compensation):
    def preflight(self, target: Target, context: Context) -> str:
        return reach(target, context).whoami()


class _OnObject(OnCluster):
    def diff(self, change: Finding, context: Context) -> str:
        before, after = (
            context.blobs.get_json(change.data[name]) if name in change.data else None
            for name in ("before", "after")
        )
        return findings.object_diff(before, after)

    def _guarded(
        self, change: Finding, reversal: Reversal, context: Context, write: Callable[[Any], Any]
    ) -> Any:
        """Write under the guard of a resourceVersion.

        A controller's status update also moves that, so a refusal is checked and tried again.
        """
        current = reversal
        for attempt in range(ATTEMPTS):
            try:
                return write(current.data)
            except Rejected as error:
                if error.status != 409:
                    raise
            time.sleep(0.05 * attempt)
            current = self.check(change, context, force=bool(reversal.binds))
            if current.done:
                return None
            if current.data is None or current.binds != reversal.binds:
                break
        raise FirmConflict(f"{_ref(change)} keeps changing. Roll back again when it has settled.")


class CreatedObject(_OnObject):
    kind = "kubernetes:create"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster, ref = reach(change.target, context), _ref(change)
        after, live = context.blobs.get_json(change.data["after"]), cluster.get(ref)
        if live is None:
            return Reversal("already gone", done=True)
        if not present(live):
            return Reversal(f"wait for the deletion of {ref}", data=(live, False))
        problems = []
        if not findings.same_object(after, live, context):
            problems.append("was deleted and made again since the step")
        elif changed := drift(after, live):
            problems.append(f"changed since the step ({listed(edit.name for edit in changed)})")
        held = contents(cluster, live)
        if others := held.strangers(cluster, context.selected.__contains__):
            problems.append(f"holds {listed(others)}, which would be deleted with it")
        notes = refuse_unless_forced(ref, problems, force)
        return Reversal(
            f"delete {ref}",
            notes=notes,
            binds=fingerprint(problems, others) if problems else "",
            redo=[
                findings.deleted(cluster.target, each, context) for each in (*held.objects, live)
            ],
            data=(live, bool(others)),
        )

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        cluster, (live, emptied_by_force) = reach(change.target, context), reversal.data
        if not present(live):
            return
        # The plan trusted that selected contents would go first. Their undo may have failed.
        if not emptied_by_force and (left := contents(cluster, live).objects):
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


class UpdatedObject(_OnObject):
    kind = "kubernetes:update"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster, ref = reach(change.target, context), _ref(change)
        before, after = (context.blobs.get_json(change.data[name]) for name in ("before", "after"))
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
            problems.append("was deleted and made again since the step")
        if clashing := [edit.name for edit in touched if clashes(edit, now)]:
            problems.append(f"changed since the step ({listed(clashing)})")
            if context.selected.intersection(ids(cluster, live)[1:]) and not force:
                problems.append("is in a selected Helm release, whose undo may settle that first")
        notes = refuse_unless_forced(ref, problems, force)
        if not problems and (kept := [edit.name for edit in drift(after, live)]):
            notes = (f"Merged: later changes to {listed(kept)} stay.",)
        result = live | wanted | {"metadata": wanted["metadata"] | {"uid": uid(live)}}
        return Reversal(
            change.reverse,
            notes=notes,
            binds=fingerprint(problems, clashing) if problems else "",
            redo=[findings.updated(cluster.target, live, result, context)],
            data=(live, merge_patch(now, wanted)),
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
        before, after = (context.blobs.get_json(change.data[name]) for name in ("before", "after"))
        owners = hand_back(cluster, patched, before, after)
        result = patched | {"metadata": patched["metadata"] | {"managedFields": owners}}
        if settings(result) == settings(live):
            return None
        return [findings.updated(cluster.target, live, result, context)]


class DeletedObject(_OnObject):
    kind = "kubernetes:delete"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        cluster, ref = reach(change.target, context), _ref(change)
        before = context.blobs.get_json(change.data["before"])
        live = present(cluster.get(ref))
        if live is None:
            return Reversal(f"recreate {ref}", data=(before, None))
        differing = [edit.name for edit in drift(before, live)]
        if not differing or findings.same_object(before, live, context):
            return Reversal("already there", done=True)
        problem = f"was made again since the step, and differs in {listed(differing)}"
        return Reversal(
            f"overwrite {ref} with the saved one",
            notes=refuse_unless_forced(ref, [problem], force),
            binds=fingerprint(uid(live), differing),
            data=(before, live),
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
            _wait(lambda: all(spec["names"]["kind"] in cluster.resources(v) for v in served))
        return [findings.created(cluster.target, made, context)]


def refuse_unless_forced(thing: object, problems: Sequence[str], force: bool) -> tuple[str, ...]:
    """Raise a conflict, or return the plan's note on what force overrides."""
    if not problems:
        return ()
    told = f"{thing} {', and '.join(problems)}."
    if not force:
        raise Conflict(told)
    return (f"Forced: {told}",)


def fingerprint(*shown: object) -> str:
    return hashlib.sha256(json.dumps(shown, sort_keys=True).encode()).hexdigest()[:16]


def wait_until_gone(cluster: Cluster, old: Json) -> None:
    ref = Ref.of(old)

    def remains() -> Json | None:
        live = cluster.get(ref)
        return live if live and uid(live) == uid(old) else None

    if not _wait(lambda: not remains()) and (live := remains()):
        holding = live["metadata"].get("finalizers") or []
        why = "its contents" if ref.type == NAMESPACE else listed(holding) or "its grace period"
        raise DependencyError(
            f"{ref} is still being deleted, and waits for {why}. Roll back again when it is gone."
        )


def _wait(condition: Callable[[], bool]) -> bool:
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 2, 0.5)
    return met


def _ref(change: Finding) -> Ref:
    return Ref(*change.data["ref"])


def _deleted_since(ref: Ref) -> BackoutError:
    return FirmConflict(f"{ref} was deleted since the step. Recreate it, then roll back again.")


def _recreate(cluster: Cluster, before: Json, live: Json | None, *, dry: bool) -> Json:
    if live:
        return cluster.patch(live, merge_patch(portable(live), portable(before)), dry=dry)
    with _needing_its_holder():
        try:
            return cluster.create(recreatable(before), dry=dry)
        except Rejected as error:
            if error.status != 422 or Ref.of(before).type != SERVICE:
                raise
            return cluster.create(portable(before), dry=dry)


@contextmanager
def _needing_its_holder() -> Iterator[None]:
    """A missing namespace, definition or service account may be recreated by another item."""
    try:
        yield
    except Rejected as error:
        early = "not found" in str(error) or "being terminated" in str(error)
        if error.status == 404 or (error.status == 403 and early):
            raise DependencyError(f"{error} Bring that back first.") from None
        raise


def hand_back(cluster: Cluster, written: Json, before: Json, after: Json | None) -> list[Json]:
    """Return the fields that the undo wrote to their earlier managers, and list those."""
    live: Json | None = written
    owners: list[Json] = []
    for _ in range(ATTEMPTS):
        if live is None or uid(live) != uid(written):
            break
        owners = handed_back(before, after, live)
        # The values are back already. At worst the fields stay in Backout's name.
        with suppress(Rejected):
            cluster.patch(live, {"metadata": {"managedFields": owners}})
            break
        live = cluster.get(Ref.of(written))
    return list(filter(None, owners))
