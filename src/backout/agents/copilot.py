"""Backout's hooks file for GitHub Copilot CLI, and its /rollback skill."""

from collections.abc import Iterator
from pathlib import Path

from backout.agents import hook_settings
from backout.agents.base import UNSEEN, Problem, Setup, setting
from backout.local.hook_shell import how_to_start, reaches_shims

_EMPTY = '{\n  "version": 1\n}\n'


class CopilotSetup(Setup):
    folder_name, folder_variable = ".copilot", "COPILOT_HOME"
    hooks_name, other_name = "hooks/backout.json", "skills/rollback/SKILL.md"

    def add_hooks(self, text: str) -> str:
        entries = {event: self.handler(event) for event in self.agent.events}
        return hook_settings.add_hooks(text if text.strip() else _EMPTY, entries)

    def problems(self, workspace: str) -> Iterator[Problem]:
        user = [self.folder / "config.json", self.folder / "settings.json"]
        project = [Path(workspace, ".github/copilot", f"settings{x}.json") for x in ("", ".local")]
        for paths in ([self.hooks_file], [*user, *project]):
            disabled, path = setting(paths, "disableAllHooks")
            if disabled:
                yield "failed", f"disableAllHooks in {path} turns recording off. Remove it."
        if not (reaches_shims(self.home) and setting(user, "bashEnv")[0]):
            yield "warning", f"{UNSEEN}. {how_to_start(self.home, self.agent)}"


SETUP = CopilotSetup
