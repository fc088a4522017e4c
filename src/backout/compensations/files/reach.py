"""Which files a command is likely to write, going by its text and the scripts that it runs."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from fnmatch import translate
from functools import cached_property
from itertools import pairwise

from backout.compensations.files.command_text import expansions, script_text
from backout.compensations.files.makefiles import recipes
from backout.compensations.files.names import folders_above, is_inside
from backout.local.shell_syntax import Command
from backout.local.shell_text import parse


class Writes(IntEnum):
    """What it writes besides the paths that it names."""

    NOTHING = 0
    OUTPUT = 1
    """Tests, builds and installs: reports, artefacts, lock files, snapshots."""
    UNKNOWN = 2
    ANYTHING = 3
    """Formatters, generators, checkouts, and whatever gets its paths as it runs."""


_READERS = re.compile(
    r"|sleep|wait|echo|printf|cat|head|tail|ls|grep|rg|wc|diff|jq|cd|pwd|true|false|test|\[\[?"
    r"|date|seq|set|export|exit|kill|ps|ping|for"
)
_WRITE_THE_NAMED = re.compile(r"touch|mkdir|rmdir|rm|mv|cp|ln|sed|tee|chmod|chown|truncate")
_CHECKS = re.compile(
    r"(?:(?:npx|bunx|uvx|(?:uv|poetry|pdm|pipenv|coverage) run|(?:bundle|pnpm) exec) )?"
    r"(?:python[\d.]* )?"
    r"(?:pytest|unittest|coverage|tox|nox|mypy|pyright|flake8|pylint|ruff check|http\.server|jest"
    r"|vitest|mocha|eslint|tsc|rspec|phpunit|ctest|gcc|g\+\+|cc|clang|make(?: all)?$"
    r"|git (?:push|fetch|add|status|diff|log)"
    r"|\S+ (?:run )?(?:tests?|check|typecheck|vet|clippy|build|install|ci)(?::\S+)?)(?: |$)"
)
_REWRITES = re.compile(
    r"(?<![a-z])(?:\w*fmt|(?:re)?format\w*|(?:auto)?fix\w*|write|(?:re|code)?gen(?:erat\w+)?"
    r"|update\w*|upgrade|(?:make)?migrat\w+|bump\w*|codemod|scaffold|bless|accept|black|isort"
    r"|prettier|autopep8|yapf|pyupgrade|pre-commit|protoc|git|jj|hg|svn|patch|tar|unzip|rsync)"
    r"(?![a-z])|(?<!\S)-u(?!\S)"
)
_FORMATS_THE_NAMED = re.compile(
    r"(?:npx |uvx |(?:uv|poetry) run |python[\d.]* -m )?"
    r"(?:black|isort|ruff format|ruff check|prettier|eslint|gofmt|clang-format)"
    r"(?: (?:-[qwi]|--write|--fix|--quiet))*(?: [^-\s]\S*)+(?: --write| --fix)?"
)
_OUTPUT_OPTION = re.compile(r"-o$|--?[\w-]*(?:out|report|junit|log|dest|target|prefix)", re.I)
_FINDS_ITS_FILES = re.compile(r"glob|walk|listdir|scandir|iterdir|readdir|\bfind |\*\.\w", re.I)
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_MOST_WORDS = 2000


class Reach:
    def __init__(self, text: str, cwd: str) -> None:
        self._script, self._cwd = parse(text), cwd
        self._commands = [(each, _kind(each)) for each in self._script.commands]
        self.leaves_running = any(each.background for each in self._script.commands)

    def redirects_to(self, path: str) -> bool:
        return path in self._redirected

    def names(self, path: str, *, by_folder: bool = True) -> bool:
        """As something to write: itself, by a pattern, or by a folder other than the current."""
        paths, patterns, words = self._named
        around = (path, *(folders_above(path) if by_folder else ()))
        return (
            self.redirects_to(path)
            or any(each in paths and not is_inside(self._cwd, each) for each in around)
            or any(pattern.match(each) for pattern in patterns for each in around)
            or os.path.basename(path) in words
        )

    def scripts_name(self, path: str) -> bool:
        name = re.compile(rf"(?<![\w.]){re.escape(os.path.basename(path))}(?!\w)")
        return any(name.search(text) for text, _ in self._scripts)

    @property
    def texts(self) -> list[str]:
        """Of the scripts that it runs, and of the files of SQL that it names."""
        paths = (each for each in self._named[0] if each.endswith(".sql"))
        named = (f"{self._cwd}/{word}" for word in self._named[2] if word.endswith(".sql"))
        own = {" ".join(each.words) for each, _ in self._commands}
        scripts = (text for text, _ in self._scripts if text not in own)
        return [*scripts, *map(script_text, sorted({*paths, *named})[:20])]

    @cached_property
    def writes(self) -> Writes:
        here = any(is_inside(self._cwd, each) for each in self._named[0])
        if here or self._script.cut or any(rewrites for _, rewrites in self._scripts):
            return Writes.ANYTHING
        return max((kind for _, kind in self._commands), default=Writes.UNKNOWN)

    @cached_property
    def _redirected(self) -> set[str]:
        outputs = ((each, word) for each, _ in self._commands for _, word in each.outputs)
        return {path for each, word in outputs for path in self._paths(each, word)}

    @cached_property
    def _named(self) -> tuple[set[str], list[re.Pattern[str]], set[str]]:
        paths, texts = set[str](), list[str]()
        for command, kind in self._commands:
            texts += (word for _, word in command.outputs if not expansions(word, {}))
            if _READERS.fullmatch(_program(command)):
                continue
            given = command.words[1:_MOST_WORDS]
            if kind == Writes.OUTPUT:  # Its operands are what it reads.
                split = (part for word in given for part in word.split("=", 1))
                given = [value for name, value in pairwise(split) if _OUTPUT_OPTION.match(name)]
            words = [word.rpartition("=")[2] if word[:1] == "-" else word for word in given]
            paths.update(path for word in words if word for path in self._paths(command, word))
            unsure = (word for word in words if kind or not expansions(word, {}))
            texts += (*unsure, command.input or "" if kind else "")
        patterns = [re.compile(translate(each)) for each in paths if re.search(r"[*?\[]", each)]
        return paths, patterns, set(re.findall(r"[\w.@+-]+", " ".join(texts)))

    def _paths(self, command: Command, word: str) -> Iterator[str]:
        for value in expansions(word, {}) if len(word) < 1000 and "\0" not in word else ():
            path = os.path.normpath(os.path.join(self._cwd, command.folder, value))
            with suppress(ValueError):
                yield from (path, os.path.realpath(path))

    @cached_property
    def _scripts(self) -> list[tuple[str, bool]]:
        """The text of each that it runs, and whether that may rewrite files it does not name."""
        found = []
        for command, kind in self._commands[:20]:
            folder, name = os.path.join(self._cwd, command.folder), _program(command)
            operands = [word for word in command.words[1:] if not word.startswith("-")]
            if name == "make":
                text = script_text(f"{folder}/Makefile")
                lines = recipes(text, operands)
                found.append((" ".join(re.findall(r"^[^\s#][^:=\n]*:", text, re.M)), False))
            elif name in _PACKAGE_MANAGERS:
                lines = _package_scripts(script_text(f"{folder}/package.json"), operands)
            else:
                lines = ""
            inner = [(each, _kind(each)) for each in parse(lines).commands]
            found += ((" ".join(word for _, word in each.outputs), False) for each, _ in inner)
            found.append(("", any(_is_a_rewriter(each) for each, _ in inner)))
            for each, its_kind in (*inner[:20], (command, kind)):
                if its_kind == Writes.UNKNOWN:
                    files = (script_text(os.path.join(folder, word)) for word in each.words[:3])
                    for text in (*files, " ".join(each.words), each.input or ""):
                        found.append((text, bool(_FINDS_ITS_FILES.search(text))))
                        if re.match(r"#!.*sh\b", text):
                            found.append(("", any(map(_is_a_rewriter, parse(text).commands))))
        return found


def _program(command: Command) -> str:
    return os.path.basename(command.words[0]) if command.words else ""


def _kind(command: Command) -> Writes:
    name, outputs = _program(command), [word for _, word in command.outputs]
    reads = _READERS.fullmatch(name)
    written = [*outputs, *(() if reads else command.words[1:_MOST_WORDS])]
    unknown = any(word == "{}" or not expansions(word, {}) for word in written if word)
    formats = _FORMATS_THE_NAMED.fullmatch(" ".join([name, *command.words[1:_MOST_WORDS]]))
    if reads or _WRITE_THE_NAMED.fullmatch(name) or (formats and _is_a_rewriter(command)):
        lost = re.search(r"[$`~]|(^|/)-(/|$)", command.folder)
        anywhere = unknown or (written and lost) or (not reads and "xargs" in command.wrappers)
        return Writes.ANYTHING if anywhere else Writes.NOTHING
    if _is_a_rewriter(command):
        return Writes.ANYTHING
    if _checks(command):
        return Writes.OUTPUT
    return Writes.ANYTHING if unknown else Writes.UNKNOWN


def _checks(command: Command) -> bool:
    operands = (word for word in command.words[1:20] if not word.startswith("-"))
    return bool(_CHECKS.match(" ".join([_program(command), *operands])))


def _is_a_rewriter(command: Command) -> bool:
    name = _program(command)
    if _READERS.fullmatch(name) or _WRITE_THE_NAMED.fullmatch(name):
        return False
    words = [name, *(word for word in command.words[1:20] if " " not in word)]
    if _checks(command):  # `pytest tests/test_format.py` formats nothing, but `test:update` may.
        words = [word for word in words[1:] if word.startswith("-") or re.match(r"\w+:\w", word)]
    return bool(_REWRITES.search(" ".join(words).lower()))


def _package_scripts(manifest: str, operands: list[str]) -> str:
    """Those that a package manager runs when it is given these words."""
    verbs = [*operands[:2], *(("install", "prepare") if {"i", "ci", "add"} & {*operands} else ())]
    verbs += ["prepare"] * ("install" in verbs)
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        scripts = json.loads(manifest)["scripts"]
        return "\n".join(scripts.get(f"{a}{b}", "") for b in verbs for a in ("pre", "", "post"))
    return ""
