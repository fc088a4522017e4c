"""The variables and settings files that a command will find, as far as the text before it shows."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from backout.compensations.manual.rules import ProgramUse
from backout.compensations.postgres.registered import read_env_file
from backout.model.errors import BadInput
from backout.model.reading import read_text

_REFERENCE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::\?[^}]*)?\})")
_CUTS_QUERY = re.compile(r"\$\{(\w+)%%?\\?\?\*\}")
_EXPORTS_FILE = re.compile(
    r"""\$\((?:cat|grep -E?v ['"]?\^\S+|xargs <) ?(\S+?)(?: ?\| ?grep -v \S+)?(?: ?\| ?xargs)?\)"""
)
_ENV_FILE = re.compile(r"\.env(?:\..+)?|.+\.env")
_SETTINGS_FILE = re.compile(
    r"\.env\b|settings|config|\.prisma|alembic\.ini|env\.py|database\.yml|package\.json"
)
_SETS_UNSEEN = {"eval", "read", "unset", "declare", "typeset", "readonly", "local", "alias"}
_ONLY_READ = {"cat", "grep", "ls", "echo", "head", "tail", "test", "[", "cd", "xargs"}
_MOVES_FILES = {"checkout", "switch", "pull", "merge", "rebase", "reset", "stash", "restore"}
_PASS_ALL_ON = {
    *("env", "time", "timeout", "nice", "nohup", "stdbuf", "command", "exec", "npx", "bunx"),
    *("uv run", "uvx", "poetry run", "pdm run", "bundle exec", "npm exec", "pnpm exec"),
    *("pnpm dlx", "yarn dlx"),
}
_CHANGES_UNSEEN = re.compile(r"--(?:env-file|directory|project|workspace|filter|prefix)\b")
_EDITED = "the step may change its settings first"


class Unsure(Exception):
    """The text and the files do not show which database a command would reach.

    Its text says why, for the gate. It has names, and never a value.
    """


class Variables:
    """Told of each command in turn. A value that only running the text would give is None."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.values: dict[str, str | None] = dict(env)
        self.exported = set(env)
        self.overridden: set[str] = set()
        """Those that the text gives a value of its own."""
        self.are_known = bool(env)
        self.files_are_known = True
        self.touched: set[str] = set()
        """The last parts of the paths that earlier commands may have written."""
        self._exports_all = False

    def note_text(self, text: str) -> None:
        """A wrapper's options are not among a command's words."""
        self.are_known &= not _CHANGES_UNSEEN.search(text)

    def note(self, use: ProgramUse | None, given: Mapping[str, list[str]]) -> None:
        """After a command. `use` is None for one that only assigns."""
        if use is None:
            for name, words in given.items():
                self._assign(name, self._value(words[0]) if len(words) == 1 else None)
                self.overridden.add(name)
        elif use.name == "export":
            for word in use.args:
                self._export(use, word)
        elif use.name in ("source", "."):
            name = os.path.basename("".join(use.args[:1]))
            if _ENV_FILE.fullmatch(name):
                self._load(use, use.args[0])
            elif name not in ("activate", "nvm.sh"):
                self.are_known = False
        elif use.name == "set":
            off = "+a" in use.args
            on = "a" in use.flags() or use.args == ["-o", "allexport"]
            self._exports_all = not off and (on or self._exports_all)
        elif use.name in _SETS_UNSEEN:
            self.are_known = False
        elif (use.name == "git" and _MOVES_FILES.intersection(use.args)) or (
            use.name not in _ONLY_READ and any(map(_SETTINGS_FILE.search, use.args))
        ):
            self.files_are_known = False
        if use:
            args = [] if use.name in _ONLY_READ else use.args
            written = (name for _, name in use.command.outputs)
            self.touched.update(map(os.path.basename, (*args, *written)))
        if use and any(_SETTINGS_FILE.search(name) for _, name in use.command.outputs):
            self.files_are_known = False

    def within(self, use: ProgramUse) -> "Variables":
        """What the command's own process starts with."""
        command = use.command
        # What is assigned before `sh -c` reaches its commands by name alone.
        given = {name: command.values.get(name, ["$?"]) for name in command.assigned}
        inner = Variables({})
        inner.values = {name: self.values.get(name, "") for name in self.exported}
        inner.values |= {name: self._value(words[0]) for name, words in given.items()}
        inner.exported, inner.overridden = set(inner.values), self.overridden | set(given)
        inner.are_known = self.are_known and _PASS_ALL_ON.issuperset(command.wrappers)
        inner.files_are_known, inner.touched = self.files_are_known, self.touched
        return inner

    def get(self, name: str, files: Iterable[str] = ()) -> str:
        """From the environment, or else from these `.env` files. Empty if it is unset."""
        value = self.values.get(name, "")
        if not self.are_known:
            raise Unsure("its variables may be set in a way that Backout does not follow")
        if value is None:
            raise Unsure(f"the value of {name} is known only once the step runs")
        return value or self.filed(name, files)

    def filed(self, name: str, files: Iterable[str]) -> str:
        """The files that have it must agree, since tools differ in which they prefer."""
        found = {self._in_file(path).get(name, "") for path in files} - {""}
        if len(found) > 1:
            raise Unsure(f"the .env files disagree on {name}")
        return "".join(found)

    def starting_with(self, prefix: str) -> dict[str, str]:
        names = [name for name in self.values if name.startswith(prefix)]
        return {name: self.get(name) for name in [f"{prefix}HOST", *names]}

    def expand(self, word: str) -> str:
        """An argument as the shell would pass it."""
        if cut := _CUTS_QUERY.fullmatch(word):
            return self.get(cut[1]).partition("?")[0]
        if set(_REFERENCE.sub("", word)) & set("$`{*"):
            raise Unsure("an argument is known only once the step runs")
        return _REFERENCE.sub(lambda found: self._set(found[1] or found[2]), word)

    def read(self, path: str) -> str:
        """A settings file. Empty if it is absent."""
        if not self.files_are_known:
            raise Unsure(_EDITED)
        return read_text(Path(path), path) if os.path.isfile(path) else ""

    def _set(self, name: str) -> str:
        # The agent's shell may have read a profile that Backout has not.
        if not (value := self.get(name)):
            raise Unsure(f"{name} is not set")
        return value

    def _in_file(self, path: str) -> dict[str, str]:
        if not self.files_are_known:
            raise Unsure(_EDITED)
        return read_env_file(path, {name: value or "" for name, value in self.values.items()})

    def _value(self, word: str) -> str | None:
        try:
            return self.expand(word)
        except Unsure:
            return None

    def _assign(self, name: str, value: str | None) -> None:
        # It may stand in a subshell, or in a branch that is not taken.
        self.values[name] = value if self.values.get(name, "") in ("", value) else None
        if self._exports_all:
            self.exported.add(name)

    def _export(self, use: ProgramUse, word: str) -> None:
        name, assigns, value = word.partition("=")
        if found := _EXPORTS_FILE.fullmatch(word):
            self.exported.update(self._load(use, found[1]))
        elif not name.isidentifier():
            self.are_known = False
        else:
            self.exported.add(name)
            if assigns:
                self._assign(name, self._value(value))
                self.overridden.add(name)

    def _load(self, use: ProgramUse, name: str) -> list[str]:
        path = use.place.path(use.command, name)
        if not (self.files_are_known and os.path.isfile(path)):
            self.are_known = False
            return []
        try:
            found, text = self._in_file(path), self.read(path)
        except BadInput:
            self.are_known = False
            return []
        for each, value in found.items():
            self._assign(each, None if "$(" in value or "`" in value else value)
        self.exported.update(re.findall(r"^\s*export\s+(\w+)=", text, re.M))
        return list(found)
