"""A conflict in a text file, laid out for the person who settles it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO

from backout.compensations.files.merge import with_endings_of
from backout.compensations.shared.alignment import Lines, Stretch, differences
from backout.model.errors import BadInput, Conflict
from backout.model.text import count


@dataclass(frozen=True)
class Region:
    """A place that the step changed, with its lines in each version."""

    number: int
    line: int
    """Where it starts in the file now, from 1."""
    before: tuple[bytes, ...]
    after: tuple[bytes, ...]
    now: tuple[bytes, ...]

    @property
    def conflicts(self) -> bool:
        return self.now not in (self.before, self.after)


@dataclass(frozen=True)
class Sides:
    """A file before a step, after it, and now. Newer changes that the plan undoes are out of
    `now` already."""

    path: str
    before: bytes
    after: bytes
    now: bytes

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        texts = self.after, self.before
        with suppress(Conflict):
            texts = with_endings_of(self.now, *texts)
        after, before, now = (BytesIO(each).readlines() for each in (*texts, self.now))
        undo, since = (differences(Lines(after), Lines(other)) for other in (before, now))
        stepped = (
            pair for pair in _places(undo, since) if _lines(before, pair[0]) != _at(after, pair[0])
        )
        return tuple(
            Region(number, new.low + 1, _lines(before, old), _at(after, old), _lines(now, new))
            for number, (old, new) in enumerate(stepped, 1)
        )

    def taking(self, numbers: Iterable[int]) -> bytes:
        """The file now, with these regions as they were before the step."""
        taken = set(numbers)
        if unknown := taken - {region.number for region in self.regions}:
            has = count(len(self.regions), "region")
            raise BadInput(f"There is no region {min(unknown)}: this conflict has {has}.")
        return self._with(lambda each: each.before if each.number in taken else each.now)

    def marked(self) -> bytes:
        """With git's markers around each region that conflicts, and the others undone. Where the
        lines alone show no conflict, Backout doubted their place, so every region is marked."""
        every = not any(region.conflicts for region in self.regions)

        def lines(region: Region) -> tuple[bytes, ...]:
            if not (every or region.conflicts):
                return region.before
            return (
                *(b"<<<<<<< now", *region.now),
                *(b"||||||| after the step", *region.after),
                *(b"=======", *region.before),
                b">>>>>>> before the step" + self._newline,
            )

        return self._with(lines)

    def new_marker(self, content: bytes) -> int | None:
        """The first line that is a conflict marker, beyond as many as a version has itself."""
        lines = content.split(b"\n")
        versions = [each.split(b"\n") for each in (self.before, self.after, self.now)]
        for marker in (b"<<<<<<<", b"|||||||", b">>>>>>>", b"======="):
            found, *own = (_starting(each, marker) for each in (lines, *versions))
            if len(found) > max(map(len, own)):
                return found[0]
        return None

    @property
    def _newline(self) -> bytes:
        return b"\r\n" if b"\r\n" in self.now else b"\n"

    def _with(self, choose: Callable[[Region], Iterable[bytes]]) -> bytes:
        lines, newline = BytesIO(self.now).readlines(), self._newline
        for region in reversed(self.regions):
            lines[region.line - 1 : region.line - 1 + len(region.now)] = choose(region)
        ended = (line if line.endswith(b"\n") else line + newline for line in lines[:-1])
        return b"".join([*ended, *lines[-1:]])


def _places(*sides: list[Stretch]) -> Iterator[list[Stretch]]:
    """Where any side differs from their common text, with what each side has there."""
    every = sorted((each, side) for side, stretches in enumerate(sides) for each in stretches)
    groups: list[tuple[int, int, list[int]]] = []
    for each, side in every:
        start, end, growth = groups[-1] if groups else (-1, -1, [])
        if each.start < end or each.start == each.end == start == end:
            groups[-1] = (start, max(end, each.end), growth)
        else:
            groups.append((each.start, each.end, growth := [0] * len(sides)))
        growth[side] += each.growth
    shifts = [0] * len(sides)
    for start, end, growth in groups:
        earlier, shifts = shifts, [sum(pair) for pair in zip(shifts, growth, strict=True)]
        yield [
            Stretch(start, end, start + a, end + b) for a, b in zip(earlier, shifts, strict=True)
        ]


def _at(common: list[bytes], place: Stretch) -> tuple[bytes, ...]:
    return tuple(common[place.start : place.end])


def _lines(side: list[bytes], place: Stretch) -> tuple[bytes, ...]:
    return tuple(side[place.low : place.high])


def _starting(lines: list[bytes], marker: bytes) -> list[int]:
    return [n for n, line in enumerate(lines, 1) if line.rstrip().partition(b" ")[0] == marker]
