"""The pages after the choice: the plan, the progress and the report."""

import re
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events

from backout.cli.picker.widgets import Page, key_list, prose
from backout.cli.screen import BURST_SECONDS
from backout.model.rollback import Item, RollbackState
from backout.model.text import count, one_line
from backout.reports.plans import plan_lines, report_lines

_BAR = 40
_ADVICE = re.compile(r" (Settle it|Compare with|To (un|re)do it anyway,) .*with --force .*")
_KEYS = {
    "y": "carry out the plan; a y among pasted text does not count",
    "↑ ↓  j k": "scroll; also PgUp, PgDn, Home and End",
    "c": "change the selection",
    "s": "settle the conflict of the item in trouble",
    "t": "keep their rows in the item in trouble, and take back the rest",
    "f": "force the item in trouble",
    "u": "leave out the item in trouble",
    "Tab": "go to the next item in trouble",
    "Esc": "go back to your ticks, or else cancel",
    "q n Ctrl-C": "cancel",
}


class Plan(Page):
    """Only `y` confirms. The remedies are about `troubled`."""

    ANSWERS: ClassVar = {"n": "cancel", "q": "cancel", "c": "change"}

    def __init__(self, state: RollbackState, footnote: str, remark: str, *, back: bool) -> None:
        """With `back`, Esc returns to the choice that led here."""
        shown = state.model_copy(update={"items": [*map(_without_commands, state.items)]})

        def draw(width: int) -> Iterator[Text]:
            yield from prose(f"{remark}\n", width, "yellow") if remark else ()
            yield from plan_lines(shown, width)
            yield from prose(footnote, width) if footnote else ()

        super().__init__("Carry out this plan?", draw=draw)
        self._state, self._back, self._plan = state, back, draw
        self._helping, self._last_key, self._pause = False, 0.0, 0.0
        self._troubles = [
            item
            for item in state.items
            if item.selected and not item.undone_with and (item.trouble or item.held_by)
            if item.trouble or not item.forced
        ]
        self._show_trouble()

    @property
    def troubled(self) -> Item:
        return self._troubles[0]

    def on_key(self, event: events.Key) -> None:
        self._pause, self._last_key = event.time - self._last_key, event.time
        super().on_key(event)

    def press(self, key: str) -> None:
        if not self.text.lines:
            return  # The plan has not been drawn yet, so this is no answer to it.
        if self._helping or key == "?":
            self._helping = not self._helping
            self.text.show(partial(key_list, _KEYS) if self._helping else self._plan)
            self.hint([("any key", "back to the plan")]) if self._helping else self._show_trouble()
        elif key == "y":
            alone = self._pause > BURST_SECONDS
            self.set_timer(BURST_SECONDS, partial(self._confirm, self._last_key if alone else None))
        elif key == "escape":
            self.reply("change" if self._back else "cancel")
        elif key in self._remedies():
            self.reply(self._remedies()[key])
        elif key == "tab" and self._troubles:
            self._troubles.append(self._troubles.pop(0))
            self._show_trouble()
        elif key == "enter":
            self.status.say(Text("Enter undoes nothing. Press y to go ahead.", "yellow"))
            self.set_timer(3, self._show_trouble)
        else:
            super().press(key)

    def _confirm(self, pressed: float | None) -> None:
        if pressed == self._last_key:
            self.reply("confirm")
        else:
            self.status.say(Text("That y came with other keys. Press it alone.", "yellow"))
            self.set_timer(3, self._show_trouble)

    def _remedies(self) -> dict[str, str]:
        if not self._troubles:
            return {}
        settle = {"s": "settle"} if self.troubled.can_settle else {}
        keep = {"t": "keep theirs"} if self.troubled.can_keep_theirs else {}
        return settle | keep | ({} if self.troubled.forced else {"f": "force"}) | {"u": "leave out"}

    def _show_trouble(self) -> None:
        hints = {"y": f"undo {count(self._state.selected, 'item')}", **self._remedies()}
        status = Text("Nothing is undone yet.", "dim")
        if self._troubles:
            item, others = self.troubled, len(self._troubles) - 1
            more = f" (and {others:,} more)" if others else ""
            status = Text(f"In trouble{more}: {item.item} {one_line(item.label)}", "bold red")
            hints |= {"y": "go ahead"} | ({"tab": "next"} if others else {})
        else:
            hints["↑↓"] = "scroll"
        self.status.say(status)
        leaving = {"esc": "back", "q": "cancel"} if self._back else {"c": "change", "esc": "cancel"}
        self.hint((hints | leaving | {"?": "help"}).items())


def _without_commands(item: Item) -> Item:
    """Here the way out of a conflict is a key."""
    forecast = tuple(_ADVICE.sub("", note) for note in item.forecast)
    return item if forecast == item.forecast else item.model_copy(update={"forecast": forecast})


class Waiting(Page):
    ANSWERS: ClassVar = {"escape": "cancel", "q": "cancel"}

    def __init__(self, heading: str) -> None:
        super().__init__(heading, [("esc", "cancel")])


class Progress(Page):
    ANSWERS: ClassVar = {"escape": "cancel"}

    def __init__(self) -> None:
        super().__init__("Undoing", [("esc", "stop before the next item")])

    def show(self, state: RollbackState) -> None:
        ended = sum(state.counts.get(each, 0) for each in ("ok", "failed", "skipped", "in_doubt"))
        filled = _BAR * ended // max(state.selected, 1)
        bar = Text.assemble(("█" * filled, "green"), ("░" * (_BAR - filled), "dim"))
        bar.append(f" {ended:,} of {state.selected:,}")
        self.text.show(lambda width: [Text(), bar, Text(), *prose(state.doing, width)])

    def stopping(self) -> None:
        self.status.say(Text("Stopping. What is undone stays undone.", "yellow"))
        self.hint(())


class Report(Page):
    ANSWERS: ClassVar = dict.fromkeys(("enter", "escape", "q"), "close")

    def __init__(self, state: RollbackState) -> None:
        heading = "Not all of it worked" if state.failed else "Done"
        super().__init__(heading, [("enter", "close")], partial(report_lines, state))
        self.status.say(Text("This report stays in your terminal.", "dim"))
