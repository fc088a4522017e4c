"""How Backout gets into an agent's settings. The defaults are what most agents need."""

import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from backout.agents import hook_settings
from backout.agents.launcher import TIMEOUT_SECONDS, hook_command
from backout.local.agents import agent_named

Problem = tuple[Literal["warning", "failed"], str]
UNSEEN = "Files are recorded, but infrastructure commands are not"
ROLLBACK_COMMAND = """---
description: Undo or redo this conversation's work with Backout
argument-hint: "[last|to N|ITEM...|redo|confirm CODE|approve STEP|help]"
disable-model-invocation: true
---
Backout's hook answers /rollback itself, so you see this only when it is not recording here.
Run nothing. Tell the user that Backout is paused or not enabled in this workspace, and that
"backout doctor" in their own terminal says which.
"""


class Setup:
    """What edits a text raises `ValueError` if it cannot."""

    folder_name: str
    """Of the user-level settings, under the user's home folder."""
    folder_variable: str
    """The variable that moves them."""
    hooks_name = "settings.json"
    other_name = ""
    """A second file, for `add_to_other`. By default it makes /rollback a known command."""
    notes: tuple[str, ...] = ()
    """What `backout install` tells the user."""

    def __init__(self, name: str, home: str) -> None:
        self.agent, self.home = agent_named(name), home
        self.hooks_file = self.folder / self.hooks_name
        self.other_file = self.folder / self.other_name
        self.mend = f'Run "backout install {name}".'

    @property
    def folder(self) -> Path:
        # An agent may resolve the links in it, and name hooks by the result.
        given = os.environ.get(self.folder_variable)
        return Path(given).resolve() if given else Path.home() / self.folder_name

    def handler(self, event: str) -> dict[str, Any]:
        command = hook_command(self.home, self.agent.name, event)
        return {"type": "command", "command": command, "timeout": TIMEOUT_SECONDS}

    def has_hooks(self, text: str) -> bool:
        """Exactly those of this home."""
        found = sorted(hook_settings.ours(text), key=lambda each: each[0])
        wanted = [(event, self.handler(event)) for event in sorted(self.agent.events)]
        return [(event, entry) for event, _, _, entry in found] == wanted

    def add_hooks(self, text: str) -> str:
        groups = {event: {"hooks": [self.handler(event)]} for event in self.agent.events}
        return hook_settings.add_hooks(text, groups)

    def remove_hooks(self, text: str) -> str:
        """Those of any home."""
        return hook_settings.remove_hooks(text)

    def add_to_other(self, text: str, hooks: str) -> str:
        """`hooks` is what the hooks file is about to hold."""
        return text or ROLLBACK_COMMAND

    def remove_from_other(self, text: str, hooks: str) -> str:
        return "" if "Backout's hook answers /rollback" in text else text

    def problems(self, workspace: str) -> Iterator[Problem]:
        """What keeps it from being recorded although its hooks are in place."""
        raise NotImplementedError


def setup_of(name: str, home: str) -> Setup:
    setup: Setup = import_module(f"backout.agents.{name.replace('-', '_')}").SETUP(name, home)
    return setup


def read_text(path: Path) -> str:
    """Empty if it is missing. Line ends stay as they are."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""


def lookup(config: Any, *path: str) -> Any:
    for name in path:
        config = config.get(name) if isinstance(config, dict) else None
    return config


def setting(paths: list[Path], *name: str) -> tuple[object, Path]:
    """The value that wins, where a later file overrides an earlier one, and its file."""
    values = [(lookup(hook_settings.read_settings(read_text(path)), *name), path) for path in paths]
    return next((each for each in reversed(values) if each[0] is not None), values[0])
