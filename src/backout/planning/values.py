"""The old and new values in a resource's diff, as a few short lines."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from operator import eq

from backout.model.text import REDACTED, one_line

IS_DELETED = ": is deleted"
"""Ends the line about one of several objects that a change made. These lines come first."""
_MOST = 8
_LONGEST = 60
_FILE = re.compile(r"^--- (?:a/)?(.*)\n\+\+\+ (?:b/)?(.*)\n(?=@@ )", re.M)
_CREATED = re.compile(r"^created (.*)", re.M)
"""A bulk change lists its members' labels in place of a diff."""
_ENTRY = re.compile(r'"((?:[^"\\]|\\.)*)": (.*)')
_MASKED = re.compile(rf'"{re.escape(REDACTED)}( \(\w+\))?"')
_NAMING = ("name", "key")
_EMPTY = {"{}", "[]"}
_ABSENT = "/dev/null"


def values_going_back(diff: str) -> tuple[str, ...]:
    """Each as `replicas: 5 → 2`, from the step's value to the earlier one. They hold nothing that
    the diff does not, so what that masks stays masked."""
    labels, *parts = _FILE.split(diff)
    found = [f"{name}{IS_DELETED}" for name in _CREATED.findall(labels)]
    files = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
    for old_name, new_name, body in files:
        if old_name == _ABSENT:
            found.insert(0, f"{new_name}{IS_DELETED}")
        elif new_name == _ABSENT:
            found.append(f"{old_name}: comes back")
        else:
            owner = f"{new_name} " if len(files) > 1 else ""
            found += (owner + each for each in _values(body))
    more = [f'and {len(found) - _MOST:,} more, in "backout diff"'] if found[_MOST:] else []
    return tuple(map(one_line, found[:_MOST] + more))


def _values(body: str) -> Iterator[str]:
    above: list[str] = []
    for changed, run in groupby(body.split("\n"), lambda line: line.startswith(("-", "+"))):
        lines = list(run)
        if not changed:
            above = lines
            continue
        old, new = (_entries(above, [x for x in lines if x[0] == mark]) for mark in "-+")
        for name in new | old:
            if (
                old.get(name) != new.get(name)
                and not {*old.get(name, ()), *new.get(name, ())} <= _EMPTY
            ):
                made, earlier = _cut(*(", ".join(e.get(name, ["unset"])) for e in (new, old)))
                hidden = all(map(_MASKED.fullmatch, (made, earlier)))
                both = REDACTED if hidden else f"{made} → {earlier}"
                yield f"{name}: {both}" if name else both


def _entries(above: list[str], lines: list[str]) -> dict[str, list[str]]:
    """The values on lines of indented JSON, by name. The lines `above` only help to name them."""
    found: dict[str, list[str]] = {}
    holders: list[str] = []
    previous = called = ""
    for number, line in enumerate([*above, *lines], -len(above)):
        said = line[1:].strip().removesuffix(",")
        key, value = entry.groups() if (entry := _ENTRY.fullmatch(said)) else ("", said)
        if line.startswith(("@@", "\\")):
            holders, called = [], ""
        elif value in ("{", "["):
            holders, called = [*holders, key], ""
        elif value in ("}", "]"):
            holders, called = holders[:-1], ""
        else:
            name = key or next(filter(None, reversed(holders)), "")
            if key.lower() == "value" and called:  # A variable or a tag.
                name = called.strip('"')
                if number > 0:
                    found[previous].pop()
            previous, called = name, value if key.lower() in _NAMING else ""
            if number >= 0:
                found.setdefault(name, []).append(value)
    return {name: values for name, values in found.items() if values}


def _cut(one: str, other: str) -> tuple[str, str]:
    """Long values are shown from just before where they part."""
    same = sum(takewhile(bool, map(eq, one, other)))
    start = max(same - _LONGEST // 3, 0) if max(len(one), len(other)) > _LONGEST else 0
    end = start + _LONGEST
    first, second = ("…" * bool(start) + e[start:end] + "…" * (len(e) > end) for e in (one, other))
    return first, second
