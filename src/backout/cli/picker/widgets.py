"""What every page of the picker is made of."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar

from rich.cells import chop_cells
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.geometry import Region, Size
from textual.screen import Screen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Static

from backout.reports.lines import text, wrapped

Draw = Callable[[int], Iterable[Text]]
"""Gives the lines for a width."""
Hints = Iterable[tuple[str, str]]
"""Keys, and what they do."""
WIDE = 140
"""From this many columns, panes stand side by side."""
SCROLLING = {
    **dict.fromkeys(("down", "j"), "scroll_down"),
    **dict.fromkeys(("up", "k"), "scroll_up"),
    **dict.fromkeys(("pagedown", "ctrl+d", "space"), "scroll_page_down"),
    **dict.fromkeys(("pageup", "ctrl+u"), "scroll_page_up"),
    **dict.fromkeys(("home", "g"), "scroll_home"),
    **dict.fromkeys(("end", "G"), "scroll_end"),
}


class Pane(ScrollView, can_focus=False):
    """It draws only the lines that are in view, so it may hold any number."""

    @property
    def width(self) -> int:
        return self.scrollable_content_region.width

    def line(self, number: int) -> Text:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        number = y + self.scroll_offset.y
        line = self.line(number) if number < self.virtual_size.height else Text()
        segments = Text.assemble(line).render(self.app.console)
        return Strip(segments).adjust_cell_length(self.width).apply_style(self.rich_style)


class Lines(Pane):
    def __init__(self, draw: Draw = lambda _: ()) -> None:
        super().__init__()
        self._draw, self._marked = draw, ""
        self.lines: list[Text] = []
        self._laid_out_for = 0

    def show(self, draw: Draw, marked: str = "", *, rewind: bool = True) -> None:
        """It highlights the text `marked`, and scrolls to the first changed line that has it."""
        self._draw, self._marked = draw, marked
        found = self._lay_out()
        if rewind:
            top = found - 3 if found >= self.size.height else 0
            self.scroll_to(y=top, animate=False, immediate=True, force=True)

    def render_lines(self, crop: Region) -> list[Strip]:
        if self.width != self._laid_out_for:
            self._lay_out()
        return super().render_lines(crop)

    def _lay_out(self) -> int:
        self.lines, self._laid_out_for, found = [], self.width, 0
        wanted = self._marked.casefold()
        for line in self._draw(self.width) if self.width else ():
            if wanted and wanted in line.plain.casefold():
                line.highlight_words([self._marked], "reverse", case_sensitive=False)
                found = found or len(self.lines) * line.plain.startswith(("+", "-"))
            self.lines += folded(line, self.width)
        self.virtual_size = Size(0, len(self.lines))
        self.refresh()
        return found

    def line(self, number: int) -> Text:
        return self.lines[number]

    def scroll_by_key(self, key: str) -> None:
        if key in SCROLLING:
            getattr(self, SCROLLING[key])(animate=False)


def prose(said: str, width: int, style: str = "") -> list[Text]:
    return wrapped(text(said, style), width)


def key_list(keys: Mapping[str, str], _width: int) -> list[Text]:
    return [Text.assemble((f"{key:<13}", "bold cyan"), does) for key, does in keys.items()]


def folded(line: Text, width: int) -> Iterable[Text]:
    """A line that is too long goes on below, with every space kept, as code needs."""
    line.expand_tabs(4)
    if line.cell_len <= width:
        return [line]
    cuts = [0]
    for piece in chop_cells(line.plain, width)[:-1]:
        cuts.append(cuts[-1] + len(piece))
    return line.divide(cuts[1:])


class Bar(Static):
    def say(self, line: Text | str) -> None:
        # Textual reads a whole text's style as CSS, whose colours are not the terminal's.
        self.update(Text.assemble(line))


class Page(Screen[None]):
    """A title, a body, a line of status and a line of keys. A key in `ANSWERS` ends it.

    Nothing takes the focus: one handler gets every key in order, however fast they are typed.
    """

    AUTO_FOCUS = ""
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (WIDE, "wide")]  # noqa: RUF012
    ANSWERS: ClassVar[Mapping[str, str]] = {}

    def __init__(self, heading: str, hints: Hints = (), draw: Draw = lambda _: ()) -> None:
        super().__init__()
        self.heading = Static(
            Text.assemble(("─ ", "dim"), (heading, "bold"), (f" {'─' * 500}", "dim")), id="heading"
        )
        self.status = Bar(id="status")
        self.keys = Bar(id="keys")
        self.text = Lines(draw)
        self._answer: asyncio.Future[str] | None = None
        self.hint(hints)

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.body(), self.status, self.keys)

    def body(self) -> Widget:
        return self.text

    def hint(self, hints: Hints) -> None:
        parts = (Text.assemble((key, "bold cyan"), f" {does}") for key, does in hints)
        self.keys.say(Text("  ").join(parts))

    def answer(self) -> "asyncio.Future[str]":
        """Keys count only from now until it has one."""
        self._answer = asyncio.get_running_loop().create_future()
        return self._answer

    def reply(self, answer: str) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if self._answer and not self._answer.done():
            typed = event.character if event.is_printable and event.key != "space" else None
            self.press(typed or event.key)

    def press(self, key: str) -> None:
        if key in self.ANSWERS:
            self.reply(self.ANSWERS[key])
        else:
            self.text.scroll_by_key(key)
