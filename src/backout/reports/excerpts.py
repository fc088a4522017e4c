"""What a home tells approvers who cannot reach it: all of a rollback's items, values and diffs."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

from backout.connection.history import ledger_at_home
from backout.model.audit import Diffed, DiffsPage, DiffsWanted, ItemsPage, ItemsWanted
from backout.model.change import Change, Hunks
from backout.model.errors import BadInput, Refused, StoreError
from backout.model.rollback import Item, RollbackState
from backout.model.settings import Settings
from backout.model.text import REDACTED, withheld
from backout.planning.items import position, resolve
from backout.planning.safe.payloads import safe_payload
from backout.planning.safe.prose import names_in
from backout.planning.safe.secret_forms import without_secrets
from backout.reports.diffs import diff_of, only_hunks
from backout.store.store import Store

PAGE_ITEMS = 500
PAGE_BYTES = 500_000
"""A quarter of what Temporal allows a payload, which leaves room for a codec."""
_PIECE = 80_000
"""Characters of a diff. JSON spells one in at most six bytes."""
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----\n)(?:[-+ ][\w+/=:, -]*(?<!-----)\r?\n)+")
_Change = TypeVar("_Change", bound=Change)


class Excerpts:
    """Made for one question. Texts are cut down to their safe part, as for history."""

    def __init__(self, home: Path, store: Store, settings: Settings, task: str) -> None:
        self.home, self.store, self.settings, self.task = home, store, settings, task
        self._values = cache(self._read_values)

    def whole(self, state: RollbackState) -> RollbackState:
        """With the items that did not fit in a payload, if the home holds that same plan."""
        if not state.omitted:
            return state
        try:
            rollbacks = self.store.rollbacks
            before, items = rollbacks.get(state.key).plan, rollbacks.items(state.key)
            same = before == state.plan == rollbacks.get(state.key).plan
        except StoreError:
            return state
        return state.model_copy(update={"items": items, "omitted": 0}) if same and items else state

    def safe(self, change: _Change) -> _Change:
        whole = self.settings.history.text == "whole"

        def withhold(text: str, safe: str) -> str:
            # Marked, so that a command with gaps is not offered for pasting.
            return text if whole else withheld(safe, "0" * 16)

        return safe_payload(change, withhold, names_in(self.task))

    def items(self, state: RollbackState, wanted: ItemsWanted) -> ItemsPage:
        """In the order of undoing."""
        whole = self.whole(state)
        if whole.omitted:
            raise Refused(
                "The home does not hold this list. If a plan is being made, ask again. "
                'Otherwise "backout log" lists what history has.'
            )
        found: list[Item] = []
        size = 0
        for item in sorted(whole.items, key=lambda each: each.place)[wanted.skip :][:PAGE_ITEMS]:
            found.append(item if whole is state else self.safe(item))
            if (size := size + len(found[-1].model_dump_json().encode())) > PAGE_BYTES:
                break
        reached, total = wanted.skip + len(found), len(whole.items)
        more = ItemsWanted(skip=reached) if reached < total else None
        return ItemsPage(plan=state.plan, items=tuple(found), total=total, next=more)

    def diffs(self, wanted: DiffsWanted, among: Sequence[Change] | None = None) -> DiffsPage:
        """Unless items are named: those `among`, or else the task's changes that stand."""
        if not self.settings.audit.contents:
            raise Refused(
                'Diffs show contents, so they are off. Run "backout diff" on the worker, or set '
                "contents = true under [audit] in its settings.toml."
            )
        if wanted.items or among is None:
            every = list(ledger_at_home(self.store, self.task).changes())
            named = resolve(wanted.items or (), every, every)
            among = [each for each in every if (each.item in named if named else each.stands)]
        first = position(wanted.start or "0.0")
        found: list[Diffed] = []
        size = 0
        for change in sorted((c for c in among if c.position >= first), key=lambda c: c.position):
            offset = wanted.offset if change.item == wanted.start else 0
            if size < PAGE_BYTES and len(found) < PAGE_ITEMS:
                diff, fields = _redacted(self._diff(change.item)), self.safe(change).model_dump()
                found.append(Diffed(**fields, diff=diff[offset : offset + _PIECE]))
                size += len(found[-1].model_dump_json().encode())
                if (offset := offset + _PIECE) >= len(diff):
                    continue
            more = DiffsWanted(items=wanted.items, start=change.item, offset=offset)
            return DiffsPage(changes=tuple(found), next=more)
        return DiffsPage(changes=tuple(found))

    def values(self, item: Item) -> tuple[list[str], list[str]]:
        """The lines that it took out and put in. What is no diff stands as the new value."""
        return self._values(item.item, item.hunks)

    def _read_values(self, item: str, hunks: Hunks | None) -> tuple[list[str], list[str]]:
        old: list[str] = []
        new: list[str] = []
        diff = self._diff(item)
        with suppress(BadInput):  # The diff then says why it cannot be shown.
            diff = only_hunks(diff, hunks.numbers if hunks else ())
        lines, in_hunk = diff.split("\n"), False
        for number, line in enumerate(lines):
            following = lines[number + 1 : number + 3]
            if line.startswith("--- ") and [each[:3] for each in following] == ["+++", "@@ "]:
                in_hunk = False
            elif line.startswith("@@ "):
                in_hunk = True
            elif in_hunk and line.startswith(("-", "+")):
                (old if line[0] == "-" else new).append(line[1:])
            elif line and not in_hunk and not line.startswith("+++ "):
                (old if line.startswith(("old mode", "rename from", "-")) else new).append(line)
        return old, new

    def _diff(self, item: str) -> str:
        text = diff_of(self.home, self.task, item).encode(errors="backslashreplace").decode()
        return _PRIVATE_KEY.sub(f" {REDACTED}\n", text)


@lru_cache(maxsize=1)
def _redacted(diff: str) -> str:
    """A file's diff hides nothing from its home's user. A long one is asked for page after page."""
    return "\n".join(line[:1] + without_secrets(line[1:]) for line in diff.split("\n"))
