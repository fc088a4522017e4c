"""Codex's config.toml: which hooks it trusts, and how its commands find the shims."""

import hashlib
import json
import re
from typing import Any

import tomlkit

from backout.agents.hook_settings import handlers, ours

_VARIABLES = ("shell_environment_policy", "set")
_TRUST = ("hooks", "state")


def trust_entry(
    hooks_path: str, event: str, number: int, index: int, entry: dict[str, Any]
) -> tuple[str, str]:
    """The key and the hash that Codex keeps for a hook with no matcher, once it is reviewed."""
    identity = {"event_name": _label(event), "hooks": [{**entry, "async": False}]}
    raw = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    key = _key(hooks_path, event, number, index)
    return key, f"sha256:{hashlib.sha256(raw.encode()).hexdigest()}"


def trust_entries(hooks_path: str, hooks: str) -> dict[str, str]:
    """Those of Backout's own hooks."""
    return dict(trust_entry(hooks_path, *found) for found in ours(hooks))


def lookup(config: Any, *path: str) -> Any:
    for name in path:
        config = config.get(name) if isinstance(config, dict) else None
    return config


def follow_hooks(config: str, hooks_path: str, old: str, new: str) -> str:
    """Trust exactly those of Backout's hooks that are in `new`, and no others.

    Codex knows a hook by its position, so the trust in the user's own hooks moves with them.
    """
    document = tomlkit.parse(config)
    wanted = trust_entries(hooks_path, new)
    moves = dict(zip(_other_keys(hooks_path, old), _other_keys(hooks_path, new), strict=True))
    known = lookup(document.unwrap(), *_TRUST) or {}
    ours_before = trust_entries(hooks_path, old)
    states = {moves.get(key, key): state for key, state in known.items() if key not in ours_before}
    states |= {key: {"trusted_hash": value} for key, value in wanted.items()}
    for key in known.keys() - states.keys():
        _remove(document, *_TRUST, key)
    for key, state in states.items():
        if known.get(key) != state:
            _table(document, *_TRUST)[key] = state
    return tomlkit.dumps(document)


def add_shims(config: str, script: str) -> str:
    """A BASH_ENV of the user's own stays."""
    document = tomlkit.parse(config)
    if lookup(document.unwrap(), *_VARIABLES, "BASH_ENV") is None:
        _table(document, *_VARIABLES)["BASH_ENV"] = script
    return tomlkit.dumps(document)


def remove_shims(config: str) -> str:
    document = tomlkit.parse(config)
    if str(lookup(document.unwrap(), *_VARIABLES, "BASH_ENV")).endswith("/agents/shell.sh"):
        _remove(document, *_VARIABLES, "BASH_ENV")
    return tomlkit.dumps(document)


def _other_keys(hooks_path: str, hooks: str) -> list[str]:
    own = ours(hooks)
    return [_key(hooks_path, *found[:3]) for found in handlers(hooks) if found not in own]


def _key(hooks_path: str, event: str, number: int, index: int) -> str:
    return f"{hooks_path}:{_label(event)}:{number}:{index}"


def _label(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()


def _table(document: Any, *path: str) -> Any:
    for name in path:
        document = document.setdefault(name, {})
        if not isinstance(document, dict):
            raise ValueError(f'"{name}" is not a table')
    return document


def _remove(document: Any, *path: str) -> None:
    """Also removes the tables that held nothing else."""
    del _table(document, *path[:-1])[path[-1]]
    if len(path) > 1 and not _table(document, *path[:-1]):
        _remove(document, *path[:-1])
