"""Gemini CLI's settings, and the .env through which its commands find the shims."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backout.agents.base import UNSEEN, Problem, Setup, read_text, setting
from backout.agents.launcher import TIMEOUT_SECONDS
from backout.local.hook_shell import how_to_start, shell_script

_BASH_ENV = re.compile(r"^[ \t]*(?:export\s+)?BASH_ENV\s*=.*", re.M)
_OUR_LINE = re.compile(r"^BASH_ENV=.*/agents/shell\.sh'\n?", re.M)


class GeminiSetup(Setup):
    other_name = ".env"

    @property
    def folder(self) -> Path:
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini").absolute()

    def handler(self, event: str) -> dict[str, Any]:
        return {"name": "backout", **super().handler(event), "timeout": TIMEOUT_SECONDS * 1000}

    def add_to_other(self, text: str, hooks: str) -> str:
        # A new .gemini/.env would hide the user's ~/.env from Gemini CLI.
        hides = not self.other_file.exists() and (self.folder.parent / ".env").exists()
        line, others = f"BASH_ENV='{shell_script(self.home)}'\n", _OUR_LINE.sub("", text)
        if hides or f"\n{line}" in f"\n{text}" or _BASH_ENV.search(others):
            return text
        return line + others

    def remove_from_other(self, text: str, hooks: str) -> str:
        return _OUR_LINE.sub("", text)

    def problems(self, workspace: str) -> Iterator[Problem]:
        paths = [self.hooks_file, Path(workspace, ".gemini/settings.json")]
        enabled, path = setting(paths, "hooksConfig", "enabled")
        if enabled is False:
            yield "failed", f"hooksConfig.enabled in {path} turns recording off. Remove it."
        disabled, path = setting(paths, "hooksConfig", "disabled")
        if isinstance(disabled, list) and "backout" in disabled:
            yield "failed", f'hooksConfig.disabled in {path} lists "backout". Remove it.'
        sandboxed, path = setting(paths, "tools", "sandbox")
        if sandboxed:
            why = "hooks cannot reach Backout's home"
            yield "failed", f"In the sandbox that {path} enables, {why}."
        assigned = _BASH_ENV.findall(read_text(self._env_file(workspace)))
        if shell_script(self.home) not in (os.environ.get("BASH_ENV") or "".join(assigned[-1:])):
            why = "since your own environment or .env comes first"
            yield "warning", f"{UNSEEN}, {why}. {how_to_start(self.home, self.agent)}"

    def _env_file(self, workspace: str) -> Path:
        """Gemini CLI reads only the first that it finds."""
        folders = [Path(workspace), *Path(workspace).parents, self.folder.parent]
        places = (folder / name for folder in folders for name in (".gemini/.env", ".env"))
        return next((path for path in places if path.is_file()), self.other_file)


SETUP = GeminiSetup
