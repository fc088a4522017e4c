"""Edits JSON settings as text, so that the user's layout and comments stay as they are."""

import json
import re
from dataclasses import dataclass
from typing import Any

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|//[^\n]*|/\*.*?\*/', re.S)
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()

Key = str | int


@dataclass(frozen=True)
class _Member:
    key: Key
    start: int
    value: int
    end: int


def parse(text: str) -> Any:
    """Raises `ValueError`."""
    return json.loads(_blank(text))


def add(text: str, path: list[Key], key: str | None, value: Any) -> str:
    """Put a last member into the object or array at the path."""
    plain = _blank(text)
    start = _locate(plain, path)
    members = _members(plain, start)
    indent = found[1] if (found := re.search(r"\n([ \t]+)\S", text)) else "  "
    line_end = "\r\n" if "\r\n" in text else "\n"
    outer = line_end + indent * len(path)
    body = json.dumps(value, indent=indent, ensure_ascii=False)
    body = f"\n{f'{json.dumps(key)}: ' if key else ''}{body}".replace("\n", outer + indent)
    at = members[-1].end if members else start + 1
    return text[:at] + (f",{body}" if members else body + outer) + text[at:]


def remove(text: str, path: list[Key]) -> str:
    plain = _blank(text)
    members = _members(plain, _locate(plain, path[:-1]))
    index = _index(members, path[-1])
    start, end = members[index].start, members[index].end
    if index:
        comma = plain.index(",", members[index - 1].end)
        comments = text[comma + 1 : start]
        return text[:comma] + (comments if comments.strip() else "") + text[end:]
    if len(members) > 1:
        comma = plain.index(",", end)
        return text[:start] + text[end:comma] + text[comma + 1 :].lstrip()
    before, after = text[:start], text[end:]
    bare = before.rstrip()[-1] in "[{" and after.lstrip()[0] in "]}"
    return before.rstrip() + after.lstrip() if bare else before + after


def _blank(text: str) -> str:
    """The same length, with spaces for comments and for a byte order mark."""
    plain = _STRING_OR_COMMENT.sub(
        lambda match: match[0] if match[0][0] == '"' else re.sub(r"[^\n]", " ", match[0]), text
    )
    return re.sub("^\ufeff", " ", plain)


def _locate(plain: str, path: list[Key]) -> int:
    at = _skip(plain, 0)
    for key in path:
        members = _members(plain, at)
        at = members[_index(members, key)].value
    return at


def _index(members: list[_Member], key: Key) -> int:
    """Of two equal keys, parsers keep the last."""
    return max(index for index, member in enumerate(members) if member.key == key)


def _members(plain: str, start: int) -> list[_Member]:
    members: list[_Member] = []
    at = _skip(plain, start + 1)
    while plain[at] not in "]}":
        key, value = len(members), at
        if plain[start] == "{":
            key, after = _DECODER.raw_decode(plain, at)
            value = _skip(plain, after)
        members.append(_Member(key, at, value, _DECODER.raw_decode(plain, value)[1]))
        at = _skip(plain, members[-1].end)
    return members


def _skip(plain: str, at: int) -> int:
    between = _BETWEEN.match(plain, at)
    return between.end() if between else at
