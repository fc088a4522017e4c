"""Adds Backout to an agent's user-level settings, and takes it out again."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backout.agents.base import Setup, read_text, setup_of
from backout.agents.launcher import write_launcher
from backout.compensations.files.entry import Entry
from backout.compensations.files.names import is_inside
from backout.compensations.files.write import replace
from backout.local import hook_state as state
from backout.local.home import make_private
from backout.local.hook_shell import install_shell_script
from backout.local.launch import locked
from backout.model.errors import BackoutError, BadInput
from backout.model.text import one_line

Texts = dict[Path, str]


def install(home: str, agent: str, workspace: str) -> list[Path]:
    """Returns the settings files that changed. If one cannot be read, none does."""
    if not os.path.isdir(workspace):
        raise BadInput(f"The workspace {one_line(workspace)} is not a folder. Create it first.")
    if "\n" in workspace or workspace == "/" or is_inside(workspace, os.path.realpath(home)):
        raise BadInput(f"{one_line(workspace)} cannot be a workspace. Name a project's folder.")
    with _alone(home):
        setup = setup_of(agent, home)
        texts = _edited(
            setup, lambda t: t if setup.has_hooks(t) else setup.add_hooks(t), setup.add_to_other
        )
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
        setup, saved, changed = setup_of(agent, home), _saved(home, agent), []
        for path, text in _edited(setup, setup.remove_hooks, setup.remove_from_other).items():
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
                _delete(path, setup.folder)
        shutil.rmtree(state.state_path(home, agent), ignore_errors=True)
    return changed


def _edited(setup: Setup, hooks: Callable[[str], str], other: Callable[[str, str], str]) -> Texts:
    with _editing(setup.hooks_file) as text:
        texts = {setup.hooks_file: hooks(text)}
    if setup.other_name:
        with _editing(setup.other_file) as text:
            texts[setup.other_file] = other(text, texts[setup.hooks_file])
    return texts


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
    mode = real.stat().st_mode & 0o7777 if real.exists() else 0o600
    replace(str(real), [text.encode()], Entry("file", mode))


def _delete(path: Path, top: Path) -> None:
    """With the folders that held nothing else."""
    path.resolve().unlink()
    with suppress(OSError):
        for folder in path.parents:
            if folder.is_relative_to(top):
                folder.rmdir()
