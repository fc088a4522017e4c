"""What the arguments of an MCP tool, or of any tool that Backout does not know, would run.

Only a field's name says whether its text is run, or is prose such as an issue's body.
"""

import re
from collections.abc import Iterator

from backout.local.hook_input import Fields
from backout.local.http_text import is_deleting_mutation, is_loopback
from backout.local.sql_text import SqlReader

DISCARDS_DATA = "it discards data in a database"
_CODE_FIELD = re.compile(
    r"(?:\w+_)?(?:sqls?|statements?|stmt|ddl|cql|graphql|mutation)(?:_(?:query|text|string))?"
)
_QUERY_FIELD = re.compile(r"(?:\w+_)?quer(?:y|ies)(?:_(?:text|string))?|q|commands?|script")
_COMMAND_FIELD = re.compile(r"(?:shell_)?commands?|cmd|script")
_DATABASE_FIELD = re.compile(
    r"(?:db|database|sqlite)(?:_(?:path|file|name))?|(?:\w+_)?(?:url|uri|dsn|host|project(?:_id)?)"
    r"|connection(?:_\w+)?"
)
_ADDRESS_FIELD = re.compile(r"(?:\w+_)?(?:url|uri|endpoint|host)")
_NEVER_RUNS = re.compile(r"explain|validate|lint|format|translate|save|memory|comment|issues?")
_LOOKS_UP = re.compile(r"search|find|grep|docs?|documentation|ask|logs?|resolve")
_STARTS_AS_SQL = re.compile(
    r"(?:[\s;(]|--[^\n]*|/\*.*?\*/)*+(?:drop|truncate|delete|alter|create|insert|update|select|with"
    r"|begin|start|set|use|do|if|exec|execute|declare|pragma|lock)\b",
    re.I | re.S,
)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[:200]).lower())


def loss(tool: str, given: Fields) -> str | None:
    """What the call would destroy, in words that quote none of it."""
    name, fields = _words(tool.rpartition("__")[2]), list(_fields(given))
    if any(map(_NEVER_RUNS.fullmatch, name)) or given.get("dry_run") is True:
        return None
    code = _code(given, looks_up=any(map(_LOOKS_UP.fullmatch, name)))
    # Nothing says which database it is, so either way of reading a backslash may be right.
    for reader in (SqlReader(), SqlReader(backslashes=True)):
        if any(reader.destroys(text) for text in code if _STARTS_AS_SQL.match(text)):
            return DISCARDS_DATA
    addresses = [text for key, text in fields if _ADDRESS_FIELD.fullmatch(key)]
    if addresses and all(map(is_loopback, addresses)):
        return None
    methods = {text.lower() for key, text in fields if key in ("method", "http_method", "verb")}
    is_request = addresses or any(key == "path" and text[:1] == "/" for key, text in fields)
    is_http = {"http", "request", "api", "fetch", "curl", "rest"}.intersection(name)
    if ("delete" in methods and (is_request or is_http)) or (
        "delete" in name and is_http and addresses
    ):
        return "it sends an HTTP DELETE"
    bodies = [text for key, text in fields if addresses and is_http and key in ("body", "data")]
    return "it deletes through GraphQL" if any(map(is_deleting_mutation, code + bodies)) else None


def commands(given: Fields) -> list[str]:
    """The shell commands among the arguments."""
    return [text for key, text in _fields(given) if _COMMAND_FIELD.fullmatch(key)]


def databases(given: Fields) -> list[str]:
    """The arguments that say, or may say, which database it reaches."""
    return [text for key, text in _fields(given) if _DATABASE_FIELD.fullmatch(key)]


def statements(given: Fields) -> list[str]:
    """The arguments that are run, if all of them are SQL."""
    code = _code(given)
    return code if all(map(_STARTS_AS_SQL.match, code)) else []


def _code(given: Fields, *, looks_up: bool = False) -> list[str]:
    return [
        text
        for key, text in _fields(given)
        if _CODE_FIELD.fullmatch(key) or (_QUERY_FIELD.fullmatch(key) and not looks_up)
    ]


def _fields(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text, with the name of the field or list that holds it."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for member in value:
            yield from _fields(member, key)
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from _fields(member, "_".join(_words(name)))
