"""Undoes a change to any resource that a row describes."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jmespath
from botocore.exceptions import BotoCoreError, ClientError

from backout.compensations.aws.account import code_of, is_missing, members_of
from backout.compensations.aws.changes import VERSION, Transition, kept, read_parts, refill
from backout.compensations.aws.commands import TracedAccount, manual_command
from backout.compensations.aws.credentials import account_of, sign_in
from backout.compensations.aws.extras import with_extras
from backout.compensations.aws.identity import birth, renewed
from backout.compensations.aws.joining import joined
from backout.compensations.aws.live_users import users_of
from backout.compensations.aws.planner import UndoPlan, members_of_manifests, plan_undo
from backout.compensations.aws.refusals import explained
from backout.compensations.aws.resource import ApiCall, PendingWrite, Resource, Thing
from backout.compensations.aws.states import State, absent, changed_entries, in_order, visible
from backout.compensations.aws.unconfirmed import (
    SAID,
    as_shown,
    both_unconfirmed,
    has_others_work,
    is_shown,
    lag_left,
    may_lag,
)
from backout.compensations.aws.waiters import wait_for
from backout.compensations.base import Compensation, LiveUser, Reversal
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.waiting import Wait
from backout.model.change import Finding, Target
from backout.model.errors import (
    BackoutError,
    Conflict,
    DependencyError,
    LeftAlone,
)
from backout.model.rollback import LEFT_BEHIND
from backout.model.text import REDACTED, redact

_JOINED = ("key", "before", "after", "parts", "between", "script", "ties", SAID)


class AwsCompensation(Compensation):
    by_hand_repeats_undo = True

    def preflight(self, target: Target, context: Context) -> str:
        return sign_in(target, context)[1]


class RowCompensation(AwsCompensation):
    def __init__(self, curated: Resource) -> None:
        self.curated, self.kind = curated, curated.kind

    def resource_of(self, change: Finding) -> Resource:
        return self.curated

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        # Anything else in a record, such as another recipe, gives its states another meaning.
        own, other = ({n: v for n, v in c.data.items() if n not in _JOINED} for c in (older, newer))
        if older.kind != newer.kind or own != other or newer.target is None:
            return None
        last = self._transition(newer, context)
        first = self._transition(older, context, last)
        if SAID in older.data and SAID in newer.data:
            return None if has_others_work(first) and not force else both_unconfirmed(older, newer)
        whole = joined(first, last, force=force)
        if whole is None or (SAID in newer.data and not is_shown(last)):
            return None
        with explained():
            found = whole.finding(newer.target, own)
        if older.reversibility == "lossy" and found.reversibility == "exact":
            found = found.model_copy(update={"reversibility": "lossy", "notes": older.notes})
        return found if found.reversible else None

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        recorded = self._transition(change, context)
        try:
            with explained():
                plan = self._plan(change, recorded, force)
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
        if plan.done and lag_left(recorded):
            unseen = f"AWS does not show the step's change to {recorded.subject} yet."
            later = DependencyError(unseen, recorded.thing.resource.longest_lag + 10)
            note = f"{unseen} The undo waits to see whether it does."
            return Reversal(change.reverse, notes=(note,), data=later)
        way = plan.way
        if "_busy" in (way.after or {}) and way.effect == "update" and not way.changes_anything:
            busy = f"AWS is still changing {recorded.subject}."
            later = DependencyError(busy, recorded.thing.resource.patience)
            return Reversal(change.reverse, notes=(f"{busy} The undo waits for that.",), data=later)
        if plan.done:
            gone = absent(plan.way.after)
            return Reversal("already gone" if gone else "already as it was", done=True)
        # Whether a row only lists a change may depend on its effect, which shows only now.
        by_hand = SAID in change.data and (recorded.part or recorded.thing.resource).by_hand
        if by_hand and (why := by_hand(plan.way.before or {}, plan.way.after or {})):
            raise LeftAlone(f"{recorded.subject}: {why}")
        return Reversal(
            "; ".join([change.reverse, *(api.note for api in plan.calls if api.note)]),
            notes=tuple(plan.notes),
            binds=plan.binds,
            redo=_foreseen(plan, change),
            data=plan,
        )

    def users(self, change: Finding, context: Context) -> Iterable[LiveUser]:
        if change.effect != "create":
            return ()
        with explained():
            return users_of(self._transition(change, context).thing)

    def _plan(self, change: Finding, recorded: Transition, force: bool) -> UndoPlan:
        """Soon after the step, a read that shows nothing to undo may be from before it."""
        plan = plan_undo(recorded, force=force)
        if plan.done and 0 < (left := lag_left(recorded)) <= recorded.thing.resource.lag:
            context = recorded.thing.account.context
            return Wait(left, pauses=(0.05, 1), what=f"{recorded.subject} to show").until(
                lambda: plan_undo(self._transition(change, context), force=force),
                lambda found: not found.done,
            )
        return plan

    def keep(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        plan = reversal.data
        if reversal.redo or isinstance(plan, BackoutError) or plan.way.effect == "delete":
            return reversal.redo
        with explained(plan, change):
            return _redo_from(_copied(plan), plan, change)

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        plan = reversal.data
        if isinstance(plan, BackoutError):
            raise plan
        thing = plan.way.thing
        # Each later call may depend on the one before it.
        for api in plan.calls[:1]:
            if api.waiter or "DryRun" not in members_of(thing.resource.service, api.operation):
                return
            with explained(plan, change, "The dry run was rejected. "):
                try:
                    answer = thing.account.call(api.operation, **api.params, DryRun=True)
                except ClientError as error:
                    if not code_of(error).startswith("DryRunOperation"):
                        raise
                else:
                    # EC2 answers a dry run with an error. If it succeeded, it was carried out.
                    if thing.resource.service == "ec2":
                        plan.answers.append(answer)

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        plan: UndoPlan = reversal.data
        way, thing = plan.way, plan.way.thing
        with explained(plan, change):
            now = _copied(plan)
            parts = way.parts if way.effect == "create" else {}
            if "_pending" in (now or {}) and way.effect == "delete":
                _until(thing, lambda state: state is None)
            thing = self._carry_out(plan)
            may_lag(way, 0)
            state = _until(thing, lambda state: _arrived(way, state))
            if way.part:
                read = partial(way.part.read, thing)
                state = _lagging(thing).until(read, lambda found: visible(found) != visible(now))
            elif not absent(state) and plan.calls:
                thing.account.renewed_ids.link(birth(thing, way.before), birth(thing, state))
            if way.effect == "delete":
                wanted = renewed(thing.account, way.parts)
                for api in refill(thing, read_parts(thing), wanted):
                    _send(thing, api)
                parts = _lagging(thing).until(
                    lambda: read_parts(thing), lambda found: not refill(thing, found, wanted)
                )
            made = Transition(thing, now, state, way.part, parts)
            if made.is_whole:
                made = replace(made, parts=with_extras(thing, parts))
            return _redo(made, plan, change)

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        recorded = self._transition(change, context)

        def is_back() -> bool:
            return plan_undo(self._transition(change, context), force=True).done

        with explained():
            if not _wait(recorded.thing).until(is_back):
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

    def _transition(
        self, change: Finding, context: Context, next_one: Transition | None = None
    ) -> Transition:
        """An unconfirmed one is judged by what the `next_one` found, or else by the state now."""
        if change.data["version"] > VERSION:
            raise BackoutError("A newer release of Backout recorded this change. Upgrade first.")
        assert change.target
        account, resource = account_of(change.target, context), self.resource_of(change)
        data = renewed(account, change.data)
        thing = resource.thing(account, data["key"])
        part = resource.part(data["part"]) if data["part"] else None
        # The release before ties kept lists as AWS gave them. A secret's text is the user's own.
        policies = "ties" not in data and not (part or resource).secret
        data = data | {n: in_order(data[n], policies=policies) for n in ("before", "after")}
        data["parts"] = {
            name: in_order(state, policies=name == "policy")
            for name, state in data["parts"].items()
        }
        between = tuple(data.get("between", ()))
        recorded = Transition(thing, data["before"], data["after"], part, data["parts"], between)
        if SAID not in data:
            return recorded
        if next_one:
            return as_shown(recorded, data[SAID], next_one.before)
        with explained():
            return as_shown(recorded, data[SAID], (part or resource).read(thing))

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
    plan = plan_undo(recorded, force=True)
    return None if plan.destroys else manual_command(thing, target, plan.calls, traced.reads)


def _redo(made: Transition, plan: UndoPlan, change: Finding) -> list[Finding]:
    assert change.target
    extra = {"recipe": change.data["recipe"]} if "recipe" in change.data else None
    why = f"It stays after the deletion of {made.subject}, and AWS may charge for it."
    left = [
        manual(
            f"left {what}",
            why,
            change_id=LEFT_BEHIND + what.replace(" ", ":"),
            target=change.target,
        )
        for what in plan.leaves
    ]
    return [made.finding(change.target, extra), *left] if made.changes_anything else left


def _foreseen(plan: UndoPlan, change: Finding) -> list[Finding]:
    """The redo that stands if the worker dies in mid-undo. There is none for a recreated thing,
    whose identity is unknown. One that takes a download is left to `keep`."""
    way = plan.way
    if way.effect == "delete" or (way.part or way.thing.resource).keep:
        return []
    with explained():
        return _redo_from(way.after, plan, change)


def _redo_from(now: State | None, plan: UndoPlan, change: Finding) -> list[Finding]:
    way = plan.way
    parts = way.parts if way.effect == "create" else {}
    return _redo(Transition(way.thing, now, way.before, way.part, parts), plan, change)


def _copied(plan: UndoPlan) -> State | None:
    """The state that the undo replaces, with a copy of its contents."""
    way = plan.way
    if plan.copy is None:
        write = PendingWrite(way.effect == "create", undo=True)
        plan.copy = kept(way.thing, way.after, way.part, write)
    return plan.copy


def _send(thing: Thing, api: ApiCall) -> Any:
    if api.waiter:
        wait_for(thing, api)
        return None
    return thing.account.call(api.operation, **api.params)


def _lagging(thing: Thing) -> Wait:
    """For the state that a redo starts from, which a read from before the undo would falsify."""
    return Wait(thing.resource.longest_lag, pauses=(0.1, 2), what=f"{thing.name} to read back")


def _arrived(way: Transition, state: State | None) -> bool:
    if way.part:
        return True
    if absent(way.before):
        return absent(state) and "_pending" not in (state or {})
    if state is None or absent(state):
        return False
    wanted = renewed(way.thing.account, way.before)
    differing = set(changed_entries(state, wanted))
    if way.effect == "update" and way.thing.resource.update:
        # Others, such as a scaling policy, may meanwhile set what the undo did not write.
        differing &= set(changed_entries(way.after, wanted))
    return not differing and way.thing.resource.same_contents(state, wanted)


def _wait(thing: Thing) -> Wait:
    what = f"{thing.resource.noun} {thing.name} to read back"
    return Wait(thing.resource.patience, pauses=(0.1, 5), what=what)


def _until(thing: Thing, wanted: Callable[[State | None], bool]) -> State | None:
    state = _wait(thing).until(lambda: thing.resource.read(thing), wanted)
    if not wanted(state):
        raise BackoutError(
            f"AWS accepted the undo, but after {thing.resource.patience:g} seconds "
            f"{thing.resource.noun} {thing.name} does not read back as it was. "
            "Roll back again to check it once more."
        )
    return state
