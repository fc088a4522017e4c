"""Styled lines for any screen. Users' text is always passed as text, never as markup."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.text import Text

from backout.model.text import printable

STYLES = {
    **dict.fromkeys(("ok", "done", "finished"), "green"),
    **dict.fromkeys(("failed", "denied", "aborted", "irreversible", "refused"), "red"),
    **dict.fromkeys(("skipped", "waiting", "in_doubt", "manual", "lossy", "doubtful"), "yellow"),
    **dict.fromkeys(("running", "kept", "forced"), "cyan"),
    "undone": "magenta",
}
_GAP = "  "
_WORD = r'"backout [^"\n]*"|--(?:force|keep-theirs) \d|\d{4}-\d\d-\d\d \d\d:|[^ \n]'


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def word(value: str) -> Text:
    """A state or a result, in its colour."""
    return text(value, STYLES.get(value, ""))


def wrapped(whole: Text, width: int, lead: Text | str = "", keep: str = "") -> list[Text]:
    """Broken only at spaces, and hanging under `lead`. A word that is too long runs over, so that
    it can be copied. A quoted command counts as one word, and so does `keep`."""
    words = re.compile(rf"(?:{re.escape(keep)}|{_WORD})+" if keep else rf"(?:{_WORD})+")
    lead, lines = Text.assemble(lead), list[Text]()
    indent = lead.cell_len
    for paragraph in whole.split(allow_blank=True):
        paragraph.expand_tabs()
        plain, start, end = paragraph.plain, 0, 0
        pieces = []
        for found in words.finditer(plain):
            if end and indent + cell_len(plain[start : found.end()]) > width:
                pieces.append(paragraph[start:end])
                start = found.start()
            end = found.end()
        for piece in (*pieces, paragraph[start:end]):
            # A word that fits only further left is moved there.
            spare = width - piece.cell_len
            margin = " " * (spare if 0 <= spare < indent else indent)
            lines.append(Text.assemble(margin if lines else lead, piece))
            lines[-1].rstrip()
    return lines


def columns(heads: Sequence[str], rows: Sequence[Sequence[Text]], width: int) -> list[Text]:
    """A table. If its longest words do not fit side by side, each row becomes a paragraph."""
    every = [[text(head, "bold") for head in heads], *rows]
    cells = list(zip(*every, strict=True))
    sizes = [max(cell_len(row) for c in each for row in c.plain.split("\n")) for each in cells]
    least = [max(_longest_word(cell) for cell in each) for each in cells]
    room = width - len(_GAP) * (len(heads) - 1)
    if sum(least) > room:
        return _stacked(heads, rows, width)
    sizes = [min(size, room) for size in sizes]
    while sum(sizes) > room:
        sizes[max(range(len(sizes)), key=lambda n: sizes[n] * (sizes[n] > least[n]))] -= 1
    lines = []
    for row in every:
        for parts in zip_longest(*map(wrapped, row, sizes), fillvalue=Text()):
            lines.append(Text(_GAP).join(map(_padded, parts, sizes)))
            lines[-1].rstrip()
        if row is every[0]:
            lines.append(Text("─" * (sum(sizes) + width - room)))
    return lines


def diff_lines(diff: str) -> list[Text]:
    styles = {"+": "green", "-": "red", "@": "cyan"}
    return [
        text(row, "bold" if row.startswith(("+++ ", "--- ")) else styles.get(row[:1], ""))
        for row in (diff.removesuffix("\n").split("\n") if diff else ())
    ]


def _longest_word(cell: Text) -> int:
    return max(map(cell_len, re.findall(rf"(?:{_WORD})+", cell.plain)), default=0)


def _padded(cell: Text, size: int) -> Text:
    return Text.assemble(cell, " " * (size - cell.cell_len))


def _stacked(heads: Sequence[str], rows: Sequence[Sequence[Text]], width: int) -> list[Text]:
    size, lines = max(map(cell_len, heads)) + len(_GAP), []
    for row in rows:
        for head, cell in zip(heads, row, strict=True):
            lines += wrapped(cell, width, _padded(text(head, "bold"), size)) if cell else []
        lines.append(Text())
    return lines[:-1]
