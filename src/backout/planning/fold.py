"""Turns a task's entries into its ledger."""

from collections.abc import Callable, Iterable, Sequence

from backout.model.change import Change, ChangeState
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
from backout.planning.items import position, unpack_items

StoredChanges = Callable[[int], Sequence[Change]]
"""All of a step's changes, for the steps that have more than history lists."""


def fold(task: str, entries: Iterable[Entry], stored: StoredChanges = lambda _step: ()) -> Ledger:
    """An entry may repeat, since an open step is carried from run to run."""
    folding = _Fold(task, stored)
    for entry in entries:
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
        self.planned: dict[int, str] = {}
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
            case Answer() if entry.step in self.steps:
                step = self.steps[entry.step]
                step.answers.append(entry)
                if step.gate and step.gate.key == entry.key:
                    step.gate = None
            case Kept():
                for item in unpack_items(entry.items):
                    if item in self.changes and self.changes[item].state == "applied":
                        self._set(item, state="kept")
            case Stopped() if self.ledger.state == "running":
                self.ledger.state, self.ledger.reason = entry.state, entry.reason
            case Note():
                self.ledger.notes.append(entry)
            case Rejected():
                self.ledger.rejected.append(entry)

    def finish(self) -> Ledger:
        ledger = self.ledger
        for item in sorted(self.changes, key=position):
            self.steps[self.changes[item].step].changes.append(self.changes[item])
        ledger.steps = [self.steps[number] for number in sorted(self.steps)]
        for step in ledger.steps:
            step.omitted = max(0, self.counts.get(step.step, 0) - len(step.changes))
            if step.gate:
                step.state, step.detail = "waiting", step.gate.reason
        ledger.unended = list(self.unended.values())
        if ledger.state != "running":
            ledger.never_ran = [Unrun(position=n, summary=text) for n, text in self.planned.items()]
        return ledger

    def _start(self, start: StepStart) -> None:
        if start.turn and start.turn.id not in self.turns:
            self.turns[start.turn.id] = len(self.turns) + 1
            self.ledger.turns.append(Prompt(turn=len(self.turns), prompt=start.turn.prompt))
        self.steps[start.step] = Step(
            step=start.step,
            summary=start.summary,
            at=start.at,
            rollback=start.rollback,
            turn=self.turns[start.turn.id] if start.turn else None,
        )
        self.unended[start.step] = start
        self.planned.pop(start.position or 0, None)

    def _end(self, result: StepResult) -> None:
        step, start = self.steps[result.step], self.unended.pop(result.step)
        step.state, step.detail, step.exit_code = result.state, result.detail, result.exit_code
        step.ran, step.interrupted, step.detached = result.ran, result.interrupted, result.detached
        step.violations = list(result.violations)
        if step.gate and step.gate.key == start.ticket:
            step.gate = None
        for item in unpack_items(result.undone):
            self._toggle(item)
        for change in self._add(result):
            undid = self.changes.get(change.undoes or "")
            if change.renews and undid and undid.undoes in self.changes:
                self._set(undid.undoes or "", record=change.item, id=change.id)

    def _add(self, entry: StepResult | Recorded) -> list[Change]:
        self.counts[entry.step] = max(entry.count, self.counts.get(entry.step, 0))
        listed = entry.changes
        if listed and (last := listed[-1].position[1]) < entry.count:
            listed = (*listed, *self.stored(entry.step)[last : entry.count])
        new = [
            change
            for change in listed
            if change.item.startswith(f"{entry.step}.") and change.item not in self.changes
        ]
        self.changes.update((change.item, change) for change in new)
        return new

    def _toggle(self, item: str | None) -> None:
        """Undoing an undo applies the original again, and so on down the chain."""
        state: ChangeState = "undone"
        while item is not None and item in self.changes:
            change = self._set(item, state=state)
            state = "applied" if state == "undone" else "undone"
            earlier = change.undoes and position(change.undoes) < change.position
            item = change.undoes if earlier else None

    def _set(self, item: str, **fields: object) -> Change:
        self.changes[item] = self.changes[item].model_copy(update=fields)
        return self.changes[item]
