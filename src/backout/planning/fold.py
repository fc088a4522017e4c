"""Turns a task's entries into its ledger.

A result is durable in the home before it reaches history, so a keep or a rollback can name a
change that history lists only later. States are therefore worked out last, from all the entries.
"""

from collections.abc import Callable, Iterable
from itertools import chain, islice

from backout.model.change import UNCHANGED, Change, Hunks
from backout.model.compact import compact
from backout.model.entries import (
    Answer,
    Entry,
    Gate,
    Kept,
    Note,
    Opened,
    Recorded,
    Rejected,
    StepResult,
    StepStart,
    Stopped,
)
from backout.model.ledger import Ledger, Prompt, Step, Unrun
from backout.model.runbook import PLAN_STEP
from backout.planning.items import position, unpack_items

StoredChanges = Callable[[int], Iterable[Change]]
"""All of a step's changes, for the steps that have more than history lists."""
_WORDS = ("id", "label", "reverse")


def fold(task: str, entries: Iterable[Entry], stored: StoredChanges = lambda _step: ()) -> Ledger:
    """An entry may repeat, since an open step is carried from run to run."""
    folding = _Fold(task, stored)
    # The starts that only the home remembers come last, though their steps may be the oldest.
    for entry in sorted(entries, key=lambda e: (0, e.step) if isinstance(e, StepStart) else (1, 0)):
        folding.take(entry)
    return folding.finish()


class _Fold:
    def __init__(self, task: str, stored: StoredChanges) -> None:
        self.ledger = Ledger(task=task)
        self.stored = stored
        self.steps: dict[int, Step] = {}
        self.unended: dict[int, StepStart] = {}
        self.changes: dict[str, Change] = {}
        self.counts: dict[int, int] = {}
        self.results: dict[int, StepResult] = {}
        self.keeps: list[Kept] = []
        self.planned: dict[int, str] = {}
        self.started: set[int | None] = set()
        self.turns: dict[str, int] = {}

    def take(self, entry: Entry) -> None:
        match entry:
            case Opened():
                self.ledger.header = entry.header
                self.planned = dict(enumerate(entry.planned, 1))
            case StepStart() if entry.step not in self.steps:
                self._start(entry)
            case StepResult() if entry.step in self.unended:
                self._end(entry)
            case Recorded() if entry.step in self.steps:
                self._add(entry)
                if entry.in_doubt and entry.step not in self.unended:
                    self.steps[entry.step].state = "in_doubt"
            case Gate() if entry.step in self.steps:
                self.steps[entry.step].gate = entry
                self.steps[entry.step].questions[entry.key] = entry.reason
            case Answer() if entry.step in self.steps:
                step = self.steps[entry.step]
                step.answers.append(entry)
                if step.gate and step.gate.key == entry.key:
                    step.gate = None
            case Answer() if entry.step == PLAN_STEP:
                self.ledger.plan_answers.append(entry)
            case Kept():
                self.keeps.append(entry)
            case Stopped() if self.ledger.state == "running":
                self.ledger.state, self.ledger.reason = entry.state, entry.reason
            case Note():
                self.ledger.notes.append(entry)
            case Rejected():
                self.ledger.rejected.append(entry)

    def finish(self) -> Ledger:
        ledger = self.ledger
        self._apply_rollbacks()
        self._apply_keeps()
        for change in self.changes.values():
            self.steps[change.step].changes.append(change)
        ledger.steps = list(self.steps.values())
        for step in ledger.steps:
            step.omitted = max(0, self.counts.get(step.step, 0) - len(step.changes))
            step.changes = [change for change in step.changes if change.kind != UNCHANGED]
            step.changes.sort(key=lambda change: change.position[1])
            if ledger.state != "running":
                step.gate = None  # A terminated workflow leaves its questions unanswered.
            if step.gate:
                step.state, step.detail = "waiting", step.gate.reason
        ledger.unended = list(self.unended.values())
        if ledger.state != "running":
            ledger.never_ran = [
                Unrun(position=number, summary=text)
                for number, text in self.planned.items()
                if number not in self.started
            ]
        return ledger

    def _start(self, start: StepStart) -> None:
        if start.turn and start.turn.id not in self.turns:
            self.turns[start.turn.id] = len(self.turns) + 1
            self.ledger.turns.append(Prompt(turn=len(self.turns), **start.turn.model_dump()))
        self.steps[start.step] = Step(
            step=start.step,
            summary=start.summary,
            at=start.at,
            rollback=start.rollback,
            turn=self.turns[start.turn.id] if start.turn else None,
        )
        self.unended[start.step] = start
        self.started.add(start.position)

    def _end(self, result: StepResult) -> None:
        step, start = self.steps[result.step], self.unended.pop(result.step)
        step.state, step.detail, step.exit_code = result.state, result.detail, result.exit_code
        step.ran, step.interrupted, step.detached = result.ran, result.interrupted, result.detached
        step.violations, step.error = list(result.violations), result.error
        if step.gate and step.gate.key == start.ticket:
            step.gate = None
        self.results[result.step] = result
        self._add(result)

    def _add(self, entry: StepResult | Recorded) -> None:
        self.counts[entry.step] = max(entry.count, self.counts.get(entry.step, 0))
        listed: Iterable[Change] = entry.changes
        if entry.changes and (last := entry.changes[-1].position[1]) < entry.count:
            rest = islice(self.stored(entry.step), last, entry.count)
            listed = chain(listed, map(self._sharing, rest))
        for change in listed:
            known = self.changes.get(change.item)
            is_new = known is None or (change.settles and not known.settles)
            if is_new and change.item.startswith(f"{entry.step}."):
                self.changes[change.item] = change

    def _sharing(self, change: Change) -> Change:
        """An undo's change mostly has the words of the one that it undid. Keep them once."""
        if (undid := self.changes.get(change.undoes or "")) is None:
            return change
        own, theirs = vars(change), vars(undid)
        same = {name: theirs[name] for name in _WORDS if own[name] == theirs[name]}
        return compact(change, undoes=undid.item, **same)

    def _apply_rollbacks(self) -> None:
        """A task has one rollback at a time, so their numbers give the order in which they ran."""
        for _, result in sorted(self.results.items()):
            for item in unpack_items(result.undone):
                self._toggle(item)
                self.ledger.left_alone.pop(item, None)
            self.ledger.left_alone |= dict.fromkeys(unpack_items(result.left_alone), result.step)
            for item, hunks in result.undone_hunks.items():
                self._toggle(item, hunks)
        for part in [c for c in self.changes.values() if c.undid_part and c.state != "undone"]:
            for item in (part.undoes or "", *part.also_undoes):
                if item in self.changes and self.changes[item].state != "undone":
                    self._set(item, partly_undone=True)
        renewing = [item for item, change in self.changes.items() if change.renews]
        for item in sorted(renewing, key=position):
            change = self.changes[item]
            undid = self.changes.get(change.undoes or "")
            if undid and undid.undoes in self.changes:
                self._set(undid.undoes or "", record=change.item, id=change.id)

    def _apply_keeps(self) -> None:
        """A keep is never taken back: a kept change that is undone and redone is kept again."""
        items = {item for keep in self.keeps for item in unpack_items(keep.items)}
        steps = {step for keep in self.keeps for step in keep.steps}
        for item, change in self.changes.items() if self.keeps else ():
            named = item in items or change.settles in items or change.step in steps
            if named and change.state == "applied":
                self._set(item, state="kept")

    def _toggle(self, first: str, some: Hunks | None = None) -> None:
        """Undoing an undo applies the original again, and so on down the chain."""
        turning = [(first, True, some)]
        for item, out, hunks in turning:
            if item in self.changes and (change := self._turn(item, hunks, out=out)).undoes:
                turning += (
                    (earlier, not out, change.undid_hunks)
                    for earlier in (change.undoes, *change.also_undoes)
                    if position(earlier) < change.position
                    if out or not change.undid_part
                )

    def _turn(self, item: str, hunks: Hunks | None, *, out: bool) -> Change:
        """Take a change out or put it back: all of it, or only these hunks."""
        change, some = self.changes[item], None
        if hunks:
            gone = set(change.undone_hunks.numbers if change.undone_hunks else ())
            if change.state == "undone":
                gone = set(range(1, hunks.total + 1))
            gone = gone.union(hunks.numbers) if out else gone.difference(hunks.numbers)
            out = len(gone) == hunks.total
            if gone and not out:
                some = Hunks(numbers=tuple(sorted(gone)), total=hunks.total)
        return self._set(item, state="undone" if out else "applied", undone_hunks=some)

    def _set(self, item: str, **fields: object) -> Change:
        self.changes[item] = compact(self.changes[item].model_copy(update=fields))
        return self.changes[item]
