"""The page on which a conflict is settled, place by place."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import ClassVar

from rich.text import Text

from backout.cli.picker.widgets import WIDE, Page, folded, prose
from backout.compensations.files.sides import Region, Sides
from backout.model.rollback import Item
from backout.model.text import count, one_line
from backout.reports.lines import text

_HINTS = {
    "space": "take back",
    "↑↓": "move",
    "J K": "scroll",
    "enter": "plan",
    "m": "merge tool",
    "esc": "back",
}


class Settling(Page):
    """A ticked place goes back to how it was before the step. Any other stays as it is now."""

    ANSWERS: ClassVar = {"m": "merge tool", "escape": "back", "q": "cancel"}

    def __init__(self, item: Item, sides: Sides, remark: str) -> None:
        super().__init__(f"Settle {item.item} {one_line(item.label)}", _HINTS.items(), self._draw)
        self._regions, self._remark = sides.regions, remark
        conflicting = [each for each in self._regions if each.conflicts]
        # With none, the merge doubted where the lines belong, so each place needs a look.
        self.taken = {each.number for each in self._regions if conflicting and not each.conflicts}
        self._cursor = self._regions.index(conflicting[0]) if conflicting else 0

    def on_mount(self) -> None:
        self.call_after_refresh(self._show, follow=not self._remark)

    def tell(self, remark: str) -> None:
        """Above the places, since the status line has no room for a path."""
        self._remark = remark
        self.text.show(self._draw)

    def press(self, key: str) -> None:
        if step := {"down": 1, "j": 1, "up": -1, "k": -1}.get(key):
            self._cursor = max(0, min(self._cursor + step, len(self._regions) - 1))
            self._show()
        elif key in ("space", "x") and self._regions:
            self.taken ^= {self._regions[self._cursor].number}
            self._show()
        elif key == "enter" and self.taken:
            self.reply("take")
        elif key == "enter":
            self.status.say(Text("Nothing is ticked, so the file would not change.", "yellow"))
        else:
            super().press(key.lower() if key in ("J", "K") else key)

    def _show(self, *, follow: bool = True) -> None:
        self.text.show(self._draw, rewind=False)
        at = [n for n, line in enumerate(self.text.lines) if line.plain.startswith(">")]
        if at and follow:
            self.text.scroll_to(y=at[0], animate=False, immediate=True, force=True)
        places = count(len(self._regions), "place")
        self.status.say(f"Taking back {len(self.taken)} of {places}. Nothing is written yet.")

    def _draw(self, width: int) -> Iterator[Text]:
        yield from prose(f"{self._remark}\n", width, "yellow") if self._remark else ()
        for at, region in enumerate(self._regions):
            taken, current = region.number in self.taken, at == self._cursor
            state = "changed again since" if region.conflicts else "no conflict"
            title = (
                f"{'>' if current else ' '} [{'x' if taken else ' '}] Line {region.line}: {state}"
            )
            style = "reverse" if current else "bold red" if region.conflicts else "bold"
            yield Text(title.ljust(width), style)
            yield from _three_sides(region, width, taken=taken)
            yield Text()


def _three_sides(region: Region, width: int, *, taken: bool) -> Iterator[Text]:
    sides = (
        ("Before the step", region.before, taken),
        ("After the step", region.after, False),
        ("Now", region.now, not taken),
    )
    abreast = width >= WIDE - 2
    room = (width // 3 if abreast else width) - 5
    blocks = []
    for name, lines, wins in sides:
        style = "green" if wins else ""
        rows = [
            part
            for line in lines
            for part in folded(text(line.decode(errors="replace").rstrip("\r\n"), style), room)
        ]
        title = Text(f"  {name}{' ← the result' * wins}", f"bold {style}")
        body = (Text.assemble(("  │ ", "dim"), row) for row in rows or [Text("no lines", "dim")])
        blocks.append([title, *body])
    if not abreast:
        yield from (line for block in blocks for line in block)
        return
    for cells in zip_longest(*blocks, fillvalue=Text()):
        yield Text.assemble(*(cell + " " * (width // 3 - cell.cell_len) for cell in cells))
