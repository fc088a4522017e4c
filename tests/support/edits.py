"""Seeded histories of one file: a step's edits, then a person's, and what undo should leave.

A file is a list of cells. Each cell knows its own lines in all four texts, so the answer comes
from which line is which, and never from comparing texts.
"""

import ast
import json
import random
import re
import sysconfig
from dataclasses import dataclass
from functools import cache
from itertools import count
from keyword import iskeyword
from pathlib import Path

TEXTS = ("wanted", "base", "current", "answer")


@dataclass(eq=False)
class Cell:
    wanted: list
    base: list
    current: list
    answer: list

    @classmethod
    def plain(cls, *lines):
        return cls(*[list(lines)] * 4)

    @classmethod
    def stepped(cls, old, new):
        return cls(old, new, new, old)

    @classmethod
    def typed(cls, lines):
        return cls([], [], lines, lines)

    @property
    def is_steps(self):
        return self.wanted != self.base

    def type(self, lines):
        self.current = self.answer = lines


@dataclass
class History:
    wanted: bytes
    base: bytes
    current: bytes
    answers: set
    """Empty if only a conflict is right. More if several histories give these very texts."""
    apart: bool
    """The person edited only other lines than the step did, though maybe the very next ones."""
    acts: list


@cache
def _library():
    """The standard library's modules of 60 to 600 lines, with where their functions are."""
    files = []
    root = Path(sysconfig.get_path("stdlib"))
    folders = ("", "asyncio", "email", "http", "importlib", "json", "multiprocessing", "unittest")
    for path in sorted(path for folder in folders for path in (root / folder).glob("*.py")):
        text = path.read_text("utf-8")
        lines = [f"{line}\n" for line in text.split("\n")[:-1]]
        if 60 <= len(lines) <= 600:
            functions = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.FunctionDef)]
            spans = [
                (min(each.lineno for each in [n, *n.decorator_list]) - 1, n.end_lineno)
                for n in functions
            ]
            if spans:
                files.append((lines, spans))
    return files


def _indent(line):
    return line[: len(line) - len(line.lstrip(" "))]


def _worded(lines):
    return [line.strip() for line in lines if re.search("[A-Za-z0-9]", line)]


class Source:
    """Lines and functions of real Python are changed, added, deleted and moved."""

    OTHER = ("change", "change", "insert", "delete", "add function", "append")
    BY_HAND = ("revert", "revert part", "redo", "move", "overwrite", "put back edited", "reorder")

    def __init__(self, rng):
        self.rng, self.numbers = rng, count()
        self.lines, self.spans = rng.choice(_library())
        self.cells = [Cell.plain(line) for line in self.lines]
        self.acts, self.conflict, self.twins = [], False, []
        taken = []
        for _ in range(rng.randint(1, 3)):
            start, end, new = self._step_edit()
            if all(end < low or high < start for low, high, _ in taken):
                taken.append((start, end, new))
        for start, end, new in sorted(taken, reverse=True):
            self.cells[start:end] = [Cell.stepped(self.lines[start:end], new)]
        self.now = list(self.cells)

    def _step_edit(self):
        rng, lines = self.rng, self.lines
        act = rng.choice(["change", "change", "insert", "delete", "rewrite", "add", "remove"])
        self.acts.append(f"step: {act}")
        at = rng.randrange(len(lines))
        end = min(at + rng.randint(1, 4), len(lines))
        start, stop = rng.choice(self.spans)
        beside = next((line for line in reversed(lines[: at + 1]) if line.strip()), "")
        match act:
            case "change":
                return at, at + 1, [self._changed(lines[at])]
            case "insert":
                return at, at, self._new(beside)
            case "delete":
                return at, end, []
            case "rewrite":
                return at, end, [x for x in self._new(beside) if x not in lines[at:end]]
            case "add":
                return start, start, self._function(lines[start])
        while stop < len(lines) and not lines[stop].strip():
            stop += 1
        return start, stop, []

    def _changed(self, line):
        if words := list(re.finditer(r"\w+", line)):
            word = self.rng.choice(words)
            return f"{line[: word.end()]}_{next(self.numbers)}{line[word.end() :]}"
        return f"{line.rstrip()}  # note {next(self.numbers)}\n"

    def _new(self, beside):
        """Lines from another module, so that `return None` and blank lines come as they do."""
        lines = self.rng.choice([each for each, _ in _library() if each is not self.lines])
        at = self.rng.randrange(len(lines))
        picked = lines[at : at + self.rng.randint(1, 3)]
        return [_indent(beside) + line.lstrip() if line.strip() else "\n" for line in picked]

    def _function(self, beside):
        lines, spans = self.rng.choice([each for each in _library() if each[0] is not self.lines])
        start, end = self.rng.choice(spans)
        old = _indent(lines[start])
        body = [
            _indent(beside) + line.removeprefix(old) if line.strip() else line
            for line in lines[start:end]
        ]
        return [*body, "\n"]

    def other(self):
        rng, now = self.rng, self.now
        act = rng.choice(self.OTHER)
        cell = rng.choice([each for each in now if each.current == each.wanted == each.base != []])
        at, (line,) = now.index(cell), cell.current
        match act:
            case "change":
                cell.type([self._changed(line)])
            case "insert":
                now.insert(at, Cell.typed(self._new(line)))
            case "delete":
                for each in now[at : at + rng.randint(1, 3)]:
                    if not each.is_steps and each.base:
                        each.type([])
            case "add function":
                starts = {self.lines[start] for start, _ in self.spans}
                places = [n for n, c in enumerate(now) if c.current and c.current[0] in starts]
                at = rng.choice(places or [at])
                now.insert(at, Cell.typed(self._function(now[at].current[0])))
            case "append":
                now.append(Cell.typed(self._new("")))
        return act

    def by_hand(self):
        rng, now = self.rng, self.now
        act = rng.choice(self.BY_HAND)
        cell = rng.choice([each for each in now if each.is_steps] or [None])
        if cell is None:
            return "nothing"
        old, new = cell.wanted, cell.base
        elsewhere = rng.randrange(len(now) + 1)
        match act:
            case "revert":
                cell.current = old
            case "revert part":
                back, left = rng.randint(0, len(old)), rng.randint(0, len(new))
                cell.current = old[:back] + new[left:]
                if not _worded(old[back:] + new[left:]):
                    self.twins.append({cell: cell.current})
                elif not _worded(old[:back]):
                    self.twins.append({cell: old[:back] + old})
            case "redo":
                now.insert(elsewhere, Cell.typed(new))
            case "move" if new:
                cell.current = []
                now.insert(elsewhere, moved := Cell([], [], new, []))
                self._unless_unique(moved, new, "base", answer=new)
                # The same texts come from moving the lines in between the other way.
                self.twins.append({cell: [], moved: old})
            case "move":
                cell.answer = []
                now.insert(elsewhere, Cell.typed(old))
                self._unless_unique(cell, old, "wanted", answer=old)
            case "overwrite" if _worded(new):
                at = rng.choice([n for n, line in enumerate(new) if _worded([line])])
                cell.current = [*new[:at], self._changed(new[at]), *new[at + 1 :]]
                self.conflict = True
            case "put back edited" if old:
                at = rng.randrange(len(old))
                cell.type([*old[:at], self._changed(old[at]), *old[at + 1 :]])
            case "reorder":
                start = rng.randrange(len(now))
                block = now[start : start + rng.randint(3, 30)]
                del now[start : start + len(block)]
                at = rng.randrange(len(now) + 1)
                now[at:at] = block
        return act

    def _unless_unique(self, cell, lines, text=None, answer=None):
        """Moving a line that the file has many of is the same as typing one more."""
        if text:
            everything = [line.strip() for each in self.cells for line in getattr(each, text)]
            telling = [line for line in _worded(lines) if not iskeyword(line.rstrip(":"))]
            if not any(everything.count(line) == 1 for line in telling):
                self.twins.append({cell: answer})

    def lines_of(self, which):
        cells = self.cells if which in ("wanted", "base") else self.now
        return [((cell, n), x) for cell in cells for n, x in enumerate(getattr(cell, which))]


FIELDS = {
    "admin": (True, False, False),
    "role": ("dev", "ops", "dev"),
    "shell": ("bash", "bash", "zsh"),
    "quota": (10, 10, 20, 50),
    "active": (True, True, False),
}


@dataclass(eq=False)
class Record:
    cells: dict
    """By key. A cell's lines are values: one, or none."""
    exists: Cell


class Records:
    """Records that differ in little but their names, as a list in YAML or JSON."""

    OTHER = ("set", "set", "set", "rename", "add field", "drop field", "insert", "append", "delete")
    BY_HAND = ("revert", "redo", "move", "overwrite", "reorder", "duplicate", "rename and append")

    def __init__(self, rng):
        self.rng, self.numbers = rng, count()
        self.keys = rng.sample(list(FIELDS), rng.randint(1, len(FIELDS)))
        self.keys.insert(rng.choice([0, 0, rng.randint(0, len(self.keys))]), "name")
        self.keys.insert(rng.randint(1, len(self.keys)), "mfa")
        self.acts, self.conflict, self.twins = [], False, []
        self.before = [self._record(Cell.plain(True)) for _ in range(rng.randint(4, 60))]
        self.after = list(self.before)
        for record in rng.sample(self.before, rng.randint(1, 3)):
            self._step_edit(record)
        self.now = list(self.after)

    def _record(self, exists, like=None):
        values = {key: [self._value(key)] for key in self.keys if key != "mfa"}
        if like:
            values |= {key: cell.current for key, cell in like.cells.items() if key != "name"}
        return Record({key: Cell.plain(*values.get(key, [])) for key in self.keys}, exists)

    def _value(self, key, but=()):
        if key == "name":
            return f"user{next(self.numbers)}"
        return self.rng.choice([v for v in FIELDS.get(key, ("app", "sms")) if v not in but])

    def _step_edit(self, record):
        act = self.rng.choice(["set", "set", "set", "add field", "drop field", "insert", "delete"])
        self.acts.append(f"step: {act}")
        key = self.rng.choice([key for key in self.keys if key not in ("name", "mfa")])
        old = record.cells[key].wanted
        match act:
            case "set":
                record.cells[key] = Cell.stepped(old, [self._value(key, old)])
            case "add field":
                record.cells["mfa"] = Cell.stepped([], [self._value("mfa")])
            case "drop field":
                record.cells[key] = Cell.stepped(old, [])
            case "insert":
                new = self._record(Cell.stepped([], [True]))
                self.after.insert(self.after.index(record) + self.rng.randint(0, 1), new)
            case "delete":
                record.exists = Cell.stepped([True], [])

    def _whole(self):
        """The records that are there, and that the step did not add."""
        return [each for each in self.now if each.exists.current and not each.exists.is_steps]

    def other(self):
        rng = self.rng
        act = rng.choice(self.OTHER)
        if not self._whole():
            return "nothing"
        record = rng.choice(self._whole())
        key = {"rename": "name", "add field": "mfa"}.get(act) or rng.choice(
            [key for key in self.keys if key not in ("name", "mfa")]
        )
        cell = record.cells[key]
        match act:
            case "insert":
                self.now.insert(self.now.index(record), self._record(Cell.typed([True])))
            case "append":
                self.now.append(self._record(Cell.typed([True])))
            case "delete" if not any(each.is_steps for each in record.cells.values()):
                record.exists.type([])
            case "delete":
                return self.other()
            case _ if cell.is_steps:
                return self.other()
            case "drop field":
                cell.type([])
            case _:
                cell.type([self._value(key, cell.current)])
        return act

    def by_hand(self):
        rng, now = self.rng, self.now
        act = rng.choice(self.BY_HAND)
        edits = [(r, key, c) for r in now for key, c in [*r.cells.items(), (None, r.exists)]]
        record, key, cell = rng.choice([each for each in edits if each[2].is_steps])
        at = now.index(record)
        near = min(max(at + rng.choice([-2, -1, 1, 2, rng.randint(-60, 60)]), 0), len(now) - 1)
        neighbour = now[near]
        match act:
            case "revert":
                cell.current = cell.wanted
            case "redo" | "move" if key and neighbour in self._whole():
                if neighbour.cells[key].is_steps:
                    return "nothing"
                neighbour.cells[key].type(cell.base)
                if act == "move":
                    cell.current = cell.wanted
            case "move" if not key:
                cell.current = [True]
                now.insert(near, now.pop(at))
            case "overwrite" if key:
                cell.current, self.conflict = ["other"], True
            case "overwrite" if cell.base:
                key = rng.choice([key for key in self.keys if key != "name"])
                record.cells[key].current, self.conflict = ["other"], True
            case "reorder" if record.exists.current and neighbour.exists.current:
                now[at], now[near] = neighbour, record
            case "duplicate":
                now.insert(
                    rng.choice([at, at + 1, len(now)]), self._record(Cell.typed([True]), record)
                )
                if rng.random() < 0.5:
                    cell.current = cell.wanted
            case "rename and append":
                if neighbour in self._whole():
                    neighbour.cells["name"].type([self._value("name")])
                now.append(self._record(Cell.typed([True]), record))
        return act

    def lines_of(self, which):
        order = self.after if which in ("wanted", "base") else self.now
        records = [record for record in order if getattr(record.exists, which)]
        lines = [(("start", n), line) for n, line in enumerate(self.START)]
        for record in records:
            fields = [(key, v) for key, cell in record.cells.items() for v in getattr(cell, which)]
            lines += [((record, k), x) for k, x in self.write(fields, record is records[-1])]
        return lines + [(("end", n), line) for n, line in enumerate(self.END)]


class Yaml(Records):
    START, END = ("users:\n",), ()

    def write(self, fields, last):
        for number, (key, value) in enumerate(fields):
            yield key, f"  {' ' if number else '-'} {key}: {str(value).lower()}\n"


class Json(Records):
    START, END = ("{\n", '  "users": [\n'), ("  ]\n", "}\n")

    def write(self, fields, last):
        yield "{", "    {\n"
        for number, (key, value) in enumerate(fields, 1):
            yield key, f'      "{key}": {json.dumps(value)}{"," * (number < len(fields))}\n'
        yield "}", "    }\n" if last else "    },\n"


def _meet(wanted, base, current):
    """Whether both changed one line, if only its comma, or put lines between the same two."""
    lines, touched, spots = dict(base), [], []
    for text in (wanted, current):
        touched.append({which for which, _ in set(base) - set(text)})
        spots.append(set())
        spot = None
        for which, _ in text:
            if which not in lines:
                spots[-1].add(spot)
            elif lines[which].strip():
                spot = which
    return bool(touched[0] & touched[1] or spots[0] & spots[1])


def _text(lines):
    return "".join(line for _, line in lines).encode()


def history(kind, rng, by_hand):
    """A person edits other lines one to three times. With `by_hand`, also the step's own."""
    file = kind(rng)
    if by_hand:
        file.acts.append(file.by_hand())
    file.acts += [file.other() for _ in range(rng.randint(0 if by_hand else 1, 3))]
    *texts, answer = (file.lines_of(which) for which in TEXTS)
    answers = set() if file.conflict else {_text(answer)}
    for twin in file.twins:
        for cell, lines in twin.items():
            cell.answer = lines
        answers.add(_text(file.lines_of("answer")))
    return History(*map(_text, texts), answers, not by_hand and not _meet(*texts), file.acts)


def lock_file(size):
    """An npm lock file of about this many bytes, with 3 packages to the kilobyte."""
    rng, packages = random.Random(1), {}
    for number in range(size // 340):
        version = f"{rng.randrange(9)}.{rng.randrange(9)}.0"
        packages[f"node_modules/p{number}"] = {
            "version": version,
            "resolved": f"https://registry.example/p{number}/-/p{number}-{version}.tgz",
            "integrity": f"sha512-{rng.randbytes(44).hex()}",
            "license": "MIT",
            "engines": {"node": ">=18"},
        }
    return json.dumps({"packages": packages}, indent=2).encode() + b"\n"
