"""Whether each agent's work is really being recorded."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from backout.agents.base import Problem, Setup, read_text, setup_of
from backout.agents.launcher import launcher_path
from backout.local import hook_state as state
from backout.local.agents import AGENTS
from backout.local.hook import PROBE
from backout.model.health import Check


def checks(home: Path) -> list[Check]:
    """It starts no worker and changes nothing."""
    found = [check for agent in AGENTS for check in agent_checks(str(home), agent)]
    if not found:
        advice = f'None is set up. Run "backout install {"|".join(AGENTS)}" in a project.'
        return [Check(name="agents", result="ok", detail=advice)]
    if state.is_paused(str(home)):
        paused = 'Paused: nothing that an agent does is recorded. Run "backout resume".'
        found.append(Check(name="agents", result="warning", detail=paused))
    return found


def agent_checks(home: str, agent: str, folder: str = ".") -> list[Check]:
    """None for an agent that was never set up."""
    enabled, problems = state.enabled_workspaces(home, agent), list[Problem]()
    workspace, setup = state.workspace_holding(enabled, folder), setup_of(agent, home)
    try:
        hooks = read_text(setup.hooks_file)
        if not enabled and setup.remove_hooks(hooks) == hooks:
            return []
        problems += _problems(setup, hooks, workspace or os.path.realpath(folder))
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


def _problems(setup: Setup, hooks: str, workspace: str) -> Iterator[Problem]:
    launcher, mend = launcher_path(setup.home), setup.mend
    if not setup.has_hooks(hooks):
        yield "failed", f"{setup.hooks_file} lacks this home's hooks, or they were edited. {mend}"
    elif not _answers_probe([launcher, setup.agent.name, PROBE]):
        yield "failed", f"{launcher} does not run; Backout may have moved. {mend}"
    else:
        yield from setup.problems(workspace)


def _answers_probe(command: list[str]) -> bool:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.stdout.strip() == PROBE.encode()
