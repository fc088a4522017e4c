"""Where each agent keeps its user-level settings."""

import os
from pathlib import Path


def user_folder(agent: str) -> Path:
    if agent == "gemini":
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini").absolute()
    variable, name = (
        ("CODEX_HOME", ".codex") if agent == "codex" else ("CLAUDE_CONFIG_DIR", ".claude")
    )
    # Codex resolves the links in CODEX_HOME, and names hooks by the result.
    return Path(given).resolve() if (given := os.environ.get(variable)) else Path.home() / name


def hooks_file(agent: str) -> Path:
    return user_folder(agent) / ("hooks.json" if agent == "codex" else "settings.json")


def read_text(path: Path) -> str:
    """Empty if it is missing. Line ends stay as they are."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""


def gemini_env_file(workspace: str) -> Path:
    """Gemini CLI reads only the first that it finds."""
    folders = [Path(workspace), *Path(workspace).parents, user_folder("gemini").parent]
    places = (folder / name for folder in folders for name in (".gemini/.env", ".env"))
    return next((path for path in places if path.is_file()), user_folder("gemini") / ".env")
