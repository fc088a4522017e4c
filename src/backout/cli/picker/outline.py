"""What is on offer as a tree of rows, with its ticks and its search. It draws nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from backout.model.ledger import Ledger, Step
from backout.model.rollback import Item
from backout.model.signals import Scope, Select
from backout.planning.items import pack_items
from backout.planning.selection import starts_ticked
from backout.reports.diffs import Hunk

_FEW = 12
"""So many changes fit on any screen, and a step with more starts closed."""


@dataclass(eq=False)
class Row:
    kind: Literal["request", "step", "fold", "change", "hunk"]
    name: str
    title: str
    step: Step
    """For a request, its last."""
    parent: "Row | None" = field(default=None, repr=False)
    children: list["Row"] = field(default_factory=list, repr=False)
    item: Item | None = None
    hunk: Hunk | None = None
    diff: str | None = None
    """None until it has been read."""
    added: int = 0
    removed: int = 0
    words: str = ""
    """What a search looks in."""
    open: bool = False
    ticked: bool = False
    forced: bool = False

    @property
    def can_tick(self) -> bool:
        return bool(self.item and self.item.reversible and not (self.hunk and self.hunk.undone))

    @property
    def is_whole_step(self) -> bool:
        """It stands for a step at least."""
        return self.parent is None or self.parent.kind == "request"

    def above(self) -> Iterator["Row"]:
        row = self.parent
        while row:
            yield row
            row = row.parent

    def walk(self) -> Iterator["Row"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self) -> list["Row"]:
        """The rows in it that hold a tick."""
        return [row for row in self.walk() if not row.children and row.can_tick]


class Outline:
    """Newest first, and earlier rollbacks last. A step with one change is one row."""

    def __init__(self, items: Sequence[Item], ledger: Ledger) -> None:
        self.roots: list[Row] = []
        self.changes: list[Row] = []
        self.prompts = {each.turn: each.prompt for each in ledger.turns}
        self.query = ""
        self._matches: set[Row] = set()
        self._leading: set[Row] = set()
        """The rows above a match."""
        self._were_open: set[Row] = set()
        steps = {step.step: step for step in ledger.steps}
        groups: dict[str, Row] = {}
        undos = {step.step for step in ledger.steps if step.rollback}
        ordered = sorted(items, key=lambda item: (item.step in undos, -item.step, item.position))
        for number, of_step in groupby(ordered, lambda item: item.step):
            step = steps.get(number) or Step(step=number, summary="")
            name, title = (
                f"Request {step.turn}" if step.turn else "",
                self.prompts.get(step.turn or 0, ""),
            )
            if step.rollback:
                name, title = "Rollbacks", "what they did can be undone in turn"
            if name and name not in groups:
                groups[name] = self._add(None, Row("request", name, title, step))
            self._add_step(groups.get(name), step, list(of_step))
        for row in self.roots if len(items) <= _FEW else self.roots[:1]:
            if row.kind == "request":
                row.open = row is self.roots[0] or not row.step.rollback

    def _add_step(self, parent: Row | None, step: Step, items: list[Item]) -> None:
        command = step.command or step.summary
        if len(items) > 1:
            parent = self._add(
                parent, Row("step", f"Step {step.step}", step.summary, step), command
            )
            command = ""
        folds: dict[str, Row] = {}
        for item in sorted(items, key=lambda each: bool(each.fold)):
            under = parent
            if item.fold and len(items) > 1:
                if item.fold not in folds:
                    folds[item.fold] = self._add(parent, Row("fold", "", item.fold, step))
                under = folds[item.fold]
            row = Row("change", item.item, item.label, step, item=item)
            self.changes.append(self._add(under, row, command))
        if parent and parent.kind == "step":
            parent.open = len(parent.children) <= _FEW

    def _add(self, parent: Row | None, row: Row, words: str = "") -> Row:
        row.parent, row.words = parent, f"{row.name} {row.title}\n{words}".casefold()
        (parent.children if parent else self.roots).append(row)
        return row

    def learn(self, row: Row, diff: str, hunks: Sequence[Hunk]) -> None:
        """Give a change its diff, and a row for each hunk if it has several."""
        row.diff, changed = diff, changed_lines(diff)
        added = sum(line[0] == "+" for line in changed)
        for each in (row, *row.above()):
            each.added, each.removed = each.added + added, each.removed + len(changed) - added
        if len(hunks) < 2:
            row.words += "\n".join(["", *changed]).casefold()
            return
        for hunk in hunks:
            lines = changed_lines(hunk.text)
            telling = sorted((line for line in lines if line[1:].strip()), key=lambda s: s[0])
            title = f"{telling[0][0]} {telling[0][1:].strip()}" if telling else "blank lines"
            child = Row("hunk", f"@{hunk.number}", title[:300], row.step, item=row.item, hunk=hunk)
            child.diff, child.added, child.removed = hunk.text, hunk.added, hunk.removed
            child.ticked, child.forced = row.ticked, row.forced
            self._add(row, child, "\n".join(lines))

    def shown(self) -> list[Row]:
        def under(rows: Iterable[Row]) -> Iterator[Row]:
            for row in rows:
                yield row
                if row.open:
                    yield from under(self._found_among(row.children))

        return list(under(self._found_among(self.roots))) if self._matches or not self.query else []

    def inside(self, row: Row) -> Iterator[Row]:
        """The row and all in it, apart from what the search hides."""
        yield row
        for child in self._found_among(row.children):
            yield from self.inside(child)

    def _found_among(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row in self._matches or row in self._leading] or rows

    def search(self, query: str) -> list[Row]:
        """Hide what does not match, and return the innermost matches."""
        every = [row for root in self.roots for row in root.walk()]
        if not self.query:
            self._were_open = {row for row in every if row.open}
        if query != self.query:
            self._leading = set()
            for row in every:
                row.open = row in self._were_open
        self.query, wanted = query, query.casefold()
        self._matches = {row for row in every if wanted and wanted in row.words}
        leading = {each for row in self._matches for each in row.above()}
        for row in leading - self._leading:
            row.open = True
        self._leading = leading
        return [row for row in every if row in self._matches and row not in leading]

    def toggle(self, rows: Sequence[Row]) -> int:
        """Tick these rows, or untick them. Returns how many changes in them were passed over,
        since they are not to be undone without a look."""
        inside = [each for row in rows for each in self.inside(row)]
        leaves = [each for each in inside if each.can_tick and not each.children]
        wanted = [each for each in leaves if each.item and starts_ticked(each.item, Scope())]
        if not wanted and len(rows) == 1 and rows[0].kind != "request":
            wanted = leaves
        if all(each.ticked for each in wanted) and any(each.ticked for each in leaves):
            for each in leaves:
                each.ticked = each.forced = False
            return 0
        for each in wanted:
            each.ticked = True
        return len({each.item.item for each in leaves if each.item and not each.ticked})

    def tick(self, selection: Select) -> None:
        """Tick exactly the changes and hunks that it lists."""
        items, force = {*selection.items, *selection.force}, set(selection.force)
        for change in self.changes:
            for row in change.walk():
                names = {change.name, change.name + row.name}
                row.ticked, row.forced = bool(names & items), bool(names & force)

    def selection(self) -> Select:
        items: list[str] = []
        force: list[str] = []
        for change in self.changes:
            leaves = change.leaves()
            ticked = [row for row in leaves if row.ticked]
            names = [change.name + row.name for row in ticked]
            names = [change.name] if ticked and ticked == leaves else names
            items += names
            force += names if any(row.forced for row in ticked) else ()
        return Select(items=items, force=force)


def packed(names: Sequence[str]) -> list[str]:
    """The same selection in few words, so that thousands of changes fit in a signal."""
    hunks = [name for name in names if "@" in name]
    return [*pack_items(name for name in names if "@" not in name), *hunks]


def changed_lines(diff: str) -> list[str]:
    lines = diff.split("\n")
    start = next((at for at, line in enumerate(lines) if line.startswith("@@")), 0)
    return [line for line in lines[start:] if line.startswith(("+", "-"))]
