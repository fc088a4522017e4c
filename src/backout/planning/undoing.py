"""What `undo` and `redo` take next. Both follow from the ledger alone, and keep no position."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from backout.model.change import ACCOUNTED_FOR, INFERRED, Change
from backout.model.errors import BadInput
from backout.model.ledger import Ledger, Step
from backout.model.signals import Scope
from backout.model.text import count, listed, one_line, shorten
from backout.planning.items import Names, pack_items
from backout.planning.selection import last_turn, starts_ticked


@dataclass(frozen=True)
class Proposal:
    """A selection, and what a person should know about how it was made."""

    title: str = ""
    """Names the requests that it takes back or brings back."""
    items: tuple[str, ...] = ()
    turns: tuple[int, ...] = ()
    remarks: tuple[str, ...] = ()
    """Why it is not about the newest request."""
    left: tuple[Change, ...] = ()
    """What could be undone too, and is not ticked, here or in a request that was passed over."""
    offer: str | None = None
    """The range of turns that holds all of `items` and `left`, if one does."""

    @property
    def undecided(self) -> list[Change]:
        """The rest must not go back without a word on these: it may be their code or a backup."""
        return list(filter(_is_undecided, self.left))

    def including(self, names: Sequence[str]) -> "Proposal":
        lookup = Names(self.left)
        named = {change.item for name in names for change in lookup.find(name.partition("@")[0])}
        return replace(self, left=tuple(each for each in self.left if each.item not in named))


def to_undo(ledger: Ledger, to: int | None = None, latest: str | None = None) -> Proposal:
    """`latest` is the last request's text, if that request made no step."""
    requests = _requests(ledger)
    if to is None:
        requests = [_unticking_the_left(ledger, each) for each in requests]
        due = (at for at, each in enumerate(requests) if _ticked(each) or _undecided(each))
        start = max(due, default=0)
    else:
        start = _index_of(ledger, requests, to)
    reached = requests[start:]
    if cut := next((step for each in reached for step in each if step.omitted), None):
        raise BadInput(
            f"Only its home lists all the changes of step {cut.step}. "
            'Undo it there, or choose with "backout rollback".'
        )
    taken = [each for each in reached if _ticked(each) or _undecided(each)]
    steps = [step for each in reached for step in each]
    turns = [step.turn for step in steps if step.turn]
    remarks = _recorded_nothing(latest) if taken and to is None else []
    passed = [
        f"{_name(ledger, each)} {why}"
        for each in reached[::-1]
        if not (_ticked(each) or _undecided(each)) and (why := _why_passed(each))
    ]
    remarks += [f"{each[0].upper()}{each[1:]}." for each in passed[:3]]
    if passed[3:]:
        remarks.append(f"Nothing is ticked in {len(passed) - 3:,} more either.")
    return Proposal(
        title=_title("Undo", ledger, taken),
        items=pack_items(change.item for change in _ticked(steps)),
        turns=tuple(each[0].turn for each in taken if each[0].turn),
        remarks=tuple(remarks),
        left=tuple(c for c in _standing(steps) if c.reversible and not starts_ticked(c, Scope())),
        offer=f"{min(turns)}-{max(turns)}" if turns and len(turns) == len(steps) else None,
    )


def to_redo(ledger: Ledger) -> Proposal:
    """The newest undo that still holds. A redo is a rollback too, and is passed over."""
    changes = {change.item: change for change in ledger.changes()}
    requests, remarks, left = _requests(ledger), [], list[Change]()
    empty: list[int] = []
    for step in (each for each in reversed(ledger.steps) if each.rollback):
        empty += [step.step] * (not (step.changes or step.omitted or step.state == "running"))
        undone = {c.item: found for c in step.changes if (found := _holds_undone(c, changes))}
        own = [changes[item] for item in undone if changes[item].reversible]
        ticked = [each.item for each in own if each.state == "applied" and not each.doubtful]
        left += (each for each in own if each.item not in ticked)
        if not ticked:
            remarks += [f"Nothing of the undo in step {step.step} is ticked."] if undone else []
            continue
        if step.omitted:
            raise BadInput(f'Redo it with "backout rollback --item {step.step}".')
        if lost := len(undone) - len(own):
            remarks.append(f"Backout cannot bring back {count(lost, 'change')} of that undo.")
        remarks = [*_wrote_nothing(empty), *remarks]
        numbers = {each.step for item in ticked for each in undone[item]}
        back = [each for each in requests if numbers.intersection(s.step for s in each)]
        since = [each for each in requests if each[-1].step > step.step and _standing(each)]
        if since:
            remarks.append(f"Since that undo came {_name(ledger, since[-1])}, which stays.")
        turns = tuple(each[0].turn for each in back if each[0].turn)
        title = _title("Redo", ledger, back)
        return Proposal(title, pack_items(ticked), turns, tuple(remarks), tuple(left))
    return Proposal(remarks=(*_wrote_nothing(empty), *remarks), left=tuple(left))


def about_last_turn(ledger: Ledger, latest: str | None) -> Proposal:
    """For `--turn last`, which means the last request that changed anything."""
    turn = last_turn(ledger)
    taken = [each for each in _requests(ledger) if each[0].turn == turn]
    if latest is None and ledger.turns[turn:]:
        latest = ledger.turns[-1].prompt
    remarks = tuple(_recorded_nothing(latest))
    return Proposal(_title("Undo", ledger, taken), turns=(turn,), remarks=remarks)


def why_unticked(change: Change) -> str:
    if change.state == "kept":
        return "it was marked to keep"
    if change.backup:
        return "it is a backup"
    notes = [note for note in change.notes if note != INFERRED]
    return "; ".join(notes) or "someone else may have made it"


def _requests(ledger: Ledger) -> list[list[Step]]:
    """Each request's steps, oldest first. A step outside any request stands alone."""
    found: dict[tuple[int | None, int], list[Step]] = defaultdict(list)
    for step in ledger.steps:
        if not step.rollback:
            found[step.turn, 0 if step.turn else step.step].append(step)
    return list(found.values())


def _unticking_the_left(ledger: Ledger, steps: list[Step]) -> list[Step]:
    """If an undo has left alone all that is ticked, the next would do nothing, time after time."""
    ticked = {change.item for change in _ticked(steps)}
    if not ticked or not ticked <= ledger.left_alone.keys():
        return steps

    def unticked(change: Change) -> Change:
        if change.item not in ticked:
            return change
        why = f"the undo in step {ledger.left_alone[change.item]} had to leave it"
        why += ", as it holds other files" * change.label.startswith("created folder ")
        return change.model_copy(update={"doubtful": True, "notes": (why,)})

    return [step.model_copy(update={"changes": [*map(unticked, step.changes)]}) for step in steps]


def _index_of(ledger: Ledger, requests: Sequence[Sequence[Step]], number: int) -> int:
    numbers = [each[0].turn if ledger.turns else each[0].step for each in requests]
    if number not in numbers:
        noun = "request" if ledger.turns else "step"
        raise BadInput(f'Task {ledger.task} has no {noun} {number} to undo. See "backout log".')
    return numbers.index(number)


def _standing(steps: Iterable[Step]) -> list[Change]:
    return [change for step in steps for change in step.changes if change.stands]


def _ticked(steps: Iterable[Step]) -> list[Change]:
    return [change for change in _standing(steps) if starts_ticked(change, Scope())]


def _is_undecided(change: Change) -> bool:
    is_open = change.state == "applied" and not change.partly_undone
    return is_open and change.doubtful and ACCOUNTED_FOR in change.notes


def _undecided(steps: Iterable[Step]) -> bool:
    return any(map(_is_undecided, _standing(steps)))


def _holds_undone(change: Change, changes: dict[str, Change]) -> list[Change]:
    """The steps' own changes that stay undone for as long as this one of a rollback stands."""
    chain = [change]
    while (earlier := changes.get(chain[-1].undoes or "")) and earlier not in chain:
        chain.append(earlier)
    own = chain[-1]
    holds = len(chain) == 2 or own.state == "undone" or own.undone_hunks or own.partly_undone
    if change.state == "undone" or len(chain) % 2 or not holds:
        return []
    return [chain[-1], *(changes[item] for item in chain[-2].also_undoes if item in changes)]


def _why_passed(steps: Sequence[Step]) -> str:
    if any(step.state in ("running", "waiting") for step in steps):
        return "has a step that has not ended, and nothing ticked"
    if not any(step.changes for step in steps):
        return "recorded nothing"
    kinds = {
        "kept" if c.state == "kept" else "unticked" if c.reversible else c.reversibility
        for c in _standing(steps)
    }
    return f"has only {' and '.join(sorted(kinds))} changes left" if kinds else ""


def _recorded_nothing(prompt: str | None) -> list[str]:
    if prompt is None:
        return []
    return [f"The last request{_quoted(prompt)} recorded nothing, so this is an earlier one."]


def _wrote_nothing(steps: Sequence[int]) -> list[str]:
    if not steps:
        return []
    which = "rollbacks in steps" if steps[1:] else "rollback in step"
    return [f"Redo passes over the {which} {listed(steps[::-1])}, which wrote nothing."]


def _title(verb: str, ledger: Ledger, requests: Sequence[Sequence[Step]]) -> str:
    names = [_name(ledger, each) for each in requests]
    if len(names) < 2:
        return f"{verb} {names[0]}" if names else ""
    noun = "request" if any(each[0].turn for each in requests) else "step"
    return f"{verb} {count(len(names), noun)}:\n  " + listed(names, 10, "\n  ")


def _name(ledger: Ledger, steps: Sequence[Step]) -> str:
    if turn := steps[0].turn:
        return f"request {turn}{_quoted(ledger.turns[turn - 1].prompt)}"
    return f"step {steps[0].step}{_quoted(steps[0].summary)}"


def _quoted(text: str) -> str:
    return f' "{shorten(one_line(text), 120)}"' if text else ""
