"""Reads YAML or JSON that a person wrote, and says where any mistake is."""

import codecs
import json
import os
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from backout.model.errors import BadInput
from backout.model.spec import MAX_FILE_BYTES, TaskSpec, problems
from backout.model.text import one_line

_Model = TypeVar("_Model", bound=BaseModel)
MAX_DEPTH = 60
MAX_NODES = 500_000


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Dates stay text, as a policy's `Version: 2012-10-17` must."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_TAG_MISUSE = (KeyError, IndexError, TypeError, AttributeError)
"""What PyYAML raises for a value that does not fit its tag, such as `!!bool maybe`."""


def read_task_file(path: str | os.PathLike[str]) -> TaskSpec:
    """Its workspace comes back absolute."""
    spec = read_document(path, TaskSpec)
    workspace = Path(path).absolute().parent / os.path.expanduser(spec.workspace)
    return spec.model_copy(update={"workspace": os.path.realpath(workspace)})


def read_document(path: str | os.PathLike[str], model: type[_Model]) -> _Model:
    name = one_line(os.fspath(path))
    text = read_text(Path(path), name)
    try:
        root, value = _parse(text)
        return model.model_validate({} if value is None else value)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{name}:{mark.line + 1}:{mark.column + 1}" if mark else name
        problem = one_line(str(error.problem))
        hint = ", such as a tab; indent with spaces" if "cannot start any token" in problem else ""
        raise BadInput(f"{place}: {problem}{hint}. Nothing was run.") from None
    except ValidationError as error:
        lines = [f"{name}:{_line(root, where)}: {what}" for where, what in problems(error)]
        raise BadInput("\n".join([*lines, "Correct the file. Nothing was run."])) from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(
            f"{name}: {one_line(str(error).splitlines()[0])}. Nothing was run."
        ) from None


def read_text(path: Path, name: str) -> str:
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise BadInput(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}:{line}: this is not UTF-8. Save the file as UTF-8.") from None


def _parse(text: str) -> tuple[yaml.Node | None, Any]:
    """The nodes know their lines. JSON is nearly YAML, but for tabs and surrogate pairs."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        root = _compose(text)
        try:
            return root, root and _Loader("").construct_document(root)
        except _TAG_MISUSE:
            raise ValueError("a value does not fit its !!tag") from None
    escaped = text.replace("\t", " ").replace("\\ud", "\\u0").replace("\\uD", "\\u0")
    try:
        return _compose(escaped), value
    except (yaml.scanner.ScannerError, yaml.reader.ReaderError):
        return None, value


def _compose(text: str) -> yaml.Node | None:
    # The composer recurses in C, so the depth is measured on the events first.
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _at(event, f"nested deeper than the limit of {MAX_DEPTH}")
    root: yaml.Node | None = yaml.compose(text, _Loader)
    pending, nodes, size = [(root, 0)] if root else [], 0, 0
    while pending:
        node, depth = pending.pop()
        nodes += 1
        size += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if nodes > MAX_NODES or depth > MAX_DEPTH or size > MAX_FILE_BYTES:
            raise _at(node, "too large once its aliases are filled in")
        pending += ((child, depth + 1) for child in _children(node))
    return root


def _children(node: yaml.Node) -> list[yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return node.value if isinstance(node, yaml.SequenceNode) else []
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _at(key, "a key must be plain text")
        if key.value in seen:
            raise _at(key, f"the key {key.value[:60]} appears twice")
        seen.add(key.value)
    return [value for _, value in node.value]


def _at(where: yaml.Node | yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    mark: Any = where.start_mark
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _line(node: yaml.Node | None, where: tuple[Any, ...]) -> int:
    line = node.start_mark.line if node else 0
    for part in where:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line if node else line
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == str(part):
                    node, line = value, key.start_mark.line
    return line + 1
