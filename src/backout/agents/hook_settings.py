"""Backout's entries in the `hooks` table, which has the same shape for every agent."""

from collections.abc import Iterator
from typing import Any

from backout.agents import documents
from backout.agents.launcher import TIMEOUT_SECONDS, hook_command, is_hook_command
from backout.local.hook_events import EVENTS


def handler(home: str, agent: str, event: str) -> dict[str, Any]:
    entry = {"type": "command", "command": hook_command(home, agent, event)}
    if agent == "gemini":
        return {"name": "backout", **entry, "timeout": TIMEOUT_SECONDS * 1000}
    if agent == "claude-code" and event == "PreToolUse":
        return {**entry, "timeout": TIMEOUT_SECONDS, "onFailure": "block"}
    # Claude Code would make its exit wait for as long as this hook may take.
    return {**entry, "timeout": 5 if event == "SessionEnd" else TIMEOUT_SECONDS}


def read_settings(text: str) -> dict[str, Any]:
    """Raises `ValueError` if they have no place for hooks."""
    settings = documents.parse(text) if text.strip() else {}
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    if not isinstance(settings.get("hooks", {}), dict):
        raise ValueError('"hooks" is not an object')
    return settings


def handlers(text: str) -> Iterator[tuple[str, int, int, dict[str, Any]]]:
    """Every hook, the user's too: its event, its group's position, its own, and the hook."""
    for event, groups in read_settings(text).get("hooks", {}).items():
        for number, group in enumerate(groups if isinstance(groups, list) else ()):
            listed = group.get("hooks") if isinstance(group, dict) else None
            for index, entry in enumerate(listed if isinstance(listed, list) else ()):
                if isinstance(entry, dict):
                    yield event, number, index, entry


def ours(text: str) -> list[tuple[str, int, int, dict[str, Any]]]:
    return [found for found in handlers(text) if is_hook_command(found[3].get("command"))]


def has_hooks(text: str, home: str, agent: str) -> bool:
    found = sorted(((event, entry) for event, _, _, entry in ours(text)), key=lambda e: e[0])
    return found == [(event, handler(home, agent, event)) for event in sorted(EVENTS[agent])]


def add_hooks(text: str, home: str, agent: str) -> str:
    if has_hooks(text, home, agent):
        return text
    text = remove_hooks(text) if text.strip() else "{}\n"
    if "hooks" not in read_settings(text):
        text = documents.add(text, [], "hooks", {})
    for event in EVENTS[agent]:
        group, present = {"hooks": [handler(home, agent, event)]}, read_settings(text)["hooks"]
        if event not in present:
            text = documents.add(text, ["hooks"], event, [group])
        elif isinstance(present[event], list):
            text = documents.add(text, ["hooks", event], None, group)
        else:
            raise ValueError(f'"hooks.{event}" is not a list')
    return text


def remove_hooks(text: str) -> str:
    """Also removes whatever held nothing else."""
    for event, number, index, _ in reversed(ours(text)):
        table = read_settings(text)["hooks"]
        path: list[documents.Key] = ["hooks", event, number, "hooks", index]
        if len(table[event][number]["hooks"]) == 1:
            path = path[: 3 if len(table[event]) > 1 else 2 if len(table) > 1 else 1]
        text = documents.remove(text, path)
    return text
