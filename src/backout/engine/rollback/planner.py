"""Works out a plan by reading the real state. It changes nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from backout.compensations.files.record import is_file_kind
from backout.compensations.shared.drift import NOTHING
from backout.engine.rollback.context import BATCH, RecordedChange, UndoContext, hold_behind
from backout.engine.runtime import describe
from backout.model.errors import LeftAlone, TargetUnavailable
from backout.model.rollback import Access, Item
from backout.model.text import printable, redact, shorten


class Planner:
    def __init__(self, context: UndoContext, dependents: Mapping[str, Sequence[str]]) -> None:
        self.context, self.dependents = context, dependents
        self.binds: dict[str, str] = {}
        self._access: dict[str, Access] = {}
        self._newer: dict[str, str] = {}
        self._going: set[str] = set()

    @property
    def targets(self) -> tuple[Access, ...]:
        shown = [each for each in self._access.values() if each.runs_as or each.problem]
        return tuple(dict.fromkeys(shown))[:50]

    def of(self, items: Sequence[Item]) -> list[Item]:
        """`items` are newest first. The selected ones come back with their forecast."""
        planned: list[Item] = []
        for first in range(0, len(items), BATCH):
            batch = items[first : first + BATCH]
            planned += (self._one(item) if item.selected else item for item in batch)
            if first + BATCH < len(items):  # The next batch may need them, and memory is finite.
                with self.context.store.database.transaction(sync=False):
                    self.context.copies.flush()
        return planned

    def _one(self, item: Item) -> Item:
        if not item.reversible:
            return item
        fields: dict[str, Any] = {}
        try:
            # What history says of a change could be forged, so the plan shows the home's record.
            subject, changes = self.context.subject(item), self.context.store.changes
            own = changes.finding(self.context.task, item.item) if item.record else subject.finding
            fields |= {"label": own.label, "reverse": own.reverse, "kind": own.kind}
            hold_behind(item, [move for move in item.behind if move not in self._going])
            notes = self._check(item, subject, fields)
            self._going.add(item.item)
        except TargetUnavailable as error:
            notes, fields["trouble"] = [f"will be skipped: {error}"], True
        except LeftAlone as error:
            notes = [f"will be skipped: {describe(error)}"]
        except Exception as error:
            notes, fields["trouble"] = [self.context.explain(item, error)], True
        if item.forced or item.item not in self.binds:
            fields["manual_command"] = None  # It checks nothing, and others' work may be there.
        if is_file_kind(item.kind) or item.effect == "create":
            self.binds.setdefault(item.item, NOTHING)  # So that nothing is destroyed unseen.
        if item.state == "kept":
            notes.append("it was marked to keep")
        if later := self.dependents.get(item.item):
            notes.append(f"later changes that stay depend on it: {', '.join(later)}")
        self._newer[item.id] = item.item
        shown = tuple(shorten(printable(note), 1500) for note in notes[:30])
        return item.model_copy(update={**fields, "forecast": shown})

    def _check(self, item: Item, subject: RecordedChange, fields: dict[str, Any]) -> list[str]:
        self._reach(subject)
        if item.id in self._newer and not subject.compensation.batched and not item.forced:
            return [f"it is checked once {self._newer[item.id]} has been undone"]
        reversal = subject.compensation.check(subject.finding, subject.context, force=item.forced)
        self.binds[item.item] = reversal.binds or NOTHING
        fields["reverse"] = shorten(printable(self.context.shown(item, reversal.summary)), 500)
        fields["preview"] = printable(reversal.preview)
        return [redact(note, self.context.secrets) for note in reversal.notes]

    def _reach(self, subject: RecordedChange) -> None:
        target = subject.finding.target
        if target is None:
            return
        key = target.model_dump_json()
        if key not in self._access:
            try:
                self._access[key] = Access(target=target.label, runs_as=subject.preflight())
            except TargetUnavailable as error:
                problem = shorten(describe(error, self.context.secrets), 1000)
                self._access[key] = Access(
                    target=target.label, problem=problem, login_command=error.login_command
                )
        if self._access[key].problem:
            raise TargetUnavailable(self._access[key].problem or "")
