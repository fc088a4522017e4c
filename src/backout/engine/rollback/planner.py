"""Works out a plan by reading the real state. It changes nothing."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

from backout.compensations.base import Reversal
from backout.compensations.context import Chosen
from backout.compensations.files.record import ROWS, is_file_kind
from backout.compensations.files.view import PlannedDisk
from backout.compensations.files.wanted import Overlap
from backout.compensations.shared.drift import NOTHING
from backout.compensations.shared.waiting import tell
from backout.engine.rollback.arranging import arranged, needs_arranging
from backout.engine.rollback.context import (
    BATCH,
    RecordedChange,
    UndoContext,
    held_back,
    hold_behind,
)
from backout.engine.runtime import describe
from backout.model.change import Change
from backout.model.compact import compact
from backout.model.errors import Conflict, LeftAlone, RowConflict, TargetUnavailable
from backout.model.rollback import Access, Item
from backout.model.text import hide_values, listed, printable, redact, shorten
from backout.planning.holds import may_be_a_copy
from backout.planning.selection import is_of_files, with_parts
from backout.planning.values import values_going_back
from backout.store.conflicts import Versions
from backout.store.rollbacks import Listing, RollbackRecord


class Planner:
    def __init__(self, context: UndoContext, dependents: Mapping[str, Sequence[str]]) -> None:
        self.context, self.dependents = context, dependents
        self.binds: dict[str, str] = {}
        self.conflicts: dict[str, Versions] = {}
        self._listing = Listing(context.store.blobs.temporary)
        self._access: dict[str, Access] = {}
        self._newer: dict[str, str] = {}
        self._going: set[str] = set()
        self._troubled: set[str] = set()
        self._partial: set[str] = set()
        self._only_rows_left: set[str] = set()
        self._databases: set[str] = set()
        self._bundles: dict[str, list[Chosen]] = defaultdict(list)

    @property
    def targets(self) -> tuple[Access, ...]:
        shown = [each for each in self._access.values() if each.runs_as or each.problem]
        return tuple(dict.fromkeys(shown))[:50]

    def of(
        self, shown: Sequence[Change], as_item: Callable[[Change], Item], changes: Sequence[Change]
    ) -> Iterator[Item]:
        """`shown` is newest first, and `changes` are all of the task's. The selected items come
        in the order in which they are undone, each with its forecast. With only plain files,
        an item is made when its turn comes, since there may be very many."""
        items: Iterable[Item] = map(as_item, shown)
        if needs_arranging(changes):
            self.context.know(items := [compact(each) for each in items])
            items = with_parts(arranged(items, changes, self.context, self._reach), changes)
            shown = items = [*map(self._bundled, items)]
        by_id, id_of = sorted(shown, key=attrgetter("id")), attrgetter("id")

        def about(id: str) -> Iterator[Item]:
            found = by_id[bisect_left(by_id, id, key=id_of) : bisect_right(by_id, id, key=id_of)]
            return (each if isinstance(each, Item) else as_item(each) for each in found)

        self.context.planned = about
        for number, item in enumerate(items):
            if number and not number % BATCH:  # The next batch may need them, and memory is finite.
                with self.context.store.database.transaction(sync=False):
                    self.context.copies.flush()
            item = self._one(item) if item.selected else item
            yield item
            self._listing.add(item, self.binds.pop(item.item, ""))
        self.context.forget()
        # It refers back to the context, which would wait for a collection.
        self.context.planned = None

    def bound(self, item: Item) -> str:
        """All that the digest holds of the item just given, besides its name and its force."""
        settled = self.conflicts[item.item] if item.settled else ()
        more = [*item.held_by, *item.users, *(item.names if item.hunks else ()), *settled]
        return " ".join(
            [self.binds.get(item.item, ""), *more, *["keeps theirs"] * item.keeps_theirs]
        )

    def save(self, record: RollbackRecord) -> None:
        with self.context.store.database.transaction():
            self.context.store.rollbacks.put(record, self._listing)
            if self.conflicts:
                self.context.copies.flush()
                self.context.conflicts.plan(self.conflicts)

    def _bundled(self, item: Item) -> Item:
        if not (item.selected and item.reversible) or item.undone_with or is_of_files(item):
            return item
        with suppress(Exception):  # Its check says what is wrong.
            subject = self.context.subject(item)
            if name := subject.compensation.bundle(subject.finding):
                members = self._bundles[name]
                held = item.held_by and not item.forced
                if not held and all(each.change.id != item.id for each in members):
                    members.append(Chosen(subject.finding, item.forced))
                return item.model_copy(update={"bundle": name})
        return item

    def _one(self, item: Item) -> Item:
        if not item.reversible:
            return item
        if lead := item.undone_with:
            how = {"reverse": f"goes back with {lead}, in one write"}
            return item.model_copy(update=how | {"trouble": lead in self._troubled - self._partial})
        fields: dict[str, Any] = {}
        later = self.dependents.get(item.item)
        tell(f"checking {item.item}: {item.label}")
        try:
            # What history says of a change could be forged, so the plan shows the home's record.
            subject, changes = self.context.subject(item), self.context.store.changes
            later = None if subject.compensation.has_rows else later  # Its merge has the say.
            own = changes.finding(self.context.task, item.item) if item.record else None
            own = own or (self.context.finding(item) if item.chain else subject.finding)
            fields |= {
                "label": own.label,
                "reverse": (subject.finding if item.chain else own).reverse,
                "kind": own.kind,
            }
            if item.chain:
                fields |= {"fold": subject.finding.fold, "net_effect": subject.finding.effect}
            fields["reverts"] = self._reverts(item, subject)
            hold_behind(item, [move for move in item.behind if move not in self._going])
            notes = [*item.forecast, *self._check(item, subject, fields)]
            if not fields.get("left"):
                self._going.add(item.item)
                self._assume_rows(item, subject)
        except TargetUnavailable as error:
            notes, fields["trouble"] = [f"will be skipped: {error}"], True
        except LeftAlone as error:
            notes = [f"will be skipped: {describe(error)}"]
        except Exception as error:
            notes, fields["trouble"] = [self.context.explain(item, error)], True
            fields["can_keep_theirs"] = isinstance(error, RowConflict) and not item.keeps_theirs
        if fields.get("left"):
            self._troubled.add(item.item)
            self._partial.add(item.item)
        elif fields.get("trouble"):
            self._troubled.add(item.item)
            if (newer := self._newer.get(item.id)) in self._going:
                notes.append(f"{newer} is still undone, which leaves it as this step made it")
        if item.forced or item.item not in self.binds:
            fields["manual_command"] = None  # It checks nothing, and others' work may be there.
        if is_file_kind(item.kind) or item.effect == "create":
            self.binds.setdefault(item.item, NOTHING)  # So that nothing is destroyed unseen.
        if item.state == "kept":
            notes.append("it was marked to keep")
        if item.backup:
            notes.append("it is a backup")
        if not item.held_by and later:
            tie = "changed the same file" if fields.get("preview") else "depend on it"
            notes.append(f"later changes that stay {tie}: {', '.join(later)}")
        self._newer[item.id] = item.item
        shown = tuple(shorten(printable(note), 1500) for note in notes[:30])
        return item.model_copy(update={**fields, "forecast": shown})

    def _assume_rows(self, item: Item, subject: RecordedChange) -> None:
        """So that older changes to a database's file are checked against the rows it will have."""
        if subject.finding.kind == ROWS:
            view = PlannedDisk.of(replace(subject.context, blobs=self.context.copies))
            view.rows_undone(subject.finding.data["path"]).extend(self.context.members(item))

    def _check(self, item: Item, subject: RecordedChange, fields: dict[str, Any]) -> list[str]:
        if subject.compensation.has_rows:
            self._databases.add(item.item)
        self._reach(subject)
        if (held := held_back(item, item.held_by)) and not self._is_undone(item, subject):
            raise held
        notes = [f"force overrides this: {each}" for each in item.held_by if item.forced]
        if item.chain:
            lost = subject.finding.notes if subject.finding.reversibility == "lossy" else ()
            notes += (note for note in lost if note not in item.notes)
            notes.append(f"it goes straight to the state before {item.chain[-1]}")
        doubts = self._troubled.intersection(item.after)
        doubts -= self._only_rows_left if is_of_files(item) and not may_be_a_copy(item) else set()
        if doubts and not item.forced:
            why = ", since the app may need it while that change stays" * bool(
                doubts & self._databases and is_of_files(item)
            )
            notes.append(f"it is held back unless {listed(sorted(doubts))} can be undone{why}")
            fields["trouble"] = True
        first = self._newer.get(item.id) or next(iter(item.behind), None)
        if first and not subject.compensation.batched and not item.forced:
            return [*notes, f"it is checked once {first} has been undone"]
        if item.bundle and item.id not in self._newer:
            subject = subject.among(self._bundles[item.bundle])
        reversal = self._reversal(item, subject, fields)
        self.binds[item.item] = reversal.binds or NOTHING
        fields["reverse"] = shorten(printable(self.context.shown(item, reversal.summary)), 500)
        if reversal.done:
            fields["net_effect"] = "none"
        fields["preview"] = printable(reversal.preview)
        notes += (redact(note, self.context.secrets) for note in reversal.notes)
        if reversal.only_rows_left:
            self._only_rows_left.add(item.item)
        if reversal.left:
            fields["left"] = shorten(printable(reversal.left), 1000)
            notes.append(f"held back: {fields['left']}")
        return notes

    def _reversal(self, item: Item, subject: RecordedChange, fields: dict[str, Any]) -> Reversal:
        check = subject.compensation.check
        try:
            return check(subject.finding, subject.context, force=item.forced)
        except Overlap as overlap:
            versions = self.context.conflicts.with_offer(item.item, overlap.versions)
            self.conflicts[item.item] = versions
            fields |= {"can_settle": True, "settled": bool(versions.settled)}
            if not versions.settled:
                raise
        return check(subject.settled(versions).finding, subject.context, force=False)

    def _reverts(self, item: Item, subject: RecordedChange) -> tuple[str, ...]:
        has_values = not (is_of_files(item) or subject.compensation.has_rows)
        if subject.finding.effect == "update" and has_values:
            with suppress(Exception):  # An undo does not need its diff.
                diff = subject.compensation.diff(subject.finding, subject.context)
                return values_going_back(hide_values(diff, self.context.secrets))
        return ()

    @staticmethod
    def _is_undone(item: Item, subject: RecordedChange) -> bool:
        """What is gone already needs no holding."""
        with suppress(Conflict, LeftAlone):
            check = subject.compensation.check
            return not item.bundle and check(subject.finding, subject.context, force=False).done
        return False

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
