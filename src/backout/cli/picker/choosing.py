"""The page on which changes are found and ticked."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import islice

from rich.text import Text
from textual import events
from textual.containers import Container
from textual.geometry import Region, Size
from textual.widget import Widget

from backout.cli.picker.drawing import PREVIEWED, details, row_line
from backout.cli.picker.outline import Outline, Row
from backout.cli.picker.reading import Read
from backout.cli.picker.widgets import Page, Pane, key_list
from backout.model.rollback import Item
from backout.model.text import count, one_line

_BATCH = 100
_KEYS = {
    "↑ ↓  j k": "move; also PgUp, PgDn, Home and End",
    "→ ←  l h": "open a row, down to a file's hunks; close it",
    "Space": "tick or untick the row, with all that is shown in it",
    "a": "tick or untick all that is shown",
    "f": "tick the row and force it, over a conflict",
    "/": "search requests, commands, names and changed lines",
    "n N": "go to the next match, or the one before",
    "J K": "scroll the diff",
    "Tab": "give the diff the whole screen",
    "Enter": "show the plan for what is ticked, or else for this row",
    "Esc": "end the search, or else cancel",
    "q  Ctrl-C": "cancel",
    "": "",
    "[x] [~] [!]": "ticked, partly ticked, forced",
    " - ": "Backout cannot undo it",
}


class Tree(Pane):
    def __init__(self, outline: Outline, clicked: Callable[[Row, bool], None]) -> None:
        super().__init__()
        self._outline, self._clicked = outline, clicked
        self.rows: list[Row] = []
        self.cursor = 0

    @property
    def current(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    def go_to(self, row: Row | None) -> None:
        """Takes the outline's rows afresh."""
        for each in row.above() if row else ():
            each.open = True
        self.rows = self._outline.shown()
        self.virtual_size = Size(0, len(self.rows))
        self.move(self.rows.index(row) if row in self.rows else 0)

    def move(self, to: int) -> None:
        self.cursor = max(0, min(to, len(self.rows) - 1))
        around = Region(0, max(self.cursor - 2, 0), 1, 4)
        self.scroll_to_region(around, animate=False, immediate=True, force=True)
        self.refresh()

    def line(self, number: int) -> Text:
        current = number == self.cursor
        return row_line(self.rows[number], self.width, self._outline.query, current=current)

    def on_resize(self) -> None:
        self.move(self.cursor)

    def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at and (number := at.y + self.scroll_offset.y) < len(self.rows):
            row = self.rows[number]
            self._clicked(row, 0 <= at.x - 2 * len(list(row.above())) - 3 < 3)


class Choosing(Page):
    """Answers `plan` or `cancel`."""

    def __init__(
        self,
        heading: str,
        outline: Outline,
        read: Callable[[list[Item]], Awaitable[list[Read]]],
    ) -> None:
        super().__init__(heading)
        self.outline, self._read = outline, read
        self.rows = Tree(outline, self._clicked)
        self.unread = sum(row.diff is None for row in outline.changes)
        self.remark = ""
        """For the status line, until the next key."""
        self._matches: list[Row] = []
        self._typing = self._helping = False

    def body(self) -> Widget:
        return Container(self.rows, self.text, id="panes")

    def on_mount(self) -> None:
        self.rows.go_to(None)
        self._show_row()
        self.show_status()
        self.run_worker(self._read_all())

    async def _read_all(self) -> None:
        """What is under the cursor comes first. The rest is for the counts and the search."""
        while self.unread:
            near = self._unread_at_the_cursor()
            rest = (row for row in self.outline.changes if row.diff is None)
            batch = near or list(islice(rest, _BATCH))
            found = await self._read([row.item for row in batch if row.item])
            waited_for = self._unread_at_the_cursor()
            for row, (diff, hunks) in zip(batch, found, strict=True):
                self.outline.learn(row, diff, hunks)
            self.unread -= len(batch)
            before, first = self.rows.current, self._matches[:1]
            if self.outline.query:
                self._matches = self.outline.search(self.outline.query)
            # The cursor follows the best match until the person moves it.
            follows = self._matches and (not first or before in first)
            self.rows.go_to(self._matches[0] if follows else before)
            if waited_for or self.rows.current is not before:
                self._show_row()
            self.show_status()

    def _unread_at_the_cursor(self) -> list[Row]:
        inside = self.outline.inside(self.rows.current) if self.rows.current else ()
        changes = islice((row for row in inside if row.kind == "change"), PREVIEWED)
        return [row for row in changes if row.diff is None]

    def press(self, key: str) -> None:
        before, self.remark = self.rows.current, ""
        if self.has_class("reading"):
            self._press_while_reading(key)
        elif self._typing:
            self._press_while_typing(key)
        else:
            self.remark = self._press(key)
        if self.rows.current is not before:
            self._show_row()
        self.rows.refresh()
        self.show_status()

    def _press(self, key: str) -> str:
        row = self.rows.current
        match key:
            case "escape" if self.outline.query:
                self._search("")
            case "escape" | "q":
                self.reply("cancel")
            case "/":
                self._search("")
                self._typing = True
            case "n" | "N" if self._matches:
                at = self._matches.index(row) if row in self._matches else -(key == "n")
                self.rows.go_to(
                    self._matches[(at + (1 if key == "n" else -1)) % len(self._matches)]
                )
            case "?" | "tab":
                self._helping = key == "?"
                self.add_class("reading")
                self._show_row()
            case "J" | "K" | "shift+down" | "shift+up":
                self.text.scroll_relative(y=3 if key in ("J", "shift+down") else -3, animate=False)
            case "a":
                return self._toggle([each for each in self.rows.rows if not each.parent])
            case "space" | "x" if row:
                return self._toggle([row])
            case "f" if row:
                return self._force(row)
            case "enter":
                remark = self._toggle([row]) if row and not self.outline.selection().items else ""
                if not self.outline.selection().items:
                    return remark
                self.reply("plan")
            case _:
                self._move(key)
        return ""

    def _move(self, key: str) -> None:
        tree, row, page = self.rows, self.rows.current, self.rows.size.height - 1
        jumps = {"down": 1, "j": 1, "pagedown": page, "end": len(tree.rows), "G": len(tree.rows)}
        back = {"up": 1, "k": 1, "pageup": page, "home": tree.cursor, "g": tree.cursor}
        if key in jumps or key in back:
            tree.move(tree.cursor + jumps.get(key, 0) - back.get(key, 0))
        elif key in ("right", "l") and row and row.children:
            was_open, row.open = row.open, True
            tree.go_to(row)
            tree.move(tree.cursor + was_open)
        elif key in ("left", "h") and row:
            was_open, row.open = row.open, False
            tree.go_to(row if was_open else row.parent or row)

    def _press_while_typing(self, key: str) -> None:
        query = self.outline.query
        if key in ("enter", "escape"):
            self._typing = False
        if len(key) == 1 or key == "space":
            self._search(query + (" " if key == "space" else key))
        elif key in ("backspace", "ctrl+u", "escape"):
            self._search(query[:-1] if key == "backspace" else "")
        elif key == "ctrl+w":
            self._search(query[: query.rstrip().rfind(" ") + 1])
        else:
            self._move(key)

    def _press_while_reading(self, key: str) -> None:
        if key in ("escape", "tab", "q", "?", "enter"):
            self._helping = False
            self.remove_class("reading")
            self._show_row()
        else:
            self.text.scroll_by_key(key)

    def on_paste(self, event: events.Paste) -> None:
        if self._typing:
            self._search(self.outline.query + event.text.strip().partition("\n")[0])
            self.show_status()

    def _clicked(self, row: Row, on_the_box: bool) -> None:
        if row is self.rows.current and row.children and not on_the_box:
            row.open = not row.open
        self.rows.go_to(row)
        self._show_row()
        self.remark = self._toggle([row]) if on_the_box else ""
        self.show_status()

    def _search(self, query: str) -> None:
        self._matches = self.outline.search(query)
        self.rows.go_to(self._matches[0] if self._matches else self.rows.current)
        self._show_row()

    def _toggle(self, rows: list[Row]) -> str:
        if rows and not any(row.leaves() for row in rows):
            return "That cannot be undone."
        passed = self.outline.toggle(rows)
        return f"Left unticked: {count(passed, 'change')}. Go to one to see why." if passed else ""

    def _force(self, row: Row) -> str:
        if not (row.item and row.can_tick):
            return "Force is for one change at a time."
        leaves = [each for each in self.outline.inside(row) if each in row.leaves()]
        forced = not any(each.forced for each in leaves)
        for each in leaves:
            each.ticked, each.forced = True, forced
        return "Forced. The plan will say what that destroys." if forced else ""

    def _show_row(self) -> None:
        if self._helping:
            self.text.show(partial(key_list, _KEYS))
        elif row := self.rows.current:
            self.text.show(partial(details, self.outline, row), self.outline.query)
        else:
            self.text.show(lambda _: ())

    def show_status(self) -> None:
        query, row = self.outline.query, self.rows.current
        names = self.outline.selection().items
        hunks = sum("@" in name for name in names)
        ticked = [
            count(n, noun) for n, noun in ((len(names) - hunks, "change"), (hunks, "hunk")) if n
        ]
        parts = [Text(f"{' and '.join(ticked) or 'Nothing'} ticked", "bold green" * bool(ticked))]
        if query:
            at = f"{self._matches.index(row) + 1:,} of " if row in self._matches else ""
            parts.insert(0, Text(f"{at}{len(self._matches):,} found"))
        if query or self._typing:
            caret = (" " * self._typing, "reverse")
            parts.insert(0, Text.assemble((f"/{one_line(query)}", "bold"), caret))
        if self.remark:
            parts.append(Text(one_line(self.remark), "yellow"))
        elif self.unread:
            parts.append(Text(f"reading {count(self.unread, 'more diff')}", "dim"))
        self.status.say(Text(" · ").join(parts))
        self.hint(self._hints())

    def _hints(self) -> Iterator[tuple[str, str]]:
        if self.has_class("reading"):
            return iter({"↑↓": "scroll", "esc": "back"}.items())
        if self._typing:
            return iter({"enter": "done", "↑↓": "move", "esc": "end the search"}.items())
        finding = {"n": "next"} if self.outline.query else {"→": "open"}
        rest = {"/": "search", "tab": "diff", "?": "help"}
        leaving = {"esc": "show all" if self.outline.query else "cancel"}
        return iter({"space": "tick", "enter": "plan", **finding, **rest, **leaving}.items())
