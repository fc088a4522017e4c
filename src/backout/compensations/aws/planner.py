"""Works out, from the state now, what undoing a change would do."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from backout.compensations.aws import extras
from backout.compensations.aws.changes import Transition, read_parts, refill, safe_list
from backout.compensations.aws.identity import birth, others_entries, same
from backout.compensations.aws.resource import ApiCall, Part, Thing
from backout.compensations.aws.states import State, absent, changed_entries, merged, visible
from backout.compensations.context import Context
from backout.compensations.shared.drift import Several, fingerprint, judge_drift
from backout.model.errors import BackoutError, LeftAlone
from backout.model.text import count

MANIFEST_KIND = "aws:s3-objects"
FEW_CONTENTS = 1000
MOST_CONTENTS = 100_000
"""Force lists what it will destroy, so it stops where a list stops being a list."""


@dataclass
class UndoPlan:
    way: Transition
    """The undo leads from its `after`, which is the state now, to its `before`."""
    calls: list[ApiCall] = field(default_factory=list)
    done: bool = False
    notes: list[str] = field(default_factory=list)
    seen: Several = field(default_factory=Several)
    """Other people's work that the undo will remove."""
    destroys: bool = False
    """The calls destroy data, which is in no copy of the thing's settings."""
    leaves: list[str] = field(default_factory=list)
    """What stays of a thing that the calls delete."""
    answers: list[Any] = field(default_factory=list)
    """The responses to the calls that have been made."""
    copy: State | None = None
    """The state now, once its contents have been copied."""

    @property
    def binds(self) -> str:
        return fingerprint(self.seen) if self.seen else ""

    def override(self, what: str, values: State, *, force: bool, part: str = "") -> None:
        """Refuse to undo over someone's work, or else tell the approver that force will."""
        self.notes += judge_drift([f"{self.way.subject}: {what}"], values, force=force).notes
        self.seen += ([part, name, value] for name, value in values.items())


def plan_undo(change: Transition, *, force: bool, most: int = MOST_CONTENTS) -> UndoPlan:
    thing = change.thing
    now, allow_for = thing.resource.read(thing), thing.resource.allow_for
    if allow_for and not change.part and now and change.after and not absent(now):
        before, after = allow_for(thing, change.before, change.after, now)
        change = replace(change, before=before, after=after)
    if absent(change.before) and absent(change.after):
        # The task made it and deleted it. What has that name now is someone else's.
        calls = change.calls_back() if change.between and now == change.after else []
        return UndoPlan(change, calls, done=not calls)
    if change.effect == "create":
        return _plan_delete(change, now, force, most if force else FEW_CONTENTS)
    if change.effect == "delete":
        return _plan_recreate(change, now, force)
    if absent(now):
        return _plan_without_the_thing(change, now, force)
    return _plan_restore(change, change.part.read(thing) if change.part else now or {}, force)


def members_of_manifests(context: Context) -> dict[str, str]:
    """The things in the selected manifests, and the effect that each had first."""
    if "aws:members" not in context.memo:
        members: dict[str, str] = {}
        for change_id in sorted(context.selected):
            for change in context.recorded(change_id) if MANIFEST_KIND in change_id else ():
                for member in context.blobs.get_json(change.data["manifest"]):
                    if members.get(member["id"]) != "create":
                        members[member["id"]] = member["effect"]
        context.memo["aws:members"] = members
    found: dict[str, str] = context.memo["aws:members"]
    return found


def _plan_delete(change: Transition, now: State | None, force: bool, most: int) -> UndoPlan:
    thing = change.thing
    if now is None or absent(now):
        return UndoPlan(replace(change, after=now), done="_pending" not in (now or {}))
    plan = UndoPlan(replace(change, after=now, parts=read_parts(thing)))
    if not same(thing, now, change.after):
        plan.override(_drift(thing, change.after, now), _evidence(now), force=force)
    for part in thing.resource.parts:
        _weigh_part(plan, part, change.parts.get(part.name, {}), force)
    _weigh_extras(plan, change, force)
    _weigh_losses(plan, force)
    plan.leaves = list(thing.resource.leaves(thing, now))
    plan.calls = _weigh_contents(plan, force, most) + plan.way.calls_back()
    return plan


def _weigh_part(plan: UndoPlan, part: Part, at_creation: State, force: bool) -> None:
    thing, state = plan.way.thing, visible(plan.way.parts[part.name])
    unrecorded = others_entries(thing, part, state, at_creation)
    foreign = {n: v for n, v in unrecorded.items() if not part.asked_for(thing, v)}
    if foreign and part.link:
        plan.seen += ([part.name, *link] for link in foreign.items())
    elif foreign:
        what = f"someone changed its {part.name} ({safe_list(foreign)})"
        plan.override(what, foreign, force=force, part=part.name)
    if state and part.detach and list(part.write(thing, plan.way.parts[part.name], {})):
        verb = "detaches" if part.link else "removes"
        plan.notes.append(f"First {verb} its {part.name}: {safe_list(state, 20)}.")


def _weigh_extras(plan: UndoPlan, change: Transition, force: bool) -> None:
    """Those that cannot be told to be someone else's are no conflict, but the plan binds them."""
    thing, at_first = change.thing, change.parts.get(extras.AT_FIRST, {})
    foreign: dict[str, list[str]] = {}
    unread, unclaimed = [], []
    for one in thing.resource.extras:
        now, first = extras.entries(thing, one), at_first.get(one.name)
        if now is None:
            unread.append(one.name)
            plan.seen.append(["unread", one.name])
        elif now and (new := sorted({*now} - {*(first or ()), *extras.added_by_task(thing)})):
            if first is None:
                unclaimed.append(one.name)
                plan.seen += new
            else:
                foreign[one.name] = new
    if foreign:
        plan.override(f"someone changed its {', '.join(foreign)}", foreign, force=force)
    if unclaimed:
        plan.notes.append(f"These go with it, whoever set them: its {', '.join(unclaimed)}.")
    if unread:
        plan.notes.append(f"These could not be read, and go with it: its {', '.join(unread)}.")


def _weigh_losses(plan: UndoPlan, force: bool) -> None:
    way = plan.way
    for loss in way.thing.resource.losses(way.thing, way.after or {}, way.before):
        plan.destroys = True
        if loss.blocks:
            plan.override(f"the undo {loss.what}", {loss.what: loss.seen}, force=force)
        else:
            plan.notes.append(f"The undo {loss.what}.")
            plan.seen.append(["loss", loss.what, loss.seen])


def _weigh_contents(plan: UndoPlan, force: bool, most: int) -> list[ApiCall]:
    """What this rollback removes anyway does not count."""
    thing, context = plan.way.thing, plan.way.thing.account.context
    contents = thing.resource.contents
    if contents is None:
        return []
    members = members_of_manifests(context)
    others = (
        (name, removal, value)
        for name, its_id, removal, value in contents.find(thing)
        if members.get(its_id) != "create"
        and not (its_id in context.selected and context.made(its_id))
    )
    found = list(islice(others, most + 1))
    if not found:
        return []
    names = [name for name, _, _ in found[:most]]
    over = "over " if len(found) > most else ""
    held = f"{over}{count(len(names), contents.noun)}: {safe_list(names, 10)}"
    if not contents.blocks:
        plan.notes.append(f"Its contents go with it: {safe_list(names)}.")
        plan.seen += (["contents", value] for _, _, value in found[:FEW_CONTENTS])
        return []
    values = [[name, value] for name, _, value in found]
    problem = f"{plan.way.subject} is not empty. Selecting it with --force would delete {held}"
    judge_drift([problem], values, force=force)
    if len(found) > most:
        raise BackoutError(f"{plan.way.subject} holds {held}. Empty it by hand, then roll back.")
    plan.notes.append(f"Force deletes, for good, {held}.")
    # As one value, since there may be very many.
    plan.seen.append(values)
    return [removal for _, removal, _ in found if removal]


def _plan_recreate(change: Transition, now: State | None, force: bool) -> UndoPlan:
    thing = change.thing
    plan = UndoPlan(replace(change, after=now))
    if absent(now):
        _weigh_losses(plan, force)
        plan.calls = plan.way.calls_back()
        return plan
    if not same(thing, now, change.before):
        plan.override("another one has taken its name since", _evidence(now), force=force)
        if visible(now) != visible(change.before) or not thing.resource.update:
            plan.calls = plan.way.calls_back()
    # It is back already, perhaps from an undo that stopped half way.
    parts = read_parts(thing)
    wanted = {name: {**parts[name], **state} for name, state in change.parts.items()}
    for name, state in wanted.items():
        taken = {n: v for n, v in visible(parts[name]).items() if state[n] != v}
        if taken and parts[name] != thing.resource.part(name).initial:
            what = f"someone changed its {name} ({safe_list(taken)})"
            plan.override(what, taken, force=force, part=name)
    plan.calls += refill(thing, parts, wanted)
    plan.done = not plan.calls
    return plan


def _plan_without_the_thing(change: Transition, now: State | None, force: bool) -> UndoPlan:
    """The step changed a thing that has since been deleted."""
    plan = UndoPlan(replace(change, after=now))
    if change.part or change.thing.resource.update:
        lost = visible(change.before).keys() & set(changed_entries(change.before, change.after))
        if lost and not (change.part and _came_and_went(change.thing)):
            raise LeftAlone(f"{change.subject}: it no longer exists, so nothing can be put back.")
        plan.done = True
    else:
        plan.override("someone deleted it after the step", _evidence(now), force=force)
        plan.calls = plan.way.calls_back()
    return plan


def _came_and_went(thing: Thing) -> bool:
    """Whether the task made it and deleted it, so that its settings have nowhere to go back to."""
    context = thing.account.context
    history = context.recorded(thing.id) if thing.id in context.selected else ()
    return bool(history) and (history[0].effect, history[-1].effect) == ("create", "delete")


def _plan_restore(change: Transition, now: State, force: bool) -> UndoPlan:
    thing, before, after = change.thing, change.before or {}, change.after or {}
    if change.part or thing.resource.update:
        wanted, conflicts = merged(before, after, now)
        done = not changed_entries(wanted, now) and "_busy" not in now
        drifted = bool(conflicts) or birth(thing, now) != birth(thing, after)
        compared = {name: now.get(name) for name in ("_born", *changed_entries(before, after))}
        how = _drift(thing, {**now, **{n: after.get(n) for n in conflicts}}, now)
    else:
        wanted, compared, how = before, _evidence(now), _drift(thing, after, now)
        done, drifted = same(thing, now, before), not same(thing, now, after)
    plan = UndoPlan(replace(change, before=wanted, after=now), done=done)
    if not done:
        if drifted:
            plan.override(how, compared, force=force)
        if change.is_whole:
            _weigh_extras(plan, change, force)
        if not change.part:
            _weigh_losses(plan, force)
        plan.calls = plan.way.calls_back()
    return plan


def _drift(thing: Thing, expected: State | None, now: State) -> str:
    names = changed_entries(expected, now)
    if names and (thing.resource.update or thing.resource.parts or not thing.resource.create):
        return f"someone changed {safe_list(names)} after the step"
    return "someone has replaced it since the step"


def _evidence(state: State | None) -> State:
    return {**visible(state), "_born": (state or {}).get("_born")}
