"""The end of a check's output, fit to quote in a pull request."""

import re
from collections.abc import Mapping

from rich.text import Text

from backout.model.text import REDACTED, hide_values, printable
from backout.planning.safe.secret_forms import without_secrets

LINES = 20
_CHARACTERS = 2000
_CONTEXT = 20_000
"""What is redacted before the cut, so that the cut leaves no secret without its name."""
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----).*?(?=-----END |\Z)", re.S)


def end_key(task: str, output: str) -> str:
    """Where the home keeps it. It expires with the task's other records."""
    return f"task:{task} end of {output}"


def end_of_output(stdout: str, stderr: str, env: Mapping[str, str]) -> str:
    """Each stream has its share, or a page of warnings would push out the tests' verdict."""
    return "\n".join(filter(None, (_end(stdout, env), _end(stderr, env))))


def _end(output: str, env: Mapping[str, str]) -> str:
    recent = hide_values(output, env)[-_CONTEXT:].replace("\r\n", "\n")
    plain = hide_values(Text.from_ansi(recent).plain, env)
    safe = without_secrets(_PRIVATE_KEY.sub(rf"\1{REDACTED}", plain))
    return "\n".join(printable(safe).rstrip().split("\n")[-LINES:])[-_CHARACTERS:]
