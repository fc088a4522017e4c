"""What a command's text will run and redirect to, as far as that is known before it starts.

Shims see programs' real arguments. Only the text shows a redirection, or a program that is called
by its path or through `sudo`.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from backout.compensations.files.makefiles import recipes
from backout.compensations.files.uses import Act, PathUse
from backout.compensations.shared import arguments
from backout.local.file_shims import PROGRAMS
from backout.local.shell_syntax import Command
from backout.local.shell_text import parse

VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-?])([^{}]*))?\})")
_OWN_FOLDER = re.compile(r"""\$\(dirname "?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?\)""")
_BRACES = re.compile(r"(?<!\$)\{([^{}]*,[^{}]*)\}")
_SHELL = re.compile(r"(?:ba|da|z|k)?sh|source|\.")
_UNKNOWN = "/dev/null/unknown"
"""Stands for a word or a folder that only the shell will know. Nothing can be there."""
_MOST_TURNS = 2000
_MOST_WORDS = 10_000
_MOST_NAMED = 100
_MOST_SCRIPTS = 20
_LONGEST_SCRIPT = 1 << 17
_Variables = dict[str, list[str]]
"""What each may hold. Nothing, if that is not known."""


class ProgramRun(NamedTuple):
    argv: list[str]
    cwd: str
    certain: bool
    """It is in the step's own text. Much of a script or a Makefile may never be reached."""


def read_text(
    text: str, cwd: str, env: Mapping[str, str], programs: frozenset[str]
) -> Iterator[ProgramRun | PathUse]:
    """The runs of these programs, and all redirections."""
    return _TextReader(programs).read(text, cwd, {n: [v] for n, v in env.items()}, certain=True)


class _TextReader:
    def __init__(self, programs: frozenset[str]) -> None:
        self.programs = programs
        self._scripts: set[str] = set()

    def read(
        self, text: str, start: str, variables: _Variables, *, certain: bool
    ) -> Iterator[ProgramRun | PathUse]:
        for command in parse(text).commands:
            cwd = _folder(command, start, variables)
            variables["PWD"] = [cwd] if cwd else []
            for symbol, word in command.outputs:
                for path in _paths(word, cwd, variables):
                    act: Act = "append" if symbol.endswith(">>") else "overwrite"
                    yield PathUse(act, os.path.join(cwd, path), certain=certain)
            if command.words and command.words[0].startswith("$"):
                known = expansions(command.words[0], variables)
                command.words[:1] = known[0].split() if len(known) == 1 else command.words[:1]
            name = os.path.basename(command.words[0]) if command.words else ""
            if name in self.programs:
                if "xargs" in command.wrappers or (not certain and _is_left_to_its_shim(command)):
                    continue
                words = (_paths(word, cwd, variables) or [_UNKNOWN] for word in command.words[1:])
                argv = [name, *islice((each for some in words for each in some), _MOST_WORDS)]
                yield ProgramRun(
                    argv, cwd or _UNKNOWN, certain and (name == "rm" or _UNKNOWN not in argv)
                )
            elif name and cwd:
                if certain:
                    yield from _named(command, cwd, variables)
                yield from self._inside(command, name, cwd, variables)
            _assign(command, variables)

    def _inside(
        self, command: Command, name: str, cwd: str, variables: _Variables
    ) -> Iterator[ProgramRun | PathUse]:
        """The script or the Makefile that it runs."""
        words = [(expansions(word, variables) or [""])[0] for word in command.words[:20]]
        if name == "make":
            given = arguments.parse(words[1:], valued="C f")
            cwd = os.path.join(cwd, given.value("C"))
            text = self._open(os.path.join(cwd, given.value("f") or "Makefile"))
            targets = [word for word in given.words if not word.isdigit()]
            yield from self.read(recipes(text, targets), cwd, dict(variables), certain=False)
            return
        if _SHELL.fullmatch(name):
            words = [word for word in words[1:] if not word.startswith("-")]
        elif "/" not in words[0]:
            return
        path = os.path.join(cwd, words[0] if words else "")
        text = self._open(path)
        if _SHELL.fullmatch(name) or re.match(r"#!.*sh\b", text):
            own = variables | {str(number): [word] for number, word in enumerate(words)}
            text = _OWN_FOLDER.sub(lambda _: "${__folder}", text)
            own["__folder"] = [os.path.dirname(path)]
            yield from self.read(text, cwd, own, certain=False)

    def _open(self, path: str) -> str:
        if path not in self._scripts and len(self._scripts) < _MOST_SCRIPTS:
            self._scripts.add(path)
            return script_text(path)
        return ""


def script_text(path: str) -> str:
    """Empty unless it is a small file."""
    with suppress(OSError, ValueError):
        # Opening a pipe or a device could wait for ever.
        if os.path.isfile(path) and os.path.getsize(path) <= _LONGEST_SCRIPT:
            with open(path, "rb") as stream:
                return os.fsdecode(stream.read())
    return ""


def _named(command: Command, cwd: str, variables: _Variables) -> Iterator[PathUse]:
    for word in command.words[1:_MOST_NAMED]:
        for path in _paths(word, cwd, variables)[:_MOST_NAMED] if len(word) < 1000 else ():
            if os.path.lexists(full := os.path.join(cwd, path)):
                yield PathUse("name", full, certain=False)


def _is_left_to_its_shim(command: Command) -> bool:
    if any(word.rstrip("/").endswith(".git") for word in command.words):
        return False  # By then, the script may have changed the repository that it deletes.
    return command.words[0] in PROGRAMS and {"sudo", "doas", "busybox"}.isdisjoint(command.wrappers)


def _assign(command: Command, variables: _Variables) -> None:
    given, name = dict(command.values), command.words[0] if command.words else ""
    if name in ("export", "local", "declare", "readonly"):
        given |= {n: [v] for n, _, v in (w.partition("=") for w in command.words[1:] if "=" in w)}
    elif name in ("read", "unset"):
        given = {word: [] for word in command.words[1:]}
    for variable, words in given.items():
        found = [each for word in words for each in expansions(word, variables)]
        # One that is set for a single program hides the shell's own only there.
        variables[variable] = found if name in ("", "export", "local", "declare") else []


def _folder(command: Command, start: str, variables: _Variables) -> str:
    """Empty if it is not known."""
    folder = "/" if command.folder.startswith("/") else start
    for part in re.findall(r"(?:\$\{[^}]*\}|\$\([^)]*\)|[^/])+", command.folder):
        found = expansions(part, variables | {"PWD": [folder]})
        known = len(found) == 1 and part != "-" and (folder or os.path.isabs(found[0]))
        folder = os.path.join(folder, found[0]) if known else ""
    return folder


def _paths(word: str, cwd: str, variables: _Variables) -> list[str]:
    """The text no longer says what was quoted, so a name that exists as written is that name."""
    found: list[str] = []
    for value in expansions(word, variables):
        if value.startswith("-") or "{}" in value or "\0" in value:
            found += [value] if value.startswith("-") or value == "{}" else []
        elif cwd or os.path.isabs(value):
            is_pattern = glob.has_magic(value) and not os.path.lexists(os.path.join(cwd, value))
            matches = glob.iglob(value, root_dir=cwd or "/") if is_pattern else iter(())
            found += sorted(islice(matches, _MOST_WORDS)) or [value]
    return found


def expansions(word: str, variables: _Variables) -> list[str]:
    """What the word may become. Nothing, if it depends on what only the shell will know."""
    word = re.sub(r"^~(?=/|$)", "${HOME}", word).replace("$(pwd)", "${PWD}")
    pending, found = [("", word)], list[str]()
    for _ in range(_MOST_TURNS):
        if not pending:
            break
        done, rest = pending.pop()
        if braces := _BRACES.search(rest):
            head, tail = rest[: braces.start()], rest[braces.end() :]
            pending += ((done, head + each + tail) for each in reversed(braces[1].split(",")))
        elif (match := VARIABLE.search(rest)) and not {"$", "`"} & set(rest[: match.start()]):
            head, tail = done + rest[: match.start()], rest[match.end() :]
            name = match[1] or match[2]
            if name not in variables and match[3] == "-":
                pending.append((head, match[4] + tail))
            else:
                pending += ((head + each, tail) for each in variables.get(name, ()) if each)
        elif not {"$", "`"} & set(rest):
            found.append(done + rest)
    return found
