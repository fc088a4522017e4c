"""Claude Code's settings, and its /rollback command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backout.agents.base import Problem, Setup, read_text, setting


class ClaudeCodeSetup(Setup):
    folder_name, folder_variable = ".claude", "CLAUDE_CONFIG_DIR"
    other_name = "commands/rollback.md"

    def handler(self, event: str) -> dict[str, Any]:
        # Claude Code would make its exit wait for as long as that hook may take.
        entry = super().handler(event) | ({"timeout": 5} if event == "SessionEnd" else {})
        return entry | ({"onFailure": "block"} if event == "PreToolUse" else {})

    def problems(self, workspace: str) -> Iterator[Problem]:
        project = Path(workspace, ".claude")
        paths = [self.hooks_file, project / "settings.json", project / "settings.local.json"]
        disabled, path = setting(paths, "disableAllHooks")
        if disabled:
            yield "failed", f"disableAllHooks in {path} turns recording off. Remove it."
        sandboxed, path = setting(paths, "sandbox", "enabled")
        if sandboxed and not setting(paths, "sandbox", "network", "allowAllUnixSockets")[0]:
            yield (
                "warning",
                f"The sandbox that {path} enables may keep infrastructure commands from Backout's "
                "socket, and they then refuse to run. Allow the socket, or run them outside it.",
            )
        if self.remove_from_other(read_text(own := self.other_file), ""):
            yield "warning", f"Backout answers /rollback in place of your own {own}. Rename yours."


SETUP = ClaudeCodeSetup
