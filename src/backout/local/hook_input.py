"""Takes fields out of a hook's input, which may be anything."""

import os

from backout.local.wire import loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Fields = dict[str, "Any"]
MAX_BYTES = 8 << 20
MAX_DEPTH = 64


class Malformed(Exception):
    """The input is not what the agent's hook contract promises."""


def load(raw: bytes) -> Fields:
    if len(raw) > MAX_BYTES:
        raise Malformed(f"it is over {MAX_BYTES >> 20} MiB")
    too_deep = Malformed(f"it is nested more than {MAX_DEPTH} deep")
    try:
        payload = loads(raw.decode(errors="surrogateescape"))
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise Malformed("it is not JSON") from None
    if not isinstance(payload, dict):
        raise Malformed("it is not a JSON object")
    level: list[Any] = [payload.get("tool_input")]
    for _ in range(MAX_DEPTH):
        holders = (each for each in level if isinstance(each, dict | list))
        groups = (each.values() if isinstance(each, dict) else each for each in holders)
        if not (level := [member for group in groups for member in group]):
            return payload
    raise too_deep


def optional(fields: Fields, name: str) -> str:
    return value if isinstance(value := fields.get(name), str) else ""


def required(fields: Fields, name: str) -> str:
    if value := optional(fields, name):
        return value
    raise Malformed(f"it has no {name}")


def identifier(fields: Fields, name: str) -> str:
    """Fit to be part of a task id and of a file name."""
    own = required(fields, name)
    if len(own) > 100 or not (own.isascii() and own.replace("-", "").replace("_", "").isalnum()):
        raise Malformed(f"its {name} is not an id")
    return own


def table(fields: Fields, name: str) -> Fields:
    return value if isinstance(value := fields.get(name), dict) else {}


def exit_code(lines: list[str], label: str) -> int | None:
    """From the first line that is the label and a number."""
    codes = (line.removeprefix(label) for line in lines if line.startswith(label))
    return next((int(c) for c in codes if c.isascii() and c.isdigit() and len(c) < 4), None)


def full_path(path: str, cwd: str) -> str:
    try:
        if b"\0" not in os.fsencode(path) and len(path) < 4096:
            return os.path.join(cwd, os.path.expanduser(path)).removesuffix("/.") or "/"
    except ValueError:
        pass
    raise Malformed("it has a path that cannot name a file")
