"""Whether each agent's work is really being recorded."""

import os
import subprocess
import tomllib
from collections.abc import Iterator
from pathlib import Path
from shlex import quote
from typing import Literal

from backout.agents import codex
from backout.agents.codex_shell import shell_problems
from backout.agents.hook_settings import has_hooks, ours, read_settings
from backout.agents.install import GEMINI_BASH_ENV, ROLLBACK_COMMAND
from backout.agents.launcher import launcher_path
from backout.agents.places import gemini_env_file, hooks_file, read_text, user_folder
from backout.local import hook_state as state
from backout.local.hook import PROBE
from backout.local.hook_shell import shell_script
from backout.model.health import Check

Problem = tuple[Literal["warning", "failed"], str]


def checks(home: Path) -> list[Check]:
    """It starts no worker and changes nothing."""
    found = [check for agent in state.AGENTS for check in agent_checks(str(home), agent)]
    if not found:
        advice = f'None is set up. Run "backout install {"|".join(state.AGENTS)}" in a project.'
        return [Check(name="agents", result="ok", detail=advice)]
    if state.is_paused(str(home)):
        paused = 'Paused: nothing that an agent does is recorded. Run "backout resume".'
        found.append(Check(name="agents", result="warning", detail=paused))
    return found


def agent_checks(home: str, agent: str, folder: str = ".") -> list[Check]:
    """None for an agent that was never set up."""
    enabled, problems = state.enabled_workspaces(home, agent), list[Problem]()
    workspace = state.workspace_holding(enabled, folder)
    try:
        hooks = read_text(hooks_file(agent))
        if not (enabled or ours(hooks)):
            return []
        problems += _problems(home, agent, hooks, workspace or os.path.realpath(folder))
    except (OSError, ValueError, RecursionError) as error:
        if not enabled:
            return []
        problems.append(("failed", f"Its settings cannot be read: {error}. Correct them."))
    if workspace is None:
        here = f'This folder is not recorded. To record it, run "backout install {agent}" here.'
        problems.append(("warning", here))
    return [Check(name=agent, result=result, detail=detail) for result, detail in problems] or [
        Check(name=agent, result="ok", detail=f"Its hooks run, and record {workspace}.")
    ]


def _problems(home: str, agent: str, hooks: str, workspace: str) -> Iterator[Problem]:
    mend = f'Run "backout install {agent}".'
    if not has_hooks(hooks, home, agent):
        yield "failed", f"{hooks_file(agent)} lacks this home's hooks, or they were edited. {mend}"
    elif not _launcher_runs(home, agent):
        yield "failed", f"{launcher_path(home)} does not run; Backout may have moved. {mend}"
    elif agent == "claude-code":
        yield from _claude_code(workspace)
    elif agent == "codex":
        yield from _codex(home, hooks, workspace, mend)
    else:
        yield from _gemini(home, workspace)


def _launcher_runs(home: str, agent: str) -> bool:
    command = [launcher_path(home), agent, PROBE]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.stdout.strip() == PROBE.encode()


def _setting(paths: list[Path], *name: str) -> tuple[object, Path]:
    """The value that wins, where a later file overrides an earlier one, and its file."""
    values = [(codex.lookup(read_settings(read_text(path)), *name), path) for path in paths]
    return next((each for each in reversed(values) if each[0] is not None), values[0])


def _claude_code(workspace: str) -> Iterator[Problem]:
    project = Path(workspace, ".claude")
    paths = [hooks_file("claude-code"), project / "settings.json", project / "settings.local.json"]
    disabled, path = _setting(paths, "disableAllHooks")
    if disabled:
        yield "failed", f"disableAllHooks in {path} turns recording off. Remove it."
    sandboxed, path = _setting(paths, "sandbox", "enabled")
    if sandboxed and not _setting(paths, "sandbox", "network", "allowAllUnixSockets")[0]:
        yield (
            "warning",
            f"The sandbox that {path} enables may keep infrastructure commands from Backout's "
            "socket, and they then refuse to run. Allow the socket, or run them outside it.",
        )
    command = user_folder("claude-code") / "commands/rollback.md"
    if read_text(command) not in ("", ROLLBACK_COMMAND):
        yield "warning", f"Backout answers /rollback in place of your own {command}. Rename yours."


def _codex(home: str, hooks: str, workspace: str, mend: str) -> Iterator[Problem]:
    path = user_folder("codex") / "config.toml"
    config = tomllib.loads(read_text(path))
    if False in (codex.lookup(config, "features", name) for name in ("hooks", "codex_hooks")):
        yield "failed", f"Hooks are turned off under [features] in {path}. Remove that line."
    for key, wanted in codex.trust_entries(str(hooks_file("codex")), hooks).items():
        known = codex.lookup(config, "hooks", "state", key)
        if codex.lookup(known, "trusted_hash") != wanted or known.get("enabled") is False:
            yield "failed", f"Codex skips Backout's hooks: they are untrusted or disabled. {mend}"
            break
    given = codex.lookup(config, "shell_environment_policy", "set")
    variables = {k: str(v) for k, v in given.items()} if isinstance(given, dict) else {}
    yield from (("warning", each) for each in shell_problems(home, workspace, variables))
    sandbox = codex.lookup(config, "sandbox_workspace_write") or {}
    scratch = os.path.join(home, "store", "tmp")
    reaches = sandbox.get("network_access") and scratch in sandbox.get("writable_roots", ())
    if config.get("sandbox_mode") != "danger-full-access" and not reaches:
        yield (
            "warning",
            "Inside Codex's sandbox, infrastructure commands cannot reach Backout and refuse to "
            f"run; files are recorded. To allow them, set under [sandbox_workspace_write] in "
            f'{path}: network_access = true and writable_roots = ["{scratch}"]',
        )


def _gemini(home: str, workspace: str) -> Iterator[Problem]:
    paths = [hooks_file("gemini"), Path(workspace, ".gemini/settings.json")]
    enabled, path = _setting(paths, "hooksConfig", "enabled")
    if enabled is False:
        yield "failed", f"hooksConfig.enabled in {path} turns recording off. Remove it."
    disabled, path = _setting(paths, "hooksConfig", "disabled")
    if isinstance(disabled, list) and "backout" in disabled:
        yield "failed", f'hooksConfig.disabled in {path} lists "backout". Remove it.'
    sandboxed, path = _setting(paths, "tools", "sandbox")
    if sandboxed:
        yield "failed", f"In the sandbox that {path} enables, hooks cannot reach Backout's home."
    script, env_file = shell_script(home), gemini_env_file(workspace)
    assigned = GEMINI_BASH_ENV.findall(read_text(env_file))
    if script not in (os.environ.get("BASH_ENV") or "".join(assigned[-1:])):
        yield (
            "warning",
            "Files are recorded, but infrastructure commands are not, since your own environment "
            f"or .env comes first. Start Gemini CLI as: BASH_ENV={quote(script)} gemini",
        )
