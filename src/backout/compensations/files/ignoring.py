"""Which paths are ignored by git or are build output. Their changes are shown as one row."""

import os
import re
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from pathspec import GitIgnoreSpec

from backout.compensations.files.command_text import script_text
from backout.compensations.files.git import repository_of
from backout.compensations.files.names import is_inside
from backout.compensations.files.record import display

IGNORED_FILES = "ignored files"
_BUILD_OUTPUT = frozenset(("htmlcov", "coverage", ".nyc_output", "dist", "_build", "_site"))
_Rules = tuple[tuple[str, GitIgnoreSpec], ...]
"""Each with the folder that it is relative to. The first that has a say decides."""


class Ignored:
    """It reads git's files itself, since starting git would cost more than the rest of a step."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._top = repository_of(root) or root
        self._rules = cache(self._read_rules)
        self._folder = cache(self._outermost)

    def label(self, path: str, *, is_folder: bool) -> str:
        """The outermost such folder at or above it, or `IGNORED_FILES`. Empty for any other."""
        if path == self._root or not is_inside(path, self._root):
            return ""
        if folder := self._folder(path if is_folder else os.path.dirname(path)):
            return f"{display(self._root, folder)}/"
        return IGNORED_FILES if not is_folder and self._matches(path, "") else ""

    def _outermost(self, folder: str) -> str:
        if folder == self._root:
            return ""
        if above := self._folder(os.path.dirname(folder)):
            return above
        name = os.path.basename(folder)
        is_output = name in _BUILD_OUTPUT or name.endswith(".egg-info")
        # Some tools put a `.gitignore` that matches everything into their own folder.
        hides_itself = self._matches(f"{folder}/.gitignore", "")
        return folder if is_output or hides_itself or self._matches(folder, "/") else ""

    def _matches(self, path: str, end: str) -> bool:
        for folder, spec in self._rules(os.path.dirname(path)):
            verdict = spec.check_file(path[len(folder) :].lstrip("/") + end).include
            if verdict is not None:
                return verdict
        return False

    def _read_rules(self, folder: str) -> _Rules:
        texts = (script_text(f"{folder}/{name}") for name in (".gitignore", ".git/info/exclude"))
        own = tuple((folder, _compiled(text)) for text in texts if text)
        return own if folder == self._top else own + self._rules(os.path.dirname(folder))


@lru_cache(maxsize=256)
def _compiled(text: str) -> GitIgnoreSpec:
    """As git does, it skips a line that is no pattern."""
    patterns: list[Any] = []
    for line in text.removeprefix("\ufeff").splitlines():
        with suppress(ValueError, re.error):
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)
