"""Whether Codex's commands find the shims, learnt by running the shell as Codex does."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from shlex import quote

from backout.local import hook_state as state
from backout.local.hook_shell import prepare_shell, shell_script
from backout.local.tools import READS, shim_folder, without_shims
from backout.local.wire import new_id

_SHELL_SECONDS = 20
_UNSEEN = "Files are recorded, but infrastructure commands are not"


def shell_problems(home: str, workspace: str, settings: Mapping[str, str]) -> Iterator[str]:
    """`settings` are the variables that Codex's configuration gives to commands."""
    env, session = {**without_shims(os.environ), **settings}, f"doctor-{new_id()}"
    for name in ("CODEX_SESSION_ID", "CODEX_THREAD_ID"):
        env.pop(name, None)
    # Once the home is deleted, an unguarded line would make every shell complain.
    line = f"[ ! -f {quote(shell_script(home))} ] || . {quote(shell_script(home))}"
    shims = shim_folder(home, without_shims(os.environ).get("PATH", os.defpath))
    prepare_shell(home, "codex", "start", f"codex-{session}")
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
                if not _leads(shims, path):
                    yield _advice(shell, env, line, home, from_snapshot=from_snapshot)
                    break
    finally:
        state.remove_state(home, "shells", f"codex-{session}")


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


def _leads(shims: str, path: str) -> bool:
    shimmed = filter(None, (shutil.which(tool, path=shims) for tool in READS))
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
            return f"{_UNSEEN}, since zsh finds no shims. End {folder / '.zshenv'} with: {line}"
        why = "in a login shell, since its profile puts other folders before the shims"
        return f"{_UNSEEN} {why}. Also end {folder / '.zlogin'} with: {line}"
    if kind != "bash":
        return f'{_UNSEEN}, since {shell} reads no start-up file. Choose bash or zsh with "chsh".'
    if not own:
        return f'{_UNSEEN}. Run "backout install codex".'
    if own != shell_script(home):
        return f"{_UNSEEN}, since BASH_ENV is yours. End {own} with: {line}"
    return (
        f'{_UNSEEN}. Run "backout install codex", and if your profile sets BASH_ENV, end the file '
        f"that it names with: {line}"
    )
