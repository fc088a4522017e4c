"""Writes an undo's calls as `aws` commands that a person can paste."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from botocore import xform_name

from backout.compensations.aws.account import Account
from backout.compensations.aws.credentials import names_a_profile
from backout.compensations.aws.resource import ApiCall, Thing
from backout.compensations.shared.by_hand import with_copy
from backout.model.change import Target
from backout.model.text import command_line, quote, redact
from backout.store.blobs import Blobs

_COMMANDS = {"s3": "s3api", "config": "configservice", "codedeploy": "deploy"}
_RENAMED = {"Endpoint", "Version", "Query", "Region", "Output", "Profile", "Color", "Groups"}
"""Parameters whose options the CLI spells otherwise."""
_LONGEST_INLINE = 1500
_SCRIPT_START = "set -e\nd=$(mktemp -d)\ntrap 'rm -rf \"$d\"' EXIT\n"


@dataclass(frozen=True, repr=False)
class TracedAccount(Account):
    """Notes the calls of a read, so that a command can make them again."""

    reads: list[ApiCall] = field(default_factory=list)
    missed: list[ApiCall] = field(default_factory=list)
    """Those that found nothing, which the CLI would take for an error."""

    def call(self, operation: str, /, **params: Any) -> Any:
        self._note(operation, params)
        return super().call(operation, **params)

    def get(self, operation: str, path: str = "@", /, **params: Any) -> Any:
        self._note(operation, params)
        if (found := super().get(operation, path, **params)) is None:
            self.missed.append(ApiCall(operation, params))
        return found

    def each(self, operation: str, path: str, /, **params: Any) -> Iterator[Any]:
        self._note(operation, params)
        return super().each(operation, path, **params)

    def _note(self, operation: str, params: dict[str, Any]) -> None:
        if (api := ApiCall(operation, params)) not in self.reads:
            self.reads.append(api)


def cli_words(service: str, operation: str) -> list[str]:
    return ["aws", _COMMANDS.get(service, service), xform_name(operation, "-")]


def manual_command(
    thing: Thing, target: Target, calls: Sequence[ApiCall], copying: Sequence[ApiCall] = ()
) -> str | None:
    """One line. What history must not hold, or is too long for it, goes into a script in the
    home, and the line runs that. It first keeps what the `copying` calls read."""
    lines = [_line(thing, target, api) for api in calls]
    assigned = thing.resource.assigned
    if assigned and len(calls) > 1 and calls[0].operation in thing.resource.creates:
        query = command_line(["--query", assigned.path, "--output", "text"])
        lines = [f"new=$({lines[0]} {query})", *(_with_new_id(thing.first, x) for x in lines[1:])]
    if copying:
        reads = " && ".join(f"{_line(thing, target, api)} --output json" for api in copying)
        lines = [with_copy(f"({reads})", " && ".join(f"({line})" for line in lines))]
    inline = " && ".join(lines)
    if '"$d' in inline or len(inline) > _LONGEST_INLINE or redact(inline) != inline:
        return script(thing.account.context.blobs, lines)
    return inline or None


def script(blobs: Blobs, lines: Iterable[str]) -> str:
    """A command that runs these lines from a copy in the home."""
    # The salt keeps the reference from confirming a guess at a short secret.
    text = f"# {uuid.uuid4().hex}\n{_SCRIPT_START}" + "".join(f"{line}\n" for line in lines)
    return f"backout cat {blobs.put(text.encode())} | bash"


def script_in(command: str | None) -> str | None:
    """The reference of the script that a command runs. A record must name it, or it is swept."""
    found = re.fullmatch(r"backout cat (\S+) \| bash", command or "")
    return found[1] if found else None


def _line(thing: Thing, target: Target, api: ApiCall) -> str:
    words = cli_words(thing.resource.service, api.operation)
    if api.waiter:
        words.insert(2, "wait")
    setup, files, params = [], [], {}
    for name, value in api.params.items():
        option, file = f"--{xform_name(name, '-')}", f'"$d/{name}"'
        if name == "Code" and "ZipFile" in value:
            option, value = "--zip-file", value["ZipFile"]
        form, content = next(iter(value.items()), ("", "")) if isinstance(value, dict) else ("", "")
        if form in ("$blob", "$stream"):
            setup.append(f"backout cat {content} >{file}")
        elif form == "$base64":
            setup.append(f"printf %s {quote(content)} | base64 -d >{file}")
        elif form == "$read":
            operation, path, asked = value[form]
            reading = _line(thing, target, ApiCall(operation, asked))
            files.append(f'{option} "$({reading} --query {quote(path)} --output text)"')
            continue
        else:
            params[name] = value
            continue
        files.append(f"{option} {'' if form == '$stream' else 'fileb://'}{file}")
    if api.private:
        setup.append(f'printf %s {quote(_json(params))} >"$d/input"')
        files.append('--cli-input-json file://"$d/input"')
    else:
        words += _options(params)
    return "; ".join([*setup, " ".join([command_line(words), *files, _where(target)])])


def _options(params: dict[str, Any]) -> list[str]:
    words = []
    for name, value in params.items():
        values = value if isinstance(value, list) else [value]
        if name in _RENAMED or not values or not all(map(_is_plain, values)):
            return ["--cli-input-json", _json(params)]
        words += [f"--{xform_name(name, '-')}", *values]
    return words


def _is_plain(value: Any) -> bool:
    """The CLI takes some words for options, JSON, or files and URLs to load."""
    return isinstance(value, str) and bool(re.match(r"(?!\w+://)[\w/]", value))


def _json(params: dict[str, Any]) -> str:
    return re.sub(r'\{"\$base64": ("[^"]*")\}', r"\1", json.dumps(params))


def _where(target: Target) -> str:
    source = target.source
    words = ["--region", target.identity["region"]]
    if names_a_profile(source):
        words += ["--profile", source["profile"]]
    if "endpoint" in source:
        words += ["--endpoint-url", source["endpoint"]]
    if verify := source.get("verify"):
        words += ["--no-verify-ssl"] if verify == "no" else ["--ca-bundle", verify]
    return command_line(words)


def _with_new_id(old: str, line: str) -> str:
    return line.replace(f'"{old}"', '"\'"$new"\'"').replace(f" {old}", ' "$new"')
