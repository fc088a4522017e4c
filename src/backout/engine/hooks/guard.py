"""Recognises a command with which an agent would answer for a person.

It reads the command's text, so it stops accidents and not a determined process.
"""

import os
import re
from collections.abc import Iterator
from itertools import pairwise

from backout.local.agents import AGENTS
from backout.local.shell_syntax import Command
from backout.local.shell_text import parse

_SIGNALS = "approve|confirm|force-pass|widen"
_COMMANDS = re.compile(rf"{_SIGNALS}|pause|uninstall|hook")
_NAME_OPTION = re.compile(rf"(?:--name|-n)[= ](?:{_SIGNALS})")
_IN_A_REQUEST = re.compile(
    rf"""/signal/(?:{_SIGNALS})\b|signal_?name\W{{1,6}}(?:{_SIGNALS})\b""", re.I
)
_IN_CODE = re.compile(rf"""\bsignal\(\s*["'`](?:{_SIGNALS})["'`]""")
_TYPED = r"/rollback\s+(?:confirm\s+\w{5}|approve\s+\d+)(?:\s+by\s+\S+)?"
_AS_A_PROMPT = re.compile(
    rf"""\A(?:--?[\w-]+=)?\s*{_TYPED}(?:\s|\\n)*\Z|"prompt":\s*"{_TYPED}""", re.I
)
_REQUESTERS = re.compile(r"curl|wget|https?|xh|grpcurl")
_INTERPRETERS = re.compile(r"python[\d.]*|node|deno|bun")


def answers_for_a_person(text: str) -> bool:
    return any(_answers(command) for command in parse(text).commands if command.words)


def _answers(command: Command) -> bool:
    name, *arguments = command.words
    if name.endswith("/agents/hook") and arguments[:1] and arguments[0] in AGENTS:
        return True
    name = os.path.basename(name)
    if _INTERPRETERS.fullmatch(name) and arguments[:2] == ["-m", "backout"]:
        name, arguments = "backout", arguments[2:]
    if any(map(_AS_A_PROMPT.search, [*arguments, command.piped_text() or ""])):
        return True
    if {"--help", "-h"} & set(arguments):
        return False
    if name == "backout":
        registers = arguments[:2] in (["db", "add"], ["db", "remove"])
        return registers or bool(arguments and _COMMANDS.fullmatch(arguments[0]))
    if name in ("temporal", "tctl"):
        signals = any(word.startswith("signal") for word in arguments)
        return signals and any(map(_NAME_OPTION.fullmatch, _options(arguments)))
    if _REQUESTERS.fullmatch(name) or _INTERPRETERS.fullmatch(name):
        given = " ".join([*arguments, command.piped_text() or ""])
        return bool(_IN_A_REQUEST.search(given) or _IN_CODE.search(given))
    return False


def _options(arguments: list[str]) -> Iterator[str]:
    yield from arguments
    for option, value in pairwise(arguments):
        yield f"{option.replace('--signal-name', '--name')} {value}"
