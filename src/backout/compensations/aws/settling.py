"""Works out what a call changed, though AWS may answer for a while as it did before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jmespath

from backout.compensations.aws import extras
from backout.compensations.aws.account import Account
from backout.compensations.aws.asked import Asked
from backout.compensations.aws.changes import Transition, read_parts
from backout.compensations.aws.identity import same
from backout.compensations.aws.parts import pairs
from backout.compensations.aws.resource import Thing
from backout.compensations.aws.states import State, absent
from backout.compensations.aws.unconfirmed import SAID, Unconfirmed, lag_left, may_lag
from backout.compensations.aws.watching import ROWS, OperationRow, things_after
from backout.compensations.manual import manual
from backout.compensations.shared.waiting import Wait
from backout.model.change import Effect, Finding, Target

_MISSED = "AWS did not show it yet before the call, so its earlier settings are unknown."


@dataclass
class _Watch:
    """One row's view of one thing."""

    row: OperationRow
    change: Transition
    params: dict[str, Any]
    shown: bool = False

    def read(self) -> None:
        thing = self.change.thing
        self.change = replace(self.change, after=(self.row.part or thing.resource).read(thing))
        self.shown = self.change.changes_anything

    @cached_property
    def asked(self) -> Asked:
        missed = self.row.misses(self.params)
        seen = {name: value for name, value in self.params.items() if name not in missed}
        implied = self.row.resource.implies.get(self.row.operation, {})
        key, before = self.change.thing.key, self.change.before or {}
        is_part = bool(self.row.part)
        return Asked.of(self.row.operation, implied | seen, key, before, is_part=is_part)

    @property
    def was_missed(self) -> bool:
        """The call cannot make it, so the read that did not find it was from before it was made."""
        row = self.row
        changes = row.role == "update" and row.operation.startswith(
            ("Put", "Set", "Update", "Modify")
        )
        apart = row.resource.creates and row.operation not in row.resource.creates
        return self.change.before is None and bool(changes and apart)

    @property
    def makes_it(self) -> bool:
        puts = self.row.operation.startswith("Put") and not self.was_missed
        return absent(self.change.before) and (
            self.row.role == "create" or (puts and self.row.role == "update")
        )

    def is_due(self, others: Sequence["_Watch"]) -> bool:
        """Whether the call, which succeeded, may have changed it in a way that is yet to show."""
        row, before = self.row, self.change.before
        if self.shown or not row.resource.lag or row.resource.covers.get(row.operation) == "":
            return False
        if absent(before) or row.role != "update":
            return self.makes_it or (row.role == "delete" and not absent(before))
        assert before is not None
        if self.asked.differs_from(before):
            return self.asked.differs_from(self.change.after or before)
        by_entry = row.part.link if row.part else bool(row.resource.update)
        by_entry = by_entry or not row.operation.startswith("Put")
        if self.asked.leaves_as_it_is(before, by_entry=by_entry):
            return False
        if row.misses(self.params) and not self.asked.settings:
            return False
        # Several rows may watch one call, which then need concern only one of them.
        return not any(each.explains(self) for each in others if each.row is not row)

    def explains(self, other: "_Watch") -> bool:
        if self.change.thing.id != other.change.thing.id:
            parts = self.row.part, other.row.part
            return self.shown and not (parts[0] and parts[1] and parts[0].name == parts[1].name)
        before = self.change.before or {}
        agrees = self.asked.agrees_with(before) and not self.asked.removes
        return self.shown or agrees or self.asked.differs_from(before)

    @property
    def only_lasts(self) -> bool:
        """Whether it changed only an entry that is not compared, since no undo can put it back."""
        change = self.change
        if change.part or change.effect != "update" or change.before == change.after:
            return False
        caveats = change.thing.resource.caveats(change.before, change.after)
        return self.asked.differs_from(change.before or {}) and any(caveats)

    @property
    def patience(self) -> float:
        """Waiting only makes the record better, so a likely repeat of a write does not wait."""
        lag, before = self.row.resource.lag, self.change.before
        if self.makes_it:
            return lag * 5
        return 0 if self.row.role == "update" and self.asked.agrees_with(before or {}) else lag

    @cached_property
    def follows_unconfirmed(self) -> bool:
        """Whatever shows next may then be the earlier call's doing."""
        thing = self.change.thing
        last = [change.data for change in thing.account.context.recorded(self.change.id)[-1:]]
        unseen = any(SAID in d and same(thing, d["before"], self.change.before) for d in last)
        return unseen and self.row.role == "update" and lag_left(self.change) > 0


@dataclass(frozen=True)
class _Listed(Transition):
    """An update with no way back."""

    why: str = ""

    @property
    def effect(self) -> Effect:
        return "update"

    def finding(self, target: Target, extra: dict[str, Any] | None = None) -> Finding:
        return manual(f"changed {self.subject}", self.why, target=target)


def changes_of(account: Account, saved: dict[str, Any], response: Any) -> Iterator[Transition]:
    """`response` is None if the call failed or never reported back."""
    params = saved["params"]
    watches = [
        _Watch(row, Transition(thing, each["before"], None, row.part, each["parts"]), params)
        for row in ROWS[account.place.service, saved["operation"]]
        if row.name in saved["rows"]
        for each in things_after(row, account, params, saved["rows"][row.name], response)
        for thing in [row.resource.thing(account, each["key"])]
    ]
    for watch in watches:
        watch.read()
    if response is not None:
        _wait_for(watches)
    for watch in watches:
        change, resource = watch.change, watch.row.resource
        if watch.was_missed and (watch.shown or (response is not None and len(watches) == 1)):
            yield _Listed(change.thing, None, change.after, why=_MISSED)
            continue
        due = response is not None and watch.is_due(watches)
        if watch.makes_it and (due or watch.shown):
            extras.forget(change.thing)
        if due or (watch.shown and watch.follows_unconfirmed):
            may_lag(change, resource.longest_lag)
            yield _unconfirmed(watch, response)
        elif watch.shown:
            may_lag(change, resource.lag)
            whole = change.is_whole
            yield replace(change, parts=_first_parts(change.thing, params)) if whole else change
        elif watch.only_lasts:
            why = " ".join(resource.caveats(change.before, change.after))
            yield _Listed(change.thing, change.before, change.after, why=why)
        elif watch.makes_it and watch.row.role == "create" and response is not None:
            raise LookupError(f"AWS created {change.subject}, but does not show it")


def _wait_for(watches: list[_Watch]) -> None:
    def awaited() -> list[_Watch]:
        return [
            w for w in watches if w.is_due(watches) and w.patience and not w.follows_unconfirmed
        ]

    def all_shown() -> bool:
        for watch in awaited():
            watch.read()
        return not awaited()

    if waiting := awaited():
        Wait(max(watch.patience for watch in waiting), pauses=(0.05, 0.5)).until(all_shown)


def _unconfirmed(watch: _Watch, response: Any) -> Unconfirmed:
    change = watch.change
    answer = {n: v for n, v in (response or {}).items() if n != "ResponseMetadata"}
    parts = {"tags": _asked_tags(watch.params)} if watch.makes_it else change.parts
    named = {part.name for part in change.thing.resource.parts}
    return Unconfirmed(
        change.thing,
        change.before,
        change.before,
        change.part,
        {name: state for name, state in parts.items() if name in named},
        said=frozenset(watch.asked.said(change.before or {}, answer)),
        deletes=watch.row.role == "delete",
    )


def _first_parts(thing: Thing, params: dict[str, Any]) -> dict[str, State]:
    """AWS may show the tags of a new thing only later. They must not look like someone else's."""
    parts = read_parts(thing)
    if "tags" in parts:
        parts["tags"] = _asked_tags(params) | parts["tags"]
    return extras.with_extras(thing, parts)


def _asked_tags(params: dict[str, Any]) -> State:
    return pairs(jmespath.search("Tags || tags || TagSpecifications[].Tags[]", params))
