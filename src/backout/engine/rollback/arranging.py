"""Arranges a selection: what is undone as one, what is held back, and in which order all goes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from backout.compensations.chains import can_join, join_newest, leaders
from backout.compensations.context import Chosen
from backout.compensations.files.record import ROWS, file_id, is_file_kind
from backout.compensations.registry import compensation_for
from backout.engine.rollback.context import RecordedChange, UndoContext
from backout.model.change import Change, Ties
from backout.model.errors import BackoutError
from backout.model.rollback import Item
from backout.model.text import listed
from backout.planning.holds import Tied, find_holds, in_order, tie_copies, tie_to_schema
from backout.planning.items import position
from backout.planning.remaining import went_along
from backout.planning.selection import is_of_files

MOST_REASONS = 5


def needs_arranging(changes: Sequence[Change]) -> bool:
    """Changes to plain files go one by one, newest first, and hold nothing back."""
    return not all(is_of_files(each) and each.kind != ROWS for each in changes)


def arranged(
    items: Sequence[Item],
    changes: Sequence[Change],
    context: UndoContext,
    reach: Callable[[RecordedChange], None],
) -> list[Item]:
    """`items` are newest first, and `changes` are all of the task's. `reach` raises for a target
    that cannot be read."""
    by_item = {item.item: item for item in items}
    for chain in _chains(items, context):
        by_item |= {item.item: item for item in chain}
    leading = [each for each in by_item.values() if each.selected and not each.undone_with]
    going = {each.item for each in items if each.selected and each.reversible}
    going |= went_along(changes, lambda each: context.store.changes.ties(context.task, each))
    staying = [c for c in changes if c.stands and c.item not in going and not is_of_files(c)]
    selected = [_selected(item, context, reach) for item in leading]
    undoable = [each for each in selected if each.selected]
    _tie_to_schemas(
        undoable, [c for c in changes if c.stands and c.item not in going], by_item, context
    )
    find_holds(undoable, [_staying(change, context) for change in staying])

    def with_followers(tied: Tied) -> list[Item]:
        item = by_item[tied.change.item]
        found = {
            "held_by": tuple(tied.reasons)[:MOST_REASONS],
            "after": tuple(each.change.item for each in tied.after),
            "users": tuple(tied.users),
            "forecast": (*_still_used(tied), *tied.warnings),
            "part_of": tuple({each.change.id: None for each in tied.owners}),
        }
        lead = item.model_copy(update=found) if any(found.values()) else item
        return [lead, *(by_item[each] for each in item.chain if each != item.item)]

    # The other items keep their places.
    undos = (item for tied in _ordered(selected, context) for item in with_followers(tied))
    ordered = [next(undos) if item.selected else item for item in items]
    if all(one.item == other.item for one, other in zip(items, ordered, strict=True)):
        return ordered
    return [item.model_copy(update={"place": place}) for place, item in enumerate(ordered)]


def _still_used(tied: Tied) -> Iterator[str]:
    if tied.users and not tied.reasons:
        yield f"it is used by {listed(tied.users.values())}, and goes only if an undo ends that"


def _tie_to_schemas(
    selected: Sequence[Tied],
    staying: Sequence[Change],
    items: Mapping[str, Item],
    context: UndoContext,
) -> None:
    if not (files := [each for each in selected if is_file_kind(each.change.kind)]):
        return
    oldest, root = min(each.change.step for each in files), ""
    with suppress(Exception):
        root = file_id(context.finding(files[0].change).data["root"])

    def migrates(change: Change) -> bool:
        with suppress(Exception):  # Its check says what is wrong.
            if change.step >= oldest and (own := compensation_for(change.kind)).has_rows:
                return own.migrates(context.finding(change))
        return False

    for each in selected:
        item = items[each.change.item]
        members = [items[name] for name in item.chain] or [item]
        if steps := {member.step for member in members if migrates(member)}:
            tie_to_schema(files, each, steps, root)
        if item.is_of_a_database:
            tie_copies(files, each, {member.step for member in members}, root)
    for change in staying:
        # A partial undo may have taken its schema back.
        if not change.partly_undone and migrates(change):
            tie_to_schema(files, _staying(change, context), {change.step}, root)


def _ordered(selected: Sequence[Tied], context: UndoContext) -> list[Tied]:
    """With each bundle that has a leader gathered right after it. A change to a thing that also
    has one with no undo is not moved, since it must not pass that."""
    known, fixed = {}, {each.change.id for each in selected if not each.selected}
    for each in selected:
        item = each.change
        if isinstance(item, Item) and item.id not in fixed and not is_of_files(item):
            with suppress(Exception):  # Its check says what is wrong.
                known[each] = context.subject(item).finding
    undos = list(known)
    led = {undos[one]: undos[leader] for one, leader in leaders(list(known.values())).items()}
    for each in selected:
        each.after |= {led[one]: None for one in each.after if led.get(one, each) is not each}
    places = {each: number for number, each in enumerate(in_order(selected))}
    keys = {each: (places[led.get(each, each)], each in led) for each in places}
    return sorted(keys, key=keys.__getitem__)


def _chains(items: Sequence[Item], context: UndoContext) -> Iterator[list[Item]]:
    """The items that are undone as one, marked so."""
    things: dict[str, list[Item]] = defaultdict(list)
    databases = {item.id for item in items if item.kind == ROWS}
    for item in items:
        if item.selected and (item.id in databases or not is_of_files(item)):
            things[item.id].append(item)
    for own in (each for each in things.values() if len(each) > 1):
        loaded = [(item, _recorded(item, context)) for item in own]
        for _, run in groupby(loaded, key=lambda pair: pair[1] is None):
            left = [(item, subject) for item, subject in run if subject]
            while len(left) > 1:
                length, creates = _joinable(left)
                chain, left = left[:length], left[length:]
                members = [item for item, _ in chain]
                # One write cannot both override others' rows and keep them.
                torn = any(i.forced for i in members) and any(i.keeps_theirs for i in members)
                if length > 1 and not torn:
                    yield _marked(members, creates=creates)


def _recorded(item: Item, context: UndoContext) -> RecordedChange | None:
    with suppress(BackoutError, ImportError):
        return context.recorded(item) if item.reversible else None
    return None


def _joinable(changes: list[tuple[Item, RecordedChange]]) -> tuple[int, bool]:
    """How many join the newest, itself included, and whether together they create the thing."""
    newest = changes[0][1]
    if not can_join(newest.finding):
        return 1, False
    chosen = [Chosen(subject.finding, item.forced) for item, subject in changes]
    try:
        whole, length = join_newest(chosen, newest.context)
    except Exception:
        # The target may be reachable by the time of the undo, which must not replay each state.
        return len(changes), changes[-1][0].effect == "create"
    return length, whole.effect == "create"


def _marked(chain: list[Item], *, creates: bool) -> list[Item]:
    """A thing is deleted after all that came later, and otherwise put back before all that."""
    lead, numbers = chain[-1 if creates else 0], tuple(item.item for item in chain)
    leads = {
        "chain": numbers,
        "forced": any(item.forced for item in chain),
        "keeps_theirs": any(item.keeps_theirs for item in chain),
    }
    follows = {"undone_with": lead.item}
    return [
        item.model_copy(update={**(leads if item is lead else follows), "manual_command": None})
        for item in chain
    ]


def _selected(item: Item, context: UndoContext, reach: Callable[[RecordedChange], None]) -> Tied:
    places = [position(each) for each in item.chain or (item.item,)]
    if not item.reversible:  # It only keeps its turn among the changes to its thing.
        return Tied(item, Ties(), places[0], places[0], creates=False)
    creates = item.effect == "create" and not is_of_files(item)
    tied = Tied(item, Ties(), places[-1], places[0], creates, selected=True, forced=item.forced)
    if is_of_files(item):
        tied.change = item.model_copy(update={"depends_on": ()})
        with suppress(Exception):
            tied.users = context.subject(item).users()
        return tied
    # Its check will say what is wrong, and the undo asks for live users again.
    with suppress(Exception):
        subject = context.subject(item)
        tied.ties = subject.finding.ties
        reach(subject)
        tied.users = subject.users()
    return tied


def _staying(change: Change, context: UndoContext) -> Tied:
    ties, place = context.store.changes.ties(context.task, change), change.position
    return Tied(change, ties, place, place, change.effect == "create")
