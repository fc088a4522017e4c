"""Backout's entries in the `hooks` table, which has the same shape for most agents."""

from collections.abc import Iterator
from typing import Any

from backout.agents import documents
from backout.agents.launcher import is_hook_command


def read_settings(text: str) -> dict[str, Any]:
    """Raises `ValueError` if they have no place for hooks."""
    settings = documents.parse(text) if text.strip() else {}
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    if not isinstance(settings.get("hooks", {}), dict):
        raise ValueError('"hooks" is not an object')
    return settings


def handlers(text: str) -> Iterator[tuple[str, int, int, dict[str, Any]]]:
    """Every hook, the user's too: its event, its group's position, its own, and the hook.

    A hook that stands in no group counts as a group of one.
    """
    for event, groups in read_settings(text).get("hooks", {}).items():
        for number, group in enumerate(groups if isinstance(groups, list) else ()):
            listed = group.get("hooks", [group]) if isinstance(group, dict) else None
            for index, entry in enumerate(listed if isinstance(listed, list) else ()):
                if isinstance(entry, dict):
                    yield event, number, index, entry


def ours(text: str) -> list[tuple[str, int, int, dict[str, Any]]]:
    return [found for found in handlers(text) if is_hook_command(found[3].get("command"))]


def add_hooks(text: str, groups: dict[str, Any]) -> str:
    """`groups` has one for each event. Those of another home go."""
    text = remove_hooks(text) if text.strip() else "{}\n"
    if "hooks" not in read_settings(text):
        text = documents.add(text, [], "hooks", {})
    for event, group in groups.items():
        present = read_settings(text)["hooks"]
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
        if len(table[event][number].get("hooks", ())) <= 1:
            path = path[: 3 if len(table[event]) > 1 else 2 if len(table) > 1 else 1]
        text = documents.remove(text, path)
    return text
