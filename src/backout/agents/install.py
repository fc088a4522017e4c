"""Adds Backout to an agent's user-level settings, and takes it out again."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backout.agents import codex
from backout.agents.hook_settings import add_hooks, remove_hooks
from backout.agents.launcher import write_launcher
from backout.agents.places import hooks_file, read_text, user_folder
from backout.compensations.files.names import is_inside
from backout.local import hook_state as state
from backout.local.home import make_private
from backout.local.hook_shell import install_shell_script, shell_script
from backout.local.launch import locked
from backout.model.errors import BackoutError, BadInput
from backout.model.text import one_line

ROLLBACK_COMMAND = """---
description: Show what Backout can undo in this conversation
argument-hint: "[all|files|infra|filter]"
disable-model-invocation: true
---
Backout's hook answers /rollback itself, so you see this only when it is not recording here.
Run nothing. Tell the user that Backout is paused or not enabled in this workspace, and that
"backout doctor" in their own terminal says which.
"""
GEMINI_BASH_ENV = re.compile(r"^[ \t]*(?:export\s+)?BASH_ENV\s*=.*", re.M)
_GEMINI_LINE = re.compile(r"^BASH_ENV=.*/agents/shell\.sh'\n?", re.M)

Texts = dict[Path, str]


def install(home: str, agent: str, workspace: str) -> list[Path]:
    """Returns the settings files that changed. If one cannot be read, none does."""
    if not os.path.isdir(workspace):
        raise BadInput(f"The workspace {one_line(workspace)} is not a folder. Create it first.")
    if "\n" in workspace or workspace == "/" or is_inside(workspace, os.path.realpath(home)):
        raise BadInput(f"{one_line(workspace)} cannot be a workspace. Name a project's folder.")
    with _alone(home):
        texts = _with_backout(home, agent)
        write_launcher(home)
        install_shell_script(home)
        saved = _saved(home, agent)
        changed = {path: text for path, text in texts.items() if text != read_text(path)}
        for path, text in changed.items():
            original = read_text(path) if path.exists() else None
            if (earlier := saved.get(str(path))) and earlier["installed"] == original:
                original = earlier["original"]
            saved[str(path)] = {"original": original, "installed": text}
        state.write_state(home, agent, "settings.json", text=json.dumps(saved))
        for path, text in changed.items():
            _write(path, text)
        _enable(home, agent, [*state.enabled_workspaces(home, agent), workspace])
    return list(changed)


def disable(home: str, agent: str, workspace: str) -> bool:
    """Stop recording one workspace. False if it was not enabled."""
    with _alone(home):
        enabled = state.enabled_workspaces(home, agent)
        _enable(home, agent, [each for each in enabled if each != workspace])
    return workspace in enabled


def uninstall(home: str, agent: str) -> list[Path]:
    """A file that nobody has edited since gets its old bytes back. Later edits stay."""
    with _alone(home):
        saved, changed = _saved(home, agent), []
        for path, text in _without_backout(agent).items():
            current, earlier = read_text(path), saved.get(str(path))
            if text == current:
                continue
            changed.append(path)
            untouched = earlier and earlier["installed"] == current
            original = earlier["original"] if earlier and untouched else text
            # What was there before may itself have held the hooks of another home.
            if original and original.count("/agents/") > text.count("/agents/"):
                original = text
            if original or (original == "" and untouched):
                _write(path, original)
            else:
                _delete(path, user_folder(agent))
        shutil.rmtree(state.state_path(home, agent), ignore_errors=True)
    return changed


def _with_backout(home: str, agent: str) -> Texts:
    hooks = hooks_file(agent)
    with _editing(hooks) as text:
        texts = {hooks: add_hooks(text, home, agent)}
    with _editing(other := _other_file(agent)) as text:
        if agent == "claude-code":
            texts[other] = text or ROLLBACK_COMMAND
        elif agent == "codex":
            text = codex.follow_hooks(text, str(hooks), read_text(hooks), texts[hooks])
            texts[other] = text if _has_own_bash_env(home) else _codex_shims(text, home)
        # A new .gemini/.env would hide the user's ~/.env from Gemini CLI.
        elif other.exists() or not (other.parent.parent / ".env").exists():
            texts[other] = _gemini_shims(text, home)
    return texts


def _without_backout(agent: str) -> Texts:
    hooks = hooks_file(agent)
    with _editing(hooks) as text:
        texts = {hooks: remove_hooks(text)}
    with _editing(other := _other_file(agent)) as text:
        if agent == "claude-code":
            texts[other] = "" if "Backout's hook answers /rollback" in text else text
        elif agent == "codex":
            text = codex.follow_hooks(text, str(hooks), read_text(hooks), texts[hooks])
            texts[other] = codex.remove_shims(text)
        else:
            texts[other] = _GEMINI_LINE.sub("", text)
    return texts


def _other_file(agent: str) -> Path:
    names = {"claude-code": "commands/rollback.md", "codex": "config.toml", "gemini": ".env"}
    return user_folder(agent) / names[agent]


def _has_own_bash_env(home: str) -> bool:
    return not os.environ.get("BASH_ENV", home).startswith(home)


def _codex_shims(config: str, home: str) -> str:
    script = shell_script(home)
    return config if script in config else codex.add_shims(codex.remove_shims(config), script)


def _gemini_shims(text: str, home: str) -> str:
    line = f"BASH_ENV='{shell_script(home)}'\n"
    others = _GEMINI_LINE.sub("", text)
    if f"\n{line}" in f"\n{text}" or GEMINI_BASH_ENV.search(others):
        return text
    return line + others


@contextmanager
def _editing(path: Path) -> Iterator[str]:
    try:
        yield read_text(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Nothing was changed.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"Cannot edit {path}: {error}. Correct it and try again. Nothing was changed."
        ) from None


@contextmanager
def _alone(home: str) -> Iterator[None]:
    try:
        make_private(home)
        with locked(os.path.join(home, "install.lock")):
            yield
    except OSError as error:
        raise BackoutError(
            f"Cannot write {error.filename or home}: {error.strerror or error}. "
            "Make it writable and try again."
        ) from None


def _saved(home: str, agent: str) -> dict[str, dict[str, str | None]]:
    """For each file that an install changed: its text before, and after."""
    with suppress(ValueError):
        return dict(json.loads(state.read_state(home, agent, "settings.json")))
    return {}


def _enable(home: str, agent: str, workspaces: list[str]) -> None:
    if workspaces or os.path.isdir(state.state_path(home, agent)):
        text = "".join(f"{each}\n" for each in dict.fromkeys(workspaces))
        state.write_state(home, agent, "workspaces", text=text)


def _write(path: Path, text: str) -> None:
    """Through a link, since settings are often kept in a repository of dotfiles."""
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{real.name}.backout")
    with open(os.open(draft, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600), "wb") as stream:
        stream.write(text.encode())
        stream.flush()
        os.fsync(stream.fileno())
    if real.exists():
        shutil.copymode(real, draft)
    draft.replace(real)


def _delete(path: Path, top: Path) -> None:
    """With the folders that held nothing else."""
    path.resolve().unlink()
    with suppress(OSError):
        for folder in path.parents:
            if folder.is_relative_to(top):
                folder.rmdir()
