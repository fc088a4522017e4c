"""The rows of a plan or a report: one for each thing, under what becomes of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.text import Text

from backout.model.change import INFERRED, Change
from backout.model.rollback import Item
from backout.model.text import CUT_TEXT, command_line, count, listed, one_line
from backout.planning.items import pack_items
from backout.planning.things import Fate, Thing
from backout.reports.lines import text, word, wrapped

ROWS = 200
_REPEATED = 3
"""A note on this many things is written once, below them."""


class Rows:
    """Draws changes with their numbers in one column."""

    def __init__(self, changes: Iterable[Change], width: int, rollback: str | None = None) -> None:
        self.width = width
        self.in_full = command_line(["backout", "show", rollback or "ROLLBACK", "--json"])
        self._indent = max((len(each.item) for each in changes), default=0) + 4
        self._footnotes: dict[str, int] = {}
        self._repeated: set[str] = set()
        self._inferred = False

    def say(self, words: str, style: str = "") -> list[Text]:
        return wrapped(text(words, style), self.width)

    def heading(self, words: str, style: str = "") -> list[Text]:
        return [Text(), *self.say(words, f"bold {style}".strip())]

    def row(self, change: Change, words: str, *tags: Text) -> list[Text]:
        number = text(f"  {change.item}".ljust(self._indent), "cyan")
        whole = Text.assemble(one_line(words), *(Text.assemble(" [", tag, "]") for tag in tags))
        return wrapped(whole, self.width, number, keep=path_in(words, change))

    def under(self, words: str, style: str = "") -> list[Text]:
        return wrapped(text(words, style), self.width, " " * self._indent)

    def detail(self, item: Item, words: str) -> list[Text]:
        return [line for clause in _clauses(item, words) for line in self.under(clause)]

    def command(self, purpose: str, command: str) -> list[Text]:
        """Never wrapped, so that it can be copied."""
        purpose += f" ({CUT_TEXT})" * ("…" in command)
        return list(text(f"{' ' * self._indent}{purpose}: {command}").split())

    def sections(self, every: Sequence[Thing], titles: Mapping[Fate, str]) -> Iterator[Text]:
        notes = Counter(note for thing in every if not thing.fold for note in _notes(thing))
        self._repeated = {note for note, times in notes.items() if times >= _REPEATED}
        for fate, title in titles.items():
            if some := [thing for thing in every if thing.fate == fate]:
                yield from self.heading(title, "red" if fate == "delete" else "")
                yield from self._section(some)

    def footnotes(self) -> Iterator[Text]:
        if self._footnotes or self._inferred:
            yield Text()
        for note, number in self._footnotes.items():
            yield from wrapped(text(note, "dim"), self.width, text(f"[{number}]: ", "dim"))
        if self._inferred:
            yield from self.say(
                f"[{INFERRED}]: it changed during the step, whoever saved it.", "dim"
            )

    def more(self, number: int, where: str = "") -> list[Text]:
        where = where or f'"{self.in_full}" lists them'
        return self.under(f"and {number:,} more; {where}", "dim") if number > 0 else []

    def _section(self, some: Sequence[Thing]) -> Iterator[Text]:
        folds: dict[str, list[Thing]] = defaultdict(list)
        for thing in some:
            folds[thing.fold].append(thing)
        folded = {name: each for name, each in folds.items() if name and len(each) > 1}
        single = sorted((t for t in some if t.fold not in folded), key=lambda t: -t.urgency)
        for thing in single[:ROWS]:
            yield from self._thing(thing)
        yield from self.more(len(single) - ROWS)
        for name, members in folded.items():
            items = [item for thing in members for item in thing.items]
            numbers = listed(pack_items(item.item for item in items), 3)
            words = f"{name}: {count(len(members), 'thing')} ({numbers})"
            yield from self.row(min(items, key=lambda i: i.position), words, *self._tags(items))

    def _thing(self, thing: Thing) -> Iterator[Text]:
        lead, items = thing.lead, thing.items
        acting = [item for item in items if not item.undone_with]
        words, *done = _clauses(lead, _said(lead))
        if thing.fate == "nothing":
            moot = lead.net_effect == "none" or words.startswith("already ")
            words = f"{lead.label}: {words if moot else 'it was deleted again later'}"
        if others := [item.item for item in items if item is not lead]:
            words += f" (with {listed(others, 3)})"
        notes = _notes(thing)
        marks = [
            text(self._footnotes.setdefault(note, len(self._footnotes) + 1), "dim")
            for note in notes
            if note in self._repeated
        ]
        yield from self.row(lead, words, *self._tags(items), *marks)
        for clause in done:
            yield from self.under(clause)
        for item in acting if thing.fate != "nothing" else ():
            if (item.hunks or item.kind != "file") and _said(item) != _said(lead):
                yield from self.detail(item, f"{item.item}: {_said(item)}")
            for value in item.reverts:
                yield from self.under(value, "green")
            plain = item.effect in ("create", "delete") and not item.label.startswith("changed ")
            silent = item.is_of_a_database or item.kind.startswith(("file", "git:index"))
            if not (item.reverts or plain or silent):
                yield from self.under(_origin(item), "dim")
        # For a database, what the undo will do comes before all else.
        rest = [note for note in notes if note not in self._repeated]
        for note in () if lead.is_of_a_database else rest:
            yield from self.under(note, "dim")
        for item in acting:
            for note in () if item.result else item.forecast:
                whose = "" if item is lead else f"{item.item}: "
                yield from self.under(whose + note, "red" if item.trouble else "yellow")
            differs = item.trouble or item.left or item.preview
            if item.is_of_a_database and differs and not item.result and thing.fate != "nothing":
                yield from self.under(_origin(item), "dim")
        for note in rest if lead.is_of_a_database else ():
            yield from self.under(note, "dim")

    def _tags(self, items: Sequence[Item]) -> list[Text]:
        tags = [word("forced")] * any(item.forced for item in items)
        if left := [item for item in items if item.left]:
            tags.append(
                text("held back" if all(map(is_all_held, left)) else "only partly", "yellow")
            )
        tags += [word("lossy")] * any(item.reversibility == "lossy" for item in items)
        if any(INFERRED in item.notes and not item.result for item in items):
            self._inferred = True
            tags.append(text(INFERRED, "dim"))
        return tags


def is_all_held(item: Item) -> bool:
    """The plan found nothing of it that can go back."""
    return bool(item.left) and item.net_effect == "none"


def _origin(item: Item) -> str:
    return f"The {'rollback' if item.undoes else 'step'} {item.label}"


def _clauses(item: Item, words: str) -> list[str]:
    """A database's result has a line for each table. A semicolon may be SQL's, so it stays."""
    is_listed = item.is_of_a_database and item.result
    return re.split(r"(?<=;) |(?<=\.) (?=Held back: )", words) if is_listed else [words]


def _said(item: Item) -> str:
    """A result's detail ends with what was lost, which the notes say."""
    said = item.detail if item.result else item.reverse
    for note in item.notes if item.result else ():
        said = said.replace(f"; {note}", "")
    said = said or item.reverse
    return f"{said} ({item.hunks})" if item.hunks and str(item.hunks) not in said else said


def _notes(thing: Thing) -> list[str]:
    """Once it is undone, only what did not come back still matters."""
    items = (i for i in thing.items if not i.result or i.reversibility == "lossy")
    return list({note: None for item in items for note in item.notes if note != INFERRED})


def path_in(words: str, change: Change) -> str:
    """A file's path as the words spell it, since it may hold spaces."""
    path = change.id if change.id.startswith("file:") and " " in change.id else ""
    ends = (path[at + 1 :] for at, letter in enumerate(path) if letter in ":/")
    return next((end for end in ends if end in words), "")
