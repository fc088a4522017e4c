"""Turns a command into the arguments that describe and delete each resource that it names."""

import re

from backout.compensations.shared.cloud.cli import (
    CloudCli,
    CloudCommand,
    Json,
    NotUnderstood,
    Syntax,
)
from backout.model.base import Payload
from backout.model.change import Target
from backout.model.text import redact

_NO_EFFECT_ON_SCOPE = {"--async", "--no-wait", "--yes"}
_ADOPTS = re.compile(r"auto-delete=(yes|true)|delete-option", re.I)


class CloudResource(Payload):
    title: str
    """`pubsub topics orders`."""
    describe: list[str]
    delete: list[str] = []  # noqa: RUF012
    why_no_delete: str = ""
    whole: bool = True
    """Every flag of the command was understood, so it touches this resource and no other."""
    before: Json | None = None


def address(cli: CloudCli, command: CloudCommand, reader: Syntax, target: Target) -> CloudResource:
    """The flags that the reading command accepts too are the ones that name the resource."""
    arguments, left_out = _arguments(cli, command, reader)
    plain = [re.sub(r"^--(name|ids)=", "", each) for each in arguments]
    words = [*command.path[:-1], *sorted(plain, key=lambda word: (word.startswith("-"), word))]
    return CloudResource(
        title=" ".join(words),
        describe=[*reader.path, *arguments, *cli.scope(command, reader, target)],
        whole=not left_out - _NO_EFFECT_ON_SCOPE,
    )


def with_delete(
    cli: CloudCli, command: CloudCommand, reader: Syntax, deleter: Syntax | None, target: Target
) -> CloudResource:
    resource = address(cli, command, reader, target)
    naming = [flag for flag in command.flags if reader.name_for(flag.spellings)]
    given = " ".join(word for flag in command.flags for word in (*flag.spellings, *flag.values))
    why = ""
    if deleter is None:
        why = f"{cli.tool} has no matching delete command."
    elif command.path[0] in ("deployment", "stack"):
        why = "Deleting a deployment does not delete the resources that it made or changed."
    elif _ADOPTS.search(given):
        why = "Deleting it could also delete a disk or interface that existed before."
    else:
        arguments, left_out = _arguments(
            cli, CloudCommand(command.path, command.names, naming), deleter
        )
        if not left_out:
            scope = cli.scope(command, deleter, target)
            yes = [cli.yes_flag] if deleter.name_for([cli.yes_flag]) else []
            return resource.model_copy(update={"delete": [*deleter.path, *arguments, *scope, *yes]})
        why = f"Its delete command does not take {', '.join(sorted(left_out))}."
    return resource.model_copy(update={"why_no_delete": why})


def _arguments(cli: CloudCli, command: CloudCommand, syntax: Syntax) -> tuple[list[str], set[str]]:
    """The command's arguments as `syntax` spells them, and the flags that it does not take."""
    arguments, left_out = list(command.names), set()
    for flag in command.flags:
        if cli.general_flags & set(flag.spellings):
            continue
        name = syntax.name_for(flag.spellings)
        if name is None:
            left_out.add(flag.spellings[0])
        elif len(flag.values) == 1:
            arguments.append(f"{name}={flag.values[0]}")
        else:
            arguments += [name, *flag.values]
    for argument in arguments:
        if redact(argument) != argument or argument.startswith("--connection-string"):
            raise NotUnderstood("Reading it back would put a secret on a command line.")
        if re.search(r"^@|=@|[*?]", argument):
            raise NotUnderstood("Its name is a pattern, or comes from a file.")
    return arguments, left_out
