"""Narrowing a ledger: by time, by a filter, and by the text of the lines that were changed."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

from backout.client.paths import KEYWORDS, is_only_a_path, path_in
from backout.model.change import Change, Finding
from backout.model.errors import BadInput, StoreError
from backout.model.ledger import Ledger
from backout.model.text import count, one_line
from backout.planning.paths import changes_at
from backout.planning.selection import matches
from backout.store.store import Store

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SPAN = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_FILE_HEADER = re.compile(r"^--- .*\n\+\+\+ .*\n(?=@@ )", re.M)
_NAMED_HUNK = re.compile(r"@@ .* @@ ([0-9.]+@[0-9]+)")
_WIDTH = 160


class Hit(NamedTuple):
    line: str
    """With its `+` or `-`."""
    excerpt: str
    """The part of a long line that has the text."""
    item: str
    """Its hunk, or its change if that has no others."""


Found = dict[str, list[Hit]]
"""By item."""


def moment(given: str, now: datetime) -> datetime:
    """A span before `now`, a day, the latest such time of day, or a date. They are local."""
    word = given.strip().lower()
    try:
        if word in _DAYS_AGO:
            day = now.astimezone().date() - timedelta(_DAYS_AGO[word])
            return datetime.combine(day, time()).astimezone()
        if word and not _SPAN.sub("", word).strip():
            spans = (timedelta(**{_UNITS[unit]: float(n)}) for n, unit in _SPAN.findall(word))
            return now - sum(spans, timedelta())
        if re.fullmatch(r"[0-9]{1,2}(:[0-9]{2}){1,2}", word):
            local = now.astimezone().replace(tzinfo=None)
            at = datetime.combine(local, time.fromisoformat("0" * (word[1] == ":") + word))
            return (at - timedelta(at > local)).astimezone()
        return datetime.fromisoformat(given.strip()).astimezone()
    except (ValueError, OverflowError):
        raise BadInput(
            f'"{one_line(given[:100])}" is not a time. Give --since a span such as 30m, 2h, 3d or '
            '1w, "today", "yesterday", 09:30, or a date such as 2026-03-14 or "2026-03-14 09:30".'
        ) from None


def keep_since(ledger: Ledger, since: datetime) -> None:
    ledger.steps = [step for step in ledger.steps if step.at and step.at >= since]
    ledger.notes = [note for note in ledger.notes if note.at is None or note.at >= since]


def keep_matching(ledger: Ledger, wanted: str) -> None:
    """The changes that the filter takes as text, and those to the path that it names."""
    is_word = wanted.casefold() in KEYWORDS
    path = None if is_word else path_in(ledger, wanted, reading=True)
    at_path = changes_at(path, list(ledger.changes()), carried=True) if path else ()
    items, as_text = {change.item for change in at_path}, not is_only_a_path(wanted)
    for step in ledger.steps:
        step.changes = [
            c for c in step.changes if c.item in items or (as_text and matches(wanted, c, step))
        ]
    ledger.steps = [
        step
        for step in ledger.steps
        if step.changes
        or (as_text and not is_word and wanted.casefold() in step.summary.casefold())
    ]


class Grep:
    """Finds text, in either case, in the lines that changes added or removed."""

    def __init__(self, home: Path, store: Store, text: str) -> None:
        self.home, self.store, self.text = home, store, text.casefold()
        self._copy_has: Callable[[str], bool] = cache(self._read_copy)

    def narrow(self, ledger: Ledger) -> Found:
        found: Found = {}
        unread = 0
        for step in ledger.steps:
            for change in step.changes:
                try:
                    found[change.item] = list(self._hits(ledger.task, change))
                except StoreError:
                    unread += 1
            step.changes = [change for change in step.changes if found.get(change.item)]
        ledger.steps = [step for step in ledger.steps if step.changes]
        if unread:
            what = count(unread, "change")
            ledger.warnings.append(f"--grep left out {what} whose copies expired or are damaged.")
        return found

    def _hits(self, task: str, change: Change) -> Iterator[Hit]:
        from backout.reports.diffs import diff_of

        finding, item = self.store.changes.finding(task, change.item), change.item
        if finding.kind == "file" and not self._may_have(finding):
            return
        for line in _FILE_HEADER.sub("", diff_of(self.home, task, change.item)).split("\n"):
            if named := _NAMED_HUNK.fullmatch(line):
                item = named[1]
            elif line.startswith(("+", "-")) and self.text in (folded := line[1:].casefold()):
                yield Hit(line, _excerpt(line, folded.find(self.text)), item)

    def _may_have(self, finding: Finding) -> bool:
        """Looking in both copies costs a fraction of comparing them."""
        from backout.compensations.files.merge import MAX_BYTES
        from backout.compensations.files.record import FileRecord

        record = FileRecord.of(finding)
        return any(
            side.type == "link"
            or (side.type == "file" and side.size <= MAX_BYTES and self._copy_has(side.content))
            for side in (record.before, record.after)
            if side
        )

    def _read_copy(self, ref: str) -> bool:
        return self.text in self.store.blobs.get(ref).decode(errors="backslashreplace").casefold()


def _excerpt(line: str, place: int) -> str:
    body = line[1:].rstrip()
    start = max(0, min(place - _WIDTH // 4, len(body) - _WIDTH))
    after = "…" if len(body) > start + _WIDTH else ""
    return f"{line[0]}{'…' if start else ''}{body[start : start + _WIDTH]}{after}"
