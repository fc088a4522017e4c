"""The text that a command would read: from a file, a pipe, or what the same step writes first."""

import codecs
import ctypes
import gzip
import io
import os
import re
import stat
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from backout.compensations.files.command_text import VARIABLE, expansions
from backout.compensations.manual import generated, listings
from backout.compensations.manual.generated import Generated
from backout.local.shell_syntax import Command
from backout.local.shell_text import parse

Source = Iterable[str]
"""One file's or stream's text, in pieces that end between statements. It is read only if asked."""

_PIECE = 1 << 20
_MOST_SECONDS = 10
_BETWEEN_STATEMENTS = (";\nINSERT INTO", ";\n", "\n\\.\n", ";", "\n")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_FILE_AS_WORD = re.compile(r"""(?:\$\(|`)\s*(?:cat\s+|<\s*)["']?([^\s"'`)]+)""")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)")
_HERE = re.compile(r"^(?:\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`)(?=/|$)")
_PASSES_ON = re.compile(r"z?cat|gunzip|gzip|pv|tee|sed|envsubst|tr|iconv|dos2unix")


@dataclass
class Budget:
    """What may still be read for one step's text."""

    nested: int = 1000
    files: int = 500
    names: int = 10_000
    until: float = field(default_factory=lambda: time.thread_time() + _MOST_SECONDS)

    @property
    def is_spent(self) -> bool:
        return min(self.files, self.names) <= 0 or time.thread_time() >= self.until


@dataclass(frozen=True)
class Place:
    """Where a command runs, and what it can read there."""

    folder: str | None = None
    workspace: str | None = None
    within: Literal["here", "container", "ssh"] = "here"
    is_this_machine: bool = True
    mounts: tuple[str, ...] = ()
    """Folders of this machine whose files a container may have, under any path."""
    fed: tuple[Source, ...] = ()
    """The standard input of a command that has none of its own."""
    variables: dict[str, list[str]] = field(default_factory=dict)
    """What earlier commands of the text gave each. A loop gives several words."""
    written: dict[str, list[Source]] = field(default_factory=dict)
    """What earlier commands of the text put in each file."""
    budget: Budget = field(default_factory=Budget)

    def expand(self, word: str) -> str:
        """With the variables that the text itself sets."""

        def value(found: re.Match[str]) -> str:
            words = expansions(found[0], self.variables)
            return words[0][:100_000] if len(words) == 1 else found[0]

        return VARIABLE.sub(value, word, count=100)

    def path(self, command: Command, name: str) -> str:
        words = (self.expand(word).replace("\0", "") for word in (command.folder, name))
        words = (_HOME.sub(lambda _: os.path.expanduser("~"), word) for word in words)
        return os.path.normpath(
            os.path.join(self.folder or "", *(_HERE.sub(".", w) for w in words))
        )

    def texts(self, command: Command, word: str) -> list[Source]:
        """An argument, and any file that it takes in with `$(cat FILE)`."""
        looped = expansions(word, self.variables) if VARIABLE.fullmatch(word) else []
        words = looped or [self.expand(word)]
        names = _FILE_AS_WORD.findall(" ".join(words))[:20]
        files = (each for name in names for each in self.files(command, name))
        return [words, *files, *self._substituted(" ".join(words))]

    def _substituted(self, word: str) -> list[Source]:
        """The SQL that a dump or a client prints in `$(…)` or `<(…)`."""
        start = re.search(r"[$<]\(|`", word)
        if not (start and generated.NAMED.search(word)) or self.budget.names <= 0:
            return []
        self.budget.names -= 100
        inner = parse(f"cat {word[start.start() :]}").commands[:20]
        return [Generated(each) for one in inner for each in self._generated(one, 1) or ()]

    def _generated(self, command: Command, depth: int) -> list[Source] | None:
        """None unless the command is a dump or a client."""
        if not (found := generated.producer(command.words)):
            return None
        name, args = found
        if name not in generated.CLIENTS:
            return [*generated.dump(name, args)]
        files = (each for arg in args if arg.endswith(".sql") for each in self.files(command, arg))
        given = [self.expand(re.sub(r"^--\w+=", "", arg)) for arg in args]
        return [Generated(each) for each in (given, *files, *self.stdin(command, depth))]

    def files(self, command: Command, name: str) -> list[Source]:
        if name in ("-", "/dev/stdin"):
            return self.stdin(command)
        if name.startswith("<("):
            return self._substituted(name)
        # What xargs adds comes last, or takes the place of a mark such as `%`.
        name = "{}" if "xargs" in command.wrappers and name in ("", "%", "@") else name
        names = self._names(command, name.replace("{}", "${1}"))
        return [each for word in names for each in self._files(command, word)]

    def _names(self, command: Command, word: str, depth: int = 0) -> Iterator[str]:
        """Each name or pattern that a word stands for, in a loop or through `$(ls)`."""
        self.budget.names -= 1
        if depth > 5 or self.budget.names < 0 or len(word) > 4096:
            return
        words = expansions(word, self.variables)
        if not words and (inner := _SUBSTITUTION.search(word)):
            for last in parse(inner[1] or inner[2] or "").commands[-1:]:
                program, *args = listings.source(last) or [""]
                args = [each for arg in args[:100] for each in expansions(arg, self.variables)]
                found = listings.listed(program, args, self.path(command, "."), self.budget.until)
                words = [word[: inner.start()] + each + word[inner.end() :] for each in found]
        for each in words or [word]:
            yield from [each] if each == word else self._names(command, each, depth + 1)

    def _files(self, command: Command, name: str) -> list[Source]:
        if "\0" in self.expand(name):
            return []
        paths = [self.path(command, name)]
        if self.within != "here":
            parts = os.path.normpath(self.expand(name)).strip("/").split("/")[-8:]
            tails = ["/".join(parts[start:]) for start in range(len(parts))]
            mounted = [os.path.join(mount, tail) for tail in tails for mount in self.mounts]
            paths = [path for path in paths if path in self.written] + mounted
        for path in paths:
            if path in self.written:
                return self.written[path]
            if not os.path.isabs(path) or self.budget.files <= 0:
                continue
            if found := listings.matches(path):
                found = found[: self.budget.files]
                self.budget.files -= len(found)
                return [_File(each, self.budget) for each in found]
        return []

    def stdin(self, command: Command, depth: int = 0) -> list[Source]:
        if command.input is not None:
            return self.texts(command, command.input)
        if command.input_file not in (None, "-", "/dev/stdin"):
            return self.files(command, command.input_file or "")
        if command.upstream is None:
            return list(self.fed)
        return self.printed(command.upstream, depth + 1) if depth < 20 else []

    def printed(self, command: Command, depth: int = 0) -> list[Source]:
        """Its standard output, as far as the text shows."""
        name, *args = command.words or [""]
        name = os.path.basename(name)
        if name in ("echo", "printf"):
            text = " ".join(arg for arg in args if arg not in ("-e", "-n"))
            return self.texts(command, text.replace("\\n", "\n"))
        if name == "find" and "cat" in args:
            return self.files(command, "{}")
        if (sql := self._generated(command, depth)) is not None:
            return sql
        if command.upstream and (name == "sed" or not _PASSES_ON.fullmatch(name)):
            fed = self.stdin(command, depth)
            if made := [Generated(each) for each in fed if isinstance(each, Generated)]:
                # Such a script may make a statement of each name that a query lists.
                script = " ".join(args) if name in ("sed", "awk", "perl") else ""
                return [*made, Generated([re.sub(r"[^\w;]", " ", script)])]
            if name == "sed" and not any(self.files(command, arg) for arg in args[:100]):
                return fed
        if not _PASSES_ON.fullmatch(name):
            return []
        args += ["{}"] if "xargs" in command.wrappers else []
        named = [] if name == "tee" else [arg for arg in args[:100] if not arg.startswith("-")]
        found = [each for arg in named for each in self.files(command, arg)]
        return found or self.stdin(command, depth)

    def note_variables(self, command: Command) -> None:
        given = dict(command.values)
        if command.words[:1] == ["export"]:
            pairs = (word.split("=", 1) for word in command.words if "=" in word)
            given |= {name: [value] for name, value in pairs}
        is_find = os.path.basename("".join(command.words[:1])) == "find"
        if is_find or (command.upstream and "xargs" in command.wrappers):
            # `{}`, or the argument of the `sh -c` that they run.
            given |= dict.fromkeys(
                "01", listings.as_words(command if is_find else command.upstream)
            )
        elif command.words[:1] == ["read"]:
            given[command.words[-1]] = listings.as_words(command.upstream)
        for name, words in given.items():
            self.variables[name] = [self.expand(word)[:100_000] for word in words[:100]]

    def note_writes(self, command: Command) -> None:
        outputs = [(name, symbol.endswith(">>")) for symbol, name in command.outputs]
        if command.words[:1] == ["tee"]:
            appends = "-a" in command.words
            outputs += [(arg, appends) for arg in command.words[1:20] if not arg.startswith("-")]
        outputs += [(name, False) for name in generated.output_files(command.words)]
        for name, appends in outputs:
            if name != "/dev/null":
                earlier = self.files(command, name) if appends else []
                sources = [*earlier, *self.printed(command)][-50:]
                if all(isinstance(each, list) for each in sources):
                    # One statement may be written a line at a time.
                    sources = [["\n".join(chain.from_iterable(sources))[-_PIECE:]]]
                self.written[self.path(command, name)] = sources


@dataclass
class _File:
    path: str
    budget: Budget

    def __iter__(self) -> Iterator[str]:
        # Opening a pipe or a device could wait for ever.
        if not os.path.isfile(self.path):
            return
        opener = gzip.open if self.path.endswith(".gz") else open
        with suppress(OSError, EOFError, UnicodeError, zlib.error), opener(self.path, "rb") as raw:
            is_wide = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            raw.seek(0)
            text = io.TextIOWrapper(raw, "utf-16" if is_wide else "utf-8-sig", "replace")
            blocks = iter(lambda: text.read(_PIECE) + text.readline(_PIECE), "")
            held = next(blocks, "")
            while time.thread_time() < self.budget.until:
                if not (more := next(blocks, "")):
                    yield held
                    return
                ends = (held.rfind(mark) + 1 for mark in _BETWEEN_STATEMENTS)
                end = next(filter(None, ends), len(held))
                end = held.find("\n", end - 1) + 1 or end
                yield held[:end]
                held = held[end:] + more


@dataclass
class WaitingInput:
    """What a process has yet to read from its standard input. Only Linux shows that."""

    pid: int

    def __iter__(self) -> Iterator[str]:
        path = f"/proc/{self.pid}/fd/0"
        yield from _File(path, Budget())
        with suppress(OSError):
            if stat.S_ISFIFO(os.stat(path).st_mode):
                yield _peek(path).decode("utf-8-sig", "replace")


def _peek(pipe: str) -> bytes:
    """tee(2) copies what is in a pipe, and leaves it there."""
    source = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    reader, writer = os.pipe()
    try:
        size = ctypes.c_size_t(_PIECE)
        copied = ctypes.CDLL(None).tee(source, writer, size, 2)  # SPLICE_F_NONBLOCK
        return os.read(reader, copied) if copied > 0 else b""
    finally:
        for descriptor in (source, reader, writer):
            os.close(descriptor)
