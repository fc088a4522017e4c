"""Makes one change of two to the same thing, so that its undo writes no state in between."""

from dataclasses import replace

from backout.compensations.aws.changes import Transition
from backout.compensations.aws.identity import birth, others_entries, same
from backout.compensations.aws.states import State, absent, merged, visible


def joined(older: Transition, newer: Transition, *, force: bool) -> Transition | None:
    thing, resource = newer.thing, newer.thing.resource
    left, found = older.after, newer.before
    version = (left or {}).get("_version", "null") if resource.replaced_whole else "null"
    # An object from before versioning was on stays as the `null` version beneath a later one.
    buried = (newer.after or {}).get("_version", "null") != "null" and resource.replaced_whole
    stays = version != "null" or (buried and not absent(left) and same(thing, left, found))
    between = (*older.between, *[version] * stays, *newer.between)
    whole = replace(newer, before=older.before, between=between)
    if absent(left) or absent(found):
        return _across_an_absence(older, newer, whole) if absent(left) == absent(found) else None
    assert left is not None and found is not None
    untouched = same(thing, left, found)
    if not (untouched or force) and birth(thing, left) != birth(thing, found):
        return None
    if older.effect == "create" and newer.effect == "delete":
        # Only the delete's copy has what others gave the thing.
        untouched = untouched and not any(
            others_entries(thing, p, newer.parts.get(p.name, {}), older.parts.get(p.name, {}))
            for p in resource.parts
            if not p.link
        )
        return whole if (untouched or force) and _leaves_no_trace(newer) else None
    # What was copied for one state cannot be mixed with another's.
    by_entry = (newer.part or resource.update) and not (newer.part or resource).keep
    if older.effect == "create":
        parts = older.parts | newer.parts
        if untouched or force or not by_entry:
            return replace(whole, parts=parts) if untouched or force else None
        # Without what others set in between, so that deleting the thing is a conflict.
        after, overwritten = merged(newer.after or {}, found, left)
        return None if overwritten else replace(whole, after=after, parts=parts)
    if not by_entry:
        before = _copies(found) | (older.before or {}) if resource.update else older.before
        return replace(whole, before=before) if untouched or force else None
    before, conflicts = merged(older.before or {}, left, found)
    return replace(whole, before=before) if force or not conflicts else None


def _across_an_absence(
    older: Transition, newer: Transition, whole: Transition
) -> Transition | None:
    """The older one deleted the thing, and the newer one made it again."""
    if absent(newer.after):
        return replace(whole, parts=older.parts)
    resource = newer.thing.resource
    if absent(older.before):
        return whole
    # Only a thing that is overwritten whole can become the old one without being deleted.
    same_parts = all(
        visible(older.parts.get(part.name)) == visible(newer.parts.get(part.name))
        for part in resource.parts
    )
    return whole if same_parts and not resource.update and not resource.contents else None


def _leaves_no_trace(deleted: Transition) -> bool:
    """The undos of its contents need the thing back, and a scheduled deletion keeps its name."""
    after = deleted.after or {}
    lingers = after and not after.keys() & {"_pending", "_version"}
    resource = deleted.thing.resource
    needed = resource.contents and not resource.contents.deleted_too
    return not (needed or (lingers and resource.restore))


def _copies(state: State) -> State:
    return {name: value for name, value in state.items() if name.startswith("_")}
