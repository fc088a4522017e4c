"""Undoes a change to any resource that a row describes."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import jmespath
from botocore import xform_name
from botocore.exceptions import BotoCoreError, ClientError

from backout.compensations.aws import derived
from backout.compensations.aws.account import code_of, is_missing, members_of
from backout.compensations.aws.changes import VERSION, Transition, kept, read_parts, refill
from backout.compensations.aws.commands import TracedAccount, manual_command
from backout.compensations.aws.credentials import account_of, is_rejected, sign_in
from backout.compensations.aws.extras import with_extras
from backout.compensations.aws.identity import birth, renewed
from backout.compensations.aws.planner import UndoPlan, members_of_manifests, plan_undo
from backout.compensations.aws.resource import ApiCall, PendingWrite, Resource, Thing
from backout.compensations.aws.states import State, absent, visible
from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.shared.by_hand import lacks_rights
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.masking import mask_text, strings_in
from backout.compensations.shared.waiting import Wait
from backout.model.change import Finding, Target
from backout.model.errors import (
    BackoutError,
    Conflict,
    DependencyError,
    LeftAlone,
    TargetUnavailable,
)
from backout.model.text import REDACTED, redact

_IN_USE = re.compile(
    "DependencyViolation|DeleteConflict|NotEmpty|InUse|IncorrectState|ResourceConflict"
)


class AwsCompensation(Compensation):
    by_hand_repeats_undo = True

    def preflight(self, target: Target, context: Context) -> str:
        return sign_in(target, context)[1]


class RowCompensation(AwsCompensation):
    def __init__(self, curated: Resource | None) -> None:
        """With no curated row, each change holds the recipe for its own."""
        self.curated, self.kind = curated, curated.kind if curated else "aws:derived"

    def resource_of(self, change: Finding) -> Resource:
        return self.curated or derived.Recipe(**change.data["recipe"]).resource()

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        recorded = self._transition(change, context)
        try:
            with _explained():
                plan = plan_undo(recorded, force=force)
        except (Conflict, LeftAlone) as problem:
            # In the plan, a newer change under another id has yet to be undone. If the problem
            # outlasts that, the dry run raises it.
            owner_goes_first = recorded.part and recorded.thing.id in context.selected
            if change.id in members_of_manifests(context) or (
                owner_goes_first and isinstance(problem, LeftAlone)
            ):
                return Reversal(change.reverse, data=problem)
            if isinstance(problem, Conflict) and change.target:
                with suppress(BackoutError, BotoCoreError, ClientError):
                    problem.manual_command = _command_with_copy(recorded, change.target)
            raise
        if plan.done:
            gone = absent(plan.way.after)
            return Reversal("already gone" if gone else "already as it was", done=True)
        return Reversal(
            change.reverse,
            notes=tuple(plan.notes),
            binds=plan.binds,
            redo=_foreseen(plan, change),
            data=plan,
        )

    def keep(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        plan = reversal.data
        if reversal.redo or isinstance(plan, BackoutError) or plan.way.effect == "delete":
            return reversal.redo
        with _explained(plan, change):
            return _redo_from(_copied(plan), plan.way, change)

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        plan = reversal.data
        if isinstance(plan, BackoutError):
            raise plan
        thing = plan.way.thing
        # Each later call may depend on the one before it.
        for api in plan.calls[:1]:
            if api.waiter or "DryRun" not in members_of(thing.resource.service, api.operation):
                return
            with _explained(plan, change, "The dry run was rejected. "):
                try:
                    answer = thing.account.call(api.operation, **api.params, DryRun=True)
                except ClientError as error:
                    if not code_of(error).startswith("DryRunOperation"):
                        raise
                else:
                    # EC2 never answers a dry run with success. An emulator that does has acted.
                    if thing.resource.service == "ec2":
                        plan.answers.append(answer)

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        plan: UndoPlan = reversal.data
        way, thing = plan.way, plan.way.thing
        with _explained(plan, change):
            now = _copied(plan)
            parts = way.parts if way.effect == "create" else {}
            if "_pending" in (now or {}) and way.effect == "delete":
                _until(thing, lambda state: state is None)
            thing = self._carry_out(plan)
            state = _until(thing, lambda state: _arrived(way, state))
            if way.part:
                state = way.part.read(thing)
            elif not absent(state) and plan.calls:
                thing.account.renewed_ids.link(birth(thing, way.before), birth(thing, state))
            if way.effect == "delete":
                wanted = renewed(thing.account, way.parts)
                for api in refill(thing, read_parts(thing), wanted):
                    _send(thing, api)
                parts = read_parts(thing)
            made = Transition(thing, now, state, way.part, parts)
            if made.is_whole:
                made = replace(made, parts=with_extras(thing, parts))
            return _redo(made, change)

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        recorded = self._transition(change, context)
        with _explained():
            if not _wait(recorded.thing).until(lambda: plan_undo(recorded, force=True).done):
                raise BackoutError(
                    f"AWS accepted the undo, but {recorded.subject} does not read back as it was. "
                    "Roll back again to check it once more."
                )

    def diff(self, change: Finding, context: Context) -> str:
        resource, data = self.resource_of(change), change.data
        secret = (resource.part(data["part"]) if data["part"] else resource).secret

        def shown(side: str) -> State | None:
            if absent(data[side]):
                return None
            state = dict(visible(data[side]))
            if secret:
                other = visible(data["before"])
                hidden = {n: side == "after" and other.get(n) != v for n, v in state.items()}
                return {n: f"{REDACTED}{' (new)' * new}" for n, new in hidden.items()}
            public = (p.name for p in resource.parts if not p.secret)
            return state | {
                n: entries for n in public if (entries := visible(data["parts"].get(n)))
            }

        return redact(state_diff(change.id, shown("before"), shown("after")))

    def _transition(self, change: Finding, context: Context) -> Transition:
        if change.data["version"] > VERSION:
            raise BackoutError("A newer release of Backout recorded this change. Upgrade first.")
        assert change.target
        account, resource = account_of(change.target, context), self.resource_of(change)
        data = renewed(account, change.data)
        thing = resource.thing(account, data["key"])
        part = resource.part(data["part"]) if data["part"] else None
        return Transition(thing, data["before"], data["after"], part, data["parts"])

    @staticmethod
    def _carry_out(plan: UndoPlan) -> Thing:
        """Make the calls. Returns the thing, which may have a new id."""
        thing, assigned = plan.way.thing, plan.way.thing.resource.assigned
        for index, api in enumerate(plan.calls):
            if index == len(plan.answers):
                try:
                    params = renewed(thing.account, api.params)
                    plan.answers.append(_send(thing, replace(api, params=params)))
                except ClientError as error:
                    if not (is_missing(error) and plan.way.effect == "create"):
                        raise
                    plan.answers.append(None)
            if assigned and api.operation in thing.resource.creates:
                new = jmespath.search(assigned.path, plan.answers[index])
                thing.account.renewed_ids.link(thing.first, new)
                thing = replace(thing, key={thing.resource.key[0]: new})
        return thing


def _command_with_copy(recorded: Transition, target: Target) -> str | None:
    """Only for settings. What a thing holds, such as its objects or its code, is in no copy."""
    thing = recorded.thing
    if recorded.effect != "update" or (recorded.part or thing.resource).keep:
        return None
    traced = TracedAccount(**vars(thing.account))
    state = (recorded.part or thing.resource).read(replace(thing, account=traced))
    if absent(state) or traced.missed:
        return None
    calls = plan_undo(recorded, force=True).calls
    return manual_command(thing, target, calls, copying=traced.reads)


def _redo(made: Transition, change: Finding) -> list[Finding]:
    assert change.target
    extra = {"recipe": change.data["recipe"]} if "recipe" in change.data else None
    return [made.finding(change.target, extra)] if made.changes_anything else []


def _foreseen(plan: UndoPlan, change: Finding) -> list[Finding]:
    """The redo that stands if the worker dies in mid-undo. There is none for a recreated thing,
    whose identity is unknown. One that takes a download is left to `keep`."""
    way = plan.way
    if way.effect == "delete" or (way.part or way.thing.resource).keep:
        return []
    with _explained():
        return _redo_from(way.after, way, change)


def _redo_from(now: State | None, way: Transition, change: Finding) -> list[Finding]:
    parts = way.parts if way.effect == "create" else {}
    return _redo(Transition(way.thing, now, way.before, way.part, parts), change)


def _copied(plan: UndoPlan) -> State | None:
    """The state that the undo replaces, with a copy of its contents."""
    way = plan.way
    if plan.copy is None:
        write = PendingWrite(way.effect == "create", undo=True)
        plan.copy = kept(way.thing, way.after, way.part, write)
    return plan.copy


def _send(thing: Thing, api: ApiCall) -> Any:
    if not api.waiter:
        return thing.account.call(api.operation, **api.params)
    waiter = thing.account.client().get_waiter(xform_name(api.operation))
    return waiter.wait(**api.params, WaiterConfig={"Delay": 2, "MaxAttempts": 300})


def _arrived(way: Transition, state: State | None) -> bool:
    if way.part:
        return True
    if absent(way.before):
        return absent(state) and "_pending" not in (state or {})
    if state is None or absent(state):
        return False
    wanted = renewed(way.thing.account, way.before)
    return visible(state) == visible(wanted) and way.thing.resource.same_contents(state, wanted)


def _wait(thing: Thing) -> Wait:
    return Wait(thing.resource.patience, pauses=(0.1, 5))


def _until(thing: Thing, wanted: Callable[[State | None], bool]) -> State | None:
    state = _wait(thing).until(lambda: thing.resource.read(thing), wanted)
    if not wanted(state):
        raise BackoutError(
            f"AWS accepted the undo, but after {thing.resource.patience:g} seconds "
            f"{thing.resource.noun} {thing.name} does not read back as it was. "
            "Roll back again to check it once more."
        )
    return state


@contextmanager
def _explained(
    plan: UndoPlan | None = None, change: Finding | None = None, prefix: str = ""
) -> Iterator[None]:
    """Turns botocore's errors into those that steer a rollback."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        # AWS quotes the values that it rejects.
        private = [api.params for api in (plan.calls if plan else ()) if api.private]
        message = redact(mask_text(prefix + str(error), strings_in(private), 6))
        if is_rejected(error):
            raise TargetUnavailable(f"missing credentials ({message})") from None
        waits = _IN_USE.search(code_of(error)) or (plan and is_missing(error))
        failure = DependencyError(message) if waits else BackoutError(message)
        # The same calls can work once the obstacle is gone, or for someone with more rights.
        if plan and change and change.target and not plan.seen and (waits or lacks_rights(error)):
            way = plan.way
            whole = way.all_calls_back() if way.effect == "delete" else plan.calls
            failure.manual_command = manual_command(way.thing, change.target, whole)
        raise failure from None
