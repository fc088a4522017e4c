"""Break nothing that stays: what holds an undo back, and which undos must go before it."""

import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from backout.model.change import Change, Ties
from backout.model.text import shorten

_OF_A_SCHEMA = re.compile(
    r"/(migrations?|migrate|alembic|drizzle|models)/|/(models\.py|schema\.\w+|structure\.sql)$"
)

_COPY = re.compile(r"\.(db|sqlite3?|sql|dump|bak|old|orig|csv)(\.[^/]*)?$|backup", re.IGNORECASE)


@dataclass(eq=False)
class Tied:
    """A change that stands, or a chain of selected ones that are undone as one."""

    change: Change
    """The one that names it in the plan."""
    ties: Ties
    oldest: tuple[int, int]
    newest: tuple[int, int]
    creates: bool
    selected: bool = False
    forced: bool = False
    users: Mapping[str, str] = field(default_factory=dict)
    """The live things that name it: their titles, by id."""

    after: dict["Tied", None] = field(default_factory=dict)
    """The selected ones that need it until they are undone."""
    owners: list["Tied"] = field(default_factory=list)
    """The selected things that it is a part of."""
    reasons: dict[str, None] = field(default_factory=dict)
    """Why it is held back, or would be without force."""
    warnings: list[str] = field(default_factory=list)

    @property
    def held(self) -> bool:
        return bool(self.reasons) and not self.forced

    @property
    def is_a_part(self) -> bool:
        """As a listener's rule or a role's policy is. A change to a thing's own settings is not."""
        return bool(self.ties.part_of and (self.creates or self.change.depends_on))

    def __str__(self) -> str:
        return f"{self.change.item} ({shorten(self.change.label, 120)})"


def find_holds(selected: Sequence[Tied], staying: Sequence[Tied]) -> None:
    """Fill in `after`, `owners` and `reasons` of the selected. `staying` is oldest first."""
    index = _Index(selected)
    for user in (*_still_true(staying), *selected):
        owners = user.owners = index.owners(user)
        for used in index.used_by(user):
            if used in owners:
                # A setting goes with its thing. A listener is more than a setting of its balancer.
                if user.change.state == "kept" or (user.creates and user.change.reversible):
                    _tie(used, user)
            elif owners and not user.selected and user.change.state != "kept":
                for owner in owners:
                    _tie(used, owner)
            else:
                _tie(used, user)
    for each in selected:
        for user_id, title in each.users.items():
            for going in index.by_id.get(user_id, ()):
                _tie(each, going)
            # Its undo may not end the use, and force would then go ahead all the same.
            if user_id not in index.by_id or each.forced:
                each.reasons[f"{title} uses it"] = None
    _hold_backups(selected, staying)
    _spread(selected)


def tie_to_schema(
    files: Sequence[Tied], migration: Tied, steps: Collection[int], root: str
) -> None:
    """Code must fit the schema that stays: the `files` of the `steps` that changed it, and the
    migrations and models of earlier steps. Call it before `find_holds`."""
    files = [each for each in files if each.change.id != migration.change.id]
    named = {each for each in files if _OF_A_SCHEMA.search(each.change.id.removeprefix(root))}
    needed = [
        each
        for each in files
        if each.change.step in steps or (each in named and each.change.step < max(steps))
    ]
    if migration.selected or migration.change.state == "kept":
        for each in needed:
            _tie(each, migration)
        return
    for each in [each for each in needed if each in named] or needed:
        if not each.warnings:
            each.warnings.append(f"{migration} stays, so the code may no longer fit the schema")


def tie_copies(files: Sequence[Tied], database: Tied, steps: Collection[int], root: str) -> None:
    """What its `steps` made that may be a copy of a database goes only once that is back."""
    for each in files:
        change = each.change
        if change.step in steps and change.id != database.change.id and may_be_a_copy(change, root):
            _tie(each, database)


def may_be_a_copy(change: Change, root: str = "") -> bool:
    """Whether it made a file with a name, or under a folder, that a database's backup might have.

    Without the workspace's `root`, the folders above it count too, which can only hold more.
    """
    is_new = change.effect == "create" and not change.is_of_a_database
    return is_new and bool(_COPY.search(change.id.removeprefix(root)))


def in_order(selected: Sequence[Tied]) -> list[Tied]:
    """As given, except that each is put off until those in its `after` have gone.

    Of things that need each other, the first goes first, and the others leave its `after`.
    """
    place = {each: number for number, each in enumerate(selected)}
    waits: dict[Tied, set[Tied]] = {}
    frees: dict[Tied, list[Tied]] = defaultdict(list)
    newer: dict[str, Tied] = {}
    for each in selected:
        waits[each] = {*each.after, newer.get(each.change.id, each)} - {each}
        newer[each.change.id] = each
        for other in waits[each]:
            frees[other].append(each)
    ready = [place[each] for each in selected if not waits[each]]
    ordered: dict[Tied, None] = {}
    left = (each for each in selected if each not in ordered)
    while len(ordered) < len(selected):
        each = selected[heapq.heappop(ready)] if ready else next(left)
        each.after = {other: None for other in each.after if other in ordered}
        ordered[each] = None
        for other in frees[each]:
            waits[other].discard(each)
            if not waits[other] and other not in ordered:
                heapq.heappush(ready, place[other])
    return list(ordered)


class _Index:
    """The selected, by what others call them."""

    def __init__(self, selected: Iterable[Tied]) -> None:
        self.by_id: dict[str, list[Tied]] = defaultdict(list)
        self._made: dict[str, list[Tied]] = defaultdict(list)
        for each in selected:
            self.by_id[each.change.id].append(each)
            for name in {each.change.id, *each.ties.names} if each.creates else ():
                self._made[name].append(each)

    def owners(self, part: Tied) -> list[Tied]:
        return list(self._earlier(part, self._made, part.ties.part_of))

    def used_by(self, user: Tied) -> Iterator[Tied]:
        if user.change.reversibility != "irreversible":
            needs = () if user.change.effect == "delete" else user.change.depends_on
            names = (*user.ties.uses, *user.ties.part_of, *needs)
            yield from self._earlier(user, self._made, names)
            yield from self._earlier(user, self.by_id, user.ties.uses)

    @staticmethod
    def _earlier(
        user: Tied, index: Mapping[str, list[Tied]], names: Iterable[str]
    ) -> Iterator[Tied]:
        for name in names:
            for each in index.get(name, ()):
                if each.oldest < user.newest and each.change.id != user.change.id:
                    yield each


def _still_true(staying: Sequence[Tied]) -> Iterable[Tied]:
    """A thing uses only what its last change left it with. One with no undo may not say that."""
    things: dict[str, list[Tied]] = defaultdict(list)
    for each in staying:
        if each.change.reversible or each.change.effect == "delete":
            things[each.change.id].clear()
        things[each.change.id].append(each)
    return (each for own in things.values() for each in own)


def _tie(used: Tied, user: Tied) -> None:
    if user is used:
        return
    if user.selected:
        used.after[user] = None
    else:
        how = "is kept" if user.change.state == "kept" else "stays"
        used.reasons[f"{user} {how}, and needs it"] = None


def _hold_backups(selected: Sequence[Tied], staying: Sequence[Tied]) -> None:
    gone = {
        each.change.id: each
        for each in sorted((*staying, *selected), key=lambda each: each.newest)
        if each.change.effect == "delete" or not each.change.reversible
        if not (each.selected and each.change.reversibility == "exact")
    }
    for backup in selected:
        for source in filter(None, map(gone.get, backup.ties.backup_of)):
            if source.newest > backup.oldest:
                backup.reasons[f"it is the backup from before {source}, which it outlives"] = None


def _spread(selected: Sequence[Tied]) -> None:
    """A thing that stays keeps its parts, whatever it and they need, and the ways to reach it."""
    parts: dict[Tied, list[Tied]] = defaultdict(list)
    needs: dict[Tied, list[Tied]] = defaultdict(list)
    for each in selected:
        for owner in each.owners:
            parts[owner].append(each)
        for user in each.after:
            needs[user].append(each)
    queue = [each for each in selected if each.held]
    for held in queue:
        ways = [each for each in held.after if each.is_a_part]
        for others, how in (
            (parts[held], "it belongs to that"),
            (needs[held], "that needs it"),
            (ways, "it gives access to that"),
        ):
            for each in others:
                if not each.held:
                    each.reasons[f"{held} is held back, and {how}"] = None
                    queue += [each] * each.held
    for owner, own in parts.items():
        # Should one of these fail, the owner stays, and must still be whole.
        inner = set(own)
        users = {user: None for user in owner.after if user not in inner}
        for part in own:
            part.after |= users
