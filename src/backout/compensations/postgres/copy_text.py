"""Rows in the text format of `COPY`: a line for each, with tabs between its values."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

TextRow = tuple[str | None, ...]

_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_ESCAPE = re.compile(r"\\(.)")
_ESCAPES = str.maketrans({plain: "\\" + letter for letter, plain in _ESCAPED.items()})


def lines_in(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Each line, without its end, wherever the pieces were cut."""
    return chain.from_iterable(_whole_lines(pieces))


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[list[bytes]]:
    begun: list[bytes] = []
    for piece in pieces:
        *lines, rest = piece.split(b"\n")
        if lines:
            lines[0] = b"".join([*begun, lines[0]])
            begun = []
            yield lines
        begun.append(rest)


def decode(line: bytes) -> TextRow:
    text = line.decode()
    if "\\" not in text:
        return tuple(text.split("\t"))
    return tuple(
        None if value == "\\N" else _ESCAPE.sub(lambda match: _ESCAPED[match[1]], value)
        for value in text.split("\t")
    )


def encode(row: Iterable[object]) -> bytes:
    """With the line's end."""
    values = ("\\N" if value is None else str(value).translate(_ESCAPES) for value in row)
    return ("\t".join(values) + "\n").encode()
