"""The top-level blocks of a module's files, read only as far as their names and a few settings."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from backout.compensations.terraform.state import parts_of

Files = Callable[[str], Mapping[str, bytes]]
"""Given a module's folder, the contents of its files by name."""

_LABELS = {"resource": 2, "module": 1, "provider": 1}
_TOKEN = re.compile(
    r'(?P<comment>(?:#|//)[^\n]*|/\*.*?\*/)|"(?:[^"\\\n]|\\.)*"'
    r"|<<-?(?P<end>[\w-]+)\r?\n.*?^\s*(?P=end)\s*?$|[\w-]+|\S|\n",
    re.S | re.M,
)
_SHAPE = ("count", "for_each", "source", "version")


def blocks(files: Mapping[str, bytes]) -> Iterator[tuple[tuple[str, ...], dict[str, str]]]:
    """Each block's type and labels, and the text of each of its settings."""
    for name, content in sorted(files.items()):
        text = content.decode(errors="replace")
        if name.endswith((".tf", ".tofu")):
            yield from _of_hcl(text)
        elif name.endswith((".tf.json", ".tofu.json")):
            with suppress(ValueError, AttributeError):
                for kind, inner in json.loads(text).items():
                    yield from _of_json((kind,), inner) if kind in _LABELS else ()


def declaration(address: str, folder: str, files: Files) -> list[dict[str, str]] | None:
    """What shapes the blocks that lead to an address. None if they cannot give that address.

    It stops at a module that is not local, and does not know which keys an expression gives.
    """
    found = []
    for block, key in parts_of(address):
        settings = next((each for name, each in blocks(files(folder)) if name == block), None)
        keyed = None if key is None else "count" if isinstance(key, int) else "for_each"
        if settings is None or keyed != next((n for n in _SHAPE[:2] if n in settings), None):
            return None
        shape = _SHAPE if block[0] == "module" else _SHAPE[:2]
        found.append({name: settings[name] for name in shape if name in settings})
        source = found[-1].get("source", "").strip('"')
        if not source.startswith(("./", "../")):
            break
        folder = os.path.normpath(os.path.join(folder, source))
    return found


def dangling(address: str, folder: str, files: Files) -> list[str]:
    """The files that refer to an address which their module cannot give."""
    for block, key in parts_of(address):
        own = files(folder)
        settings = next((each for name, each in blocks(own) if name == block), None)
        if settings is None:
            return referring(block, own)
        if (key is None) != settings.keys().isdisjoint(_SHAPE[:2]):
            return referring(block, own, r"\.\w" if key is None else r"\[(?!\*)")
        source = settings.get("source", "").strip('"')
        if block[0] != "module" or not source.startswith(("./", "../")):
            break
        folder = os.path.normpath(os.path.join(folder, source))
    return []


def referring(
    block: tuple[str, ...], files: Mapping[str, bytes], then: str = r"(?![\w-])"
) -> list[str]:
    """The files that name a block, other than in a comment or as what was moved or removed."""
    reference = re.compile(rf"(?<![\w.-]){re.escape('.'.join(block[-2:]))}{then}")

    def code(content: bytes) -> str:
        text = _TOKEN.sub(lambda t: "" if t["comment"] else t[0], content.decode(errors="replace"))
        return re.sub(r'\bfrom"?\s*[=:]\s*\S+', "", text)

    return [
        name
        for name, content in sorted(files.items())
        if ".tfvars" not in os.path.basename(name) and reference.search(code(content))
    ]


def _of_hcl(text: str) -> Iterator[tuple[tuple[str, ...], dict[str, str]]]:
    header: list[str] = []
    lines: list[list[str]] = [[]]
    depth = 0
    for token in (each[0] for each in _TOKEN.finditer(text) if not each["comment"]):
        was, depth = depth, depth + (token in "{[(") - (token in "}])")
        if was and not depth:
            settings: dict[str, str] = {}
            for name, *rest in filter(None, lines):
                settings[name] = settings.get(name, "") + " ".join(rest).removeprefix("= ")
            yield tuple(header), settings
            header, lines = [], [[]]
        elif token == "\n":
            lines += [[]] * (depth == 1)
        elif was:
            lines[-1].append(token)
        elif not depth:
            header.append(token.strip('"'))


def _of_json(
    header: tuple[str, ...], inner: object
) -> Iterator[tuple[tuple[str, ...], dict[str, str]]]:
    for each in inner if isinstance(inner, list) else [inner]:
        if isinstance(each, dict) and len(header) > _LABELS[header[0]]:
            yield header, {name: json.dumps(value) for name, value in each.items()}
        elif isinstance(each, dict):
            for label, value in each.items():
                yield from _of_json((*header, label), value)
