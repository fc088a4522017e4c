"""Codex's settings: which hooks it trusts, and whether its commands find the shims."""

import hashlib
import json
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

import tomlkit

from backout.agents.base import UNSEEN, Problem, Setup, lookup, read_text
from backout.agents.hook_settings import handlers, ours
from backout.local.agents import agent_named
from backout.local.hook_shell import prepare_shell, shell_script
from backout.local.hook_state import remove_state
from backout.local.shim_folder import shim_folder, without_shims
from backout.local.tools import all_tools
from backout.local.wire import new_id

_VARIABLES = ("shell_environment_policy", "set")
_TRUST = ("hooks", "state")
_SHELL_SECONDS = 20


class CodexSetup(Setup):
    folder_name, folder_variable = ".codex", "CODEX_HOME"
    hooks_name, other_name = "hooks.json", "config.toml"
    notes = (
        "Backout's own hooks are marked as trusted, since Codex would skip them.",
        "To undo inside Codex, type a space and then /rollback last.",
    )

    def add_to_other(self, text: str, hooks: str) -> str:
        """A BASH_ENV of the user's own stays."""
        text = _follow_hooks(text, str(self.hooks_file), read_text(self.hooks_file), hooks)
        script = shell_script(self.home)
        if script in text or not os.environ.get("BASH_ENV", self.home).startswith(self.home):
            return text
        document = tomlkit.parse(_remove_shims(text))
        if lookup(document.unwrap(), *_VARIABLES, "BASH_ENV") is None:
            _table(document, *_VARIABLES)["BASH_ENV"] = script
        return tomlkit.dumps(document)

    def remove_from_other(self, text: str, hooks: str) -> str:
        path = self.hooks_file
        return _remove_shims(_follow_hooks(text, str(path), read_text(path), hooks))

    def problems(self, workspace: str) -> Iterator[Problem]:
        path, home = self.other_file, self.home
        config = tomllib.loads(read_text(path))
        if False in (lookup(config, "features", name) for name in ("hooks", "codex_hooks")):
            yield "failed", f"Hooks are turned off under [features] in {path}. Remove that line."
        for key, wanted in _trust_entries(str(self.hooks_file), read_text(self.hooks_file)).items():
            known = lookup(config, *_TRUST, key)
            if lookup(known, "trusted_hash") != wanted or known.get("enabled") is False:
                why = "they are untrusted or disabled"
                yield "failed", f"Codex skips Backout's hooks: {why}. {self.mend}"
                break
        given = lookup(config, *_VARIABLES)
        variables = {k: str(v) for k, v in given.items()} if isinstance(given, dict) else {}
        yield from (("warning", each) for each in _shell_problems(home, workspace, variables))
        sandbox = lookup(config, "sandbox_workspace_write") or {}
        scratch = os.path.join(home, "store", "tmp")
        reaches = sandbox.get("network_access") and scratch in sandbox.get("writable_roots", ())
        if config.get("sandbox_mode") != "danger-full-access" and not reaches:
            yield (
                "warning",
                "Inside Codex's sandbox, infrastructure commands cannot reach Backout and refuse "
                f"to run; files are recorded. To allow them, set under [sandbox_workspace_write] "
                f'in {path}: network_access = true and writable_roots = ["{scratch}"]',
            )


SETUP = CodexSetup


def trust_entry(
    hooks_path: str, event: str, number: int, index: int, entry: dict[str, Any]
) -> tuple[str, str]:
    """The key and the hash that Codex keeps for a hook with no matcher, once it is reviewed."""
    identity = {"event_name": _label(event), "hooks": [{**entry, "async": False}]}
    raw = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    key = _key(hooks_path, event, number, index)
    return key, f"sha256:{hashlib.sha256(raw.encode()).hexdigest()}"


def _trust_entries(hooks_path: str, hooks: str) -> dict[str, str]:
    """Those of Backout's own hooks."""
    return dict(trust_entry(hooks_path, *found) for found in ours(hooks))


def _follow_hooks(config: str, hooks_path: str, old: str, new: str) -> str:
    """Trust exactly those of Backout's hooks that are in `new`, and no others.

    Codex knows a hook by its position, so the trust in the user's own hooks moves with them.
    """
    document = tomlkit.parse(config)
    wanted = _trust_entries(hooks_path, new)
    moves = dict(zip(_other_keys(hooks_path, old), _other_keys(hooks_path, new), strict=True))
    known = lookup(document.unwrap(), *_TRUST) or {}
    ours_before = _trust_entries(hooks_path, old)
    states = {moves.get(key, key): state for key, state in known.items() if key not in ours_before}
    states |= {key: {"trusted_hash": value} for key, value in wanted.items()}
    for key in known.keys() - states.keys():
        _remove(document, *_TRUST, key)
    for key, state in states.items():
        if known.get(key) != state:
            _table(document, *_TRUST)[key] = state
    return tomlkit.dumps(document)


def _remove_shims(config: str) -> str:
    document = tomlkit.parse(config)
    if str(lookup(document.unwrap(), *_VARIABLES, "BASH_ENV")).endswith("/agents/shell.sh"):
        _remove(document, *_VARIABLES, "BASH_ENV")
    return tomlkit.dumps(document)


def _other_keys(hooks_path: str, hooks: str) -> list[str]:
    own = ours(hooks)
    return [_key(hooks_path, *found[:3]) for found in handlers(hooks) if found not in own]


def _key(hooks_path: str, event: str, number: int, index: int) -> str:
    return f"{hooks_path}:{_label(event)}:{number}:{index}"


def _label(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()


def _table(document: Any, *path: str) -> Any:
    for name in path:
        document = document.setdefault(name, {})
        if not isinstance(document, dict):
            raise ValueError(f'"{name}" is not a table')
    return document


def _remove(document: Any, *path: str) -> None:
    """Also removes the tables that held nothing else."""
    del _table(document, *path[:-1])[path[-1]]
    if len(path) > 1 and not _table(document, *path[:-1]):
        _remove(document, *path[:-1])


def _shell_problems(home: str, workspace: str, given: Mapping[str, str]) -> Iterator[str]:
    """Runs the shell as Codex does, with the variables that its configuration gives to commands."""
    env, session = {**without_shims(os.environ), **given}, f"doctor-{new_id()}"
    for name in ("CODEX_SESSION_ID", "CODEX_THREAD_ID"):
        env.pop(name, None)
    # Once the home is deleted, an unguarded line would make every shell complain.
    line = f"[ ! -f {quote(shell_script(home))} ] || . {quote(shell_script(home))}"
    shims = shim_folder(home, without_shims(os.environ).get("PATH", os.defpath))
    prepare_shell(home, agent_named("codex"), "start", f"codex-{session}")
    try:
        for shell in _shells():
            for from_snapshot in (True, False):
                path = _path_in(shell, env, workspace, session, from_snapshot=from_snapshot)
                if path is None:
                    yield (
                        f'"{shell} -lc" does not run a command in {_SHELL_SECONDS} seconds, so '
                        "Codex's commands cannot be checked. Look at its start-up files."
                    )
                    break
                if not _leads(home, shims, path):
                    yield _advice(shell, env, line, home, from_snapshot=from_snapshot)
                    break
    finally:
        remove_state(home, "shells", f"codex-{session}")


def _shells() -> list[str]:
    """Codex takes the account's shell if it knows its kind. $SHELL may be newer than the login."""
    account = ""
    with suppress(KeyError):
        account = pwd.getpwuid(os.getuid()).pw_shell
    if os.path.basename(account) not in ("bash", "zsh", "sh"):
        account = "zsh" if sys.platform == "darwin" else "bash"
    named = {os.path.basename(each): each for each in (os.environ.get("SHELL", ""), account)}
    kinds = ("zsh", "bash", os.path.basename(account))
    return [
        found for kind, each in named.items() if kind in kinds and (found := shutil.which(each))
    ]


def _path_in(
    shell: str, env: Mapping[str, str], workspace: str, session: str, *, from_snapshot: bool
) -> str | None:
    """Codex reads the profile once, outside any conversation, and runs each command in a plain
    shell with the result. Until it has that snapshot, a command gets a login shell."""
    with tempfile.NamedTemporaryFile() as answer:
        command = f'printf %s "$PATH" >> {quote(answer.name)}'
        if from_snapshot:
            command = f"export CODEX_THREAD_ID={session}; exec {quote(shell)} -c {quote(command)}"
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [shell, "-lc", command],
                cwd=workspace,
                env=env if from_snapshot else {**env, "CODEX_THREAD_ID": session},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                timeout=_SHELL_SECONDS,
            )
        return os.fsdecode(answer.read()) or None


def _leads(home: str, shims: str, path: str) -> bool:
    shimmed = filter(None, (shutil.which(tool, path=shims) for tool in all_tools(home)))
    return shims in path.split(":") and all(
        shutil.which(os.path.basename(shim), path=path) == shim for shim in shimmed
    )


def _advice(
    shell: str, env: Mapping[str, str], line: str, home: str, *, from_snapshot: bool
) -> str:
    kind, own = os.path.basename(shell), env.get("BASH_ENV")
    if kind == "zsh":
        folder = Path(env.get("ZDOTDIR") or Path.home())
        if from_snapshot:
            return f"{UNSEEN}, since zsh finds no shims. End {folder / '.zshenv'} with: {line}"
        why = "in a login shell, since its profile puts other folders before the shims"
        return f"{UNSEEN} {why}. Also end {folder / '.zlogin'} with: {line}"
    if kind != "bash":
        return f'{UNSEEN}, since {shell} reads no start-up file. Choose bash or zsh with "chsh".'
    if not own:
        return f'{UNSEEN}. Run "backout install codex".'
    if own != shell_script(home):
        return f"{UNSEEN}, since BASH_ENV is yours. End {own} with: {line}"
    return (
        f'{UNSEEN}. Run "backout install codex", and if your profile sets BASH_ENV, end the file '
        f"that it names with: {line}"
    )
