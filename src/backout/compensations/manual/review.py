"""What a command's text says about effects that no capture sees."""

from collections.abc import Collection

from backout.model.change import Finding


def gate_for(command: str) -> str | None:
    """Why a person must approve the command before it runs, if they must."""
    return None


def review(command: str, cwd: str, seen: Collection[str]) -> list[Finding]:
    """The manual items for a command that ran. `seen` names the tools whose calls a shim saw."""
    return []
