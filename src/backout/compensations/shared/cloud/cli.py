"""What a cloud's command-line tool must tell the shared recorder and compensation."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from subprocess import CompletedProcess
from typing import Any, Literal

from backout.compensations.context import Context
from backout.compensations.recorder import Call
from backout.model.base import Payload
from backout.model.change import Target
from backout.model.errors import BackoutError
from backout.model.text import command_line, redact, shorten

Json = dict[str, Any]
Failure = Literal["absent", "usage", "credentials", "other"]


class NotUnderstood(BackoutError):
    """The command does not name a resource in a way that can be read and deleted."""


@dataclass(frozen=True)
class InnerResource:
    """A resource inside another."""

    name: str
    listing: Json


class Unreadable(BackoutError):
    """The service did not say whether the resource exists."""

    def __init__(self, message: str, failure: Failure) -> None:
        super().__init__(message)
        self.failure = failure


class Syntax(Payload):
    """One command, as its help describes it."""

    path: list[str]
    flags: list[list[str]]
    """Each flag's spellings, the first being the one to use."""
    switches: list[str] = []  # noqa: RUF012
    """The flags that take no value, where the parser must know."""

    def spellings(self, flag: str) -> list[str]:
        return next((each for each in self.flags if flag in each), [flag])

    def name_for(self, spellings: Sequence[str]) -> str | None:
        """This command's name for another's flag. Single letters differ between commands."""
        long = {each for each in spellings if each.startswith("--")}
        return next((each[0] for each in self.flags if long & set(each)), None)


@dataclass(frozen=True)
class Flag:
    spellings: list[str]
    values: list[str]


@dataclass(frozen=True)
class CloudCommand:
    path: list[str]
    names: list[str]
    flags: list[Flag]

    def values(self, flag: str) -> list[str]:
        return next((each.values for each in reversed(self.flags) if flag in each.spellings), [])


class CloudCli(ABC):
    tool: str
    family: str
    reader: str
    """The verb that describes one resource."""
    json_flag: str
    yes_flag: str
    general_flags: frozenset[str]
    """Flags that say nothing about which resource is meant, or that the target pins."""
    local_groups: frozenset[str]
    """Commands that change the tool's own settings."""
    variables: str
    """The prefix of the tool's environment variables."""
    keeps: re.Pattern[str]
    """Those of them that pass from the environment of the moment, since they cannot be pinned."""
    own_settings: Mapping[str, str]
    """Variables that keep Backout's own calls from prompting or installing."""

    @abstractmethod
    def words(self, args: Sequence[str]) -> list[str]:
        """The command's path, perhaps followed by positional arguments."""

    @abstractmethod
    def read_help(self, text: str) -> Syntax | None:
        """None if the text is not the help of a command."""

    @abstractmethod
    def parse(self, args: Sequence[str], syntax: Syntax) -> CloudCommand: ...

    @abstractmethod
    def pin(self, call: Call, command: CloudCommand, context: Context) -> Target:
        """The source holds `program`, and the variables that make any later call act alike."""

    @abstractmethod
    def split(self, command: CloudCommand) -> list[CloudCommand]:
        """One command for each resource that it names."""

    @abstractmethod
    def scope(self, command: CloudCommand, syntax: Syntax, target: Target) -> list[str]:
        """The flags that hold the command of `syntax` to the target, or `NotUnderstood`."""

    @abstractmethod
    def failure(self, done: CompletedProcess[str]) -> Failure: ...

    @abstractmethod
    def uri(self, description: Json) -> str | None:
        """The service's own full name for the resource."""

    @abstractmethod
    def who(self, session: "PinnedCli") -> str: ...

    @abstractmethod
    def login(self, target: Target) -> list[str]:
        """The arguments that renew the target's credentials."""

    def contents(self, session: "PinnedCli", description: Json) -> dict[str, InnerResource]:
        """What a delete would take along and the description omits, by change id."""
        return {}

    def syntax(self, call: Call, words: Sequence[str], context: Context) -> Syntax | None:
        """The command that `words` start with. Help is slow, so each is read once per version."""
        program = os.path.realpath(call.argv[0])
        prefix = f"{self.tool}:help:1:{program}:{os.stat(program).st_mtime_ns}:"
        for end in range(1, len(words) + 1):
            if known := context.blobs.recall(prefix + " ".join(words[:end])):
                return Syntax.model_validate(known)
        env = {**context.env, **self.own_settings}
        done = context.run([call.argv[0], *words, "--help"], env=env, cwd="/")
        syntax = None if done.returncode else self.read_help(done.stdout)
        if syntax and syntax.path == list(words[: len(syntax.path)]):
            context.blobs.remember(prefix + " ".join(syntax.path), syntax.model_dump())
            return syntax
        return None

    def setting(self, call: Call, args: Sequence[str], context: Context) -> Any:
        """What the tool says about its own settings, as the caller would see them."""
        done = context.run([call.argv[0], *args, self.json_flag], cwd=call.cwd)
        if done.returncode:
            raise BackoutError(f"Cannot read the settings of {self.tool}: {complaint(done)}")
        return json.loads(done.stdout)


@dataclass(frozen=True)
class PinnedCli:
    """The tool, held to a target whatever its configuration has become since."""

    cli: CloudCli
    target: Target
    context: Context

    @property
    def pinned(self) -> dict[str, str]:
        return {name: value for name, value in self.target.source.items() if name.isupper()}

    def run(self, args: Sequence[str], timeout: float = 180) -> CompletedProcess[str]:
        cli = self.cli
        program = self.context.program(self.target.source["program"], cli.tool)
        env = {
            name: value
            for name, value in self.context.env.items()
            if not name.startswith(cli.variables) or cli.keeps.match(name)
        }
        env |= {**self.pinned, **cli.own_settings}
        return self.context.run([program, *args], env=env, cwd="/", timeout=timeout)

    def json(self, args: Sequence[str]) -> Any:
        done = self.run([*args, self.cli.json_flag])
        if done.returncode:
            raise Unreadable(complaint(done), self.cli.failure(done))
        try:
            return json.loads(done.stdout)
        except ValueError:
            raise Unreadable(f"{self.cli.tool} printed no description", "usage") from None

    def describe(self, args: Sequence[str]) -> Json | None:
        """None only when the service says that there is no such resource."""
        try:
            found = self.json(args)
        except Unreadable as error:
            if error.failure == "absent":
                return None
            raise
        if not isinstance(found, dict):
            raise Unreadable(f"{self.cli.tool} did not describe one resource", "usage")
        # Projects, roles and identity pools can still be described for weeks after a delete.
        state = found.get("lifecycleState") or found.get("state")
        gone = found.get("deleted") is True or state in ("DELETED", "DELETE_REQUESTED")
        return None if gone else found

    def by_hand(self, args: Sequence[str]) -> str:
        variables = [f"{name}={value}" for name, value in self.pinned.items()]
        return command_line(["env", *variables, self.cli.tool, *args])


def complaint(done: CompletedProcess[str]) -> str:
    return shorten(redact(done.stderr.strip()), 2000) or f"exit code {done.returncode}"
