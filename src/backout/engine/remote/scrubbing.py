"""A step's output without its secrets. An agent must read it, so no allow-list will do."""

import base64
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from backout.model.text import REDACTED, is_secret_variable
from backout.planning.safe.secret_forms import without_secrets

KEPT_CHARACTERS = 8000
CUT = "[earlier output cut]\n"
WITHHELD = "[redacted: the step read a store of secrets]\n"
_SEARCHED_CHARACTERS = 8 * KEPT_CHARACTERS
_SHORTEST_SECRET = 6
_MAX_FILE_BYTES = 1 << 18

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_SETTING = re.compile(
    r"""^[ \t>+-]{0,40}(?:export )?([\w-]{1,100})(?::[ \t]|[ \t]?=)[ \t]{0,40}"""
    r"""("[^"\n]*"|'[^'\n]*'|[^\s(]+)(?=[ \t]{0,40}(?:#.*)?\r?$)""",
    re.M,
)
_IN_A_URL = re.compile(r"://[^\s/:@]{0,200}:([^\s/@]+)@")
_LONG_WORD = re.compile(r"[A-Za-z0-9+/_-]{20,}={0,2}")
_READS_SECRETS = re.compile(
    r"with-?decryption|get[-_]?(?:secret[-_]?value|login-password|authorization[-_]?token)"
    r"|\bget\b[^\n;|&]{0,200}\bsecrets?\b[^\n;|&]{0,200}\s(?:-o|--output|--template)"
    r"|\bget\b[^\n;|&]{0,200}\s(?:-o|--output)[^\n;|&]{0,200}\ssecrets?\b"
    r"|\b(?:auth|create) token\b|\b(?:print|get)-(?:access-|identity-)?token\b|\bop read\b"
    r"|\bconfigure get \S*(?:secret|token)|\b(?:sops|gpg|age) (?:-d|--decrypt|decrypt)\b"
    r"|\bsecrets? (?:show|versions access)\b|\bvault (?:kv get|read)\b|\bkms[ .]decrypt\b"
    r"|\b(?:terraform|tofu) (?:output -(?:raw|json)|state pull|show -json)",
    re.I,
)
_SHOWS_SECRETS = re.compile(r"""\bkind["']?: ?["']?Secret\b|["'\t]SecureString["'\t]""")
_PATH = re.compile(r"[\w.~/*@+-]{2,300}")
_RUN = re.compile(
    r"(?:^|[;&|(`=]|\b(?:\w{0,2}sh|source|python[\d.]*|node) |\. ) *+(?=([\w.~/@+-]+))", re.M
)
_HOLDS_A_SECRET = re.compile(
    r"(?:\bsecrets?/[\w-]+|passw(?:or)?d|(?:\b|_)pass|secret|token|[._-]key|apikey)(?:\.txt)?$",
    re.I,
)
_MOST_PATHS, _MAX_SECRET_BYTES = 200, 4096


class Scrubber:
    def __init__(self, variables: Iterable[tuple[str, str]]) -> None:
        """It hides the values of those variables that look secret."""
        secrets = {value for name, value in variables if _is_secret(name, value)}
        secrets |= {found for value in secrets for found in _IN_A_URL.findall(value)}
        secrets = {value for value in secrets if len(value) >= _SHORTEST_SECRET}
        encoded = set(map(_in_base64, secrets))
        self.secrets = sorted(secrets | encoded, key=len, reverse=True)

    def text(self, text: str) -> str:
        """Its end. Secrets go first, so that the cut leaves no half of one."""
        text = _COLOUR.sub("", text)
        for secret in self.secrets:
            text = text.replace(secret, REDACTED)
        is_cut = len(text) > _SEARCHED_CHARACTERS
        if is_cut:
            text = text[-_SEARCHED_CHARACTERS:]
            text = text.partition("\n")[2] or text
        text = without_secrets(text)
        text = _LONG_WORD.sub(_unless_random, _SETTING.sub(_unless_secret, text))
        text = text.encode(errors="replace").decode()
        return CUT + text[-KEPT_CHARACTERS:] if is_cut or len(text) > KEPT_CHARACTERS else text

    def value(self, value: Any, name: str = "") -> Any:
        """A service's response."""
        match value:
            case dict():
                return {key: self.value(inner, str(key)) for key, inner in value.items()}
            case list() | tuple():
                return [self.value(inner, name) for inner in value]
            case str():
                # Alone, "Key" names an object in a bucket, or a tag.
                is_secret = name.lower() != "key" and is_secret_variable(name, "")
                return REDACTED if is_secret else self.text(value)
        return value


def reads_secrets(command: str, output: str) -> bool:
    """Such a step prints bare values, which no pattern would know."""
    return bool(_READS_SECRETS.search(command) or _SHOWS_SECRETS.search(output))


def with_its_scripts(command: str, workspace: str) -> str:
    """A command, and the text of the small scripts that it runs."""
    texts = [command]
    for word in islice(dict.fromkeys(_RUN.findall(command)), _MOST_PATHS):
        path = Path(workspace, os.path.expanduser(word))
        with suppress(OSError):
            if path.is_file() and path.stat().st_size < _MAX_FILE_BYTES:
                texts.append(path.read_text(errors="replace"))
    return "\n".join(texts)


def settings_in_files(env: Mapping[str, str], workspace: str) -> Iterator[tuple[str, str]]:
    """The names and values in the worker's credential files, and in the workspace's `.env`."""
    home = env.get("HOME") or os.path.expanduser("~")
    paths = [
        env.get("AWS_SHARED_CREDENTIALS_FILE") or f"{home}/.aws/credentials",
        *(env.get("KUBECONFIG") or f"{home}/.kube/config").split(os.pathsep),
    ]
    for path in [*map(Path, paths), *Path(workspace).glob(".env*")]:
        with suppress(OSError):
            # A template's values are placeholders, such as "password".
            is_template = path.suffix in (".example", ".sample", ".template")
            if path.is_file() and path.stat().st_size < _MAX_FILE_BYTES and not is_template:
                for name, value in _SETTING.findall(path.read_text(errors="replace")):
                    yield name, value.strip("\"'")


def secrets_in_named_files(command: str, workspace: str) -> Iterator[tuple[str, str]]:
    """A file such as `db_password` holds a bare value, which only its name gives away."""
    for word in islice(dict.fromkeys(_PATH.findall(command)), _MOST_PATHS):
        # A wildcard among the folders could take minutes to expand.
        if "*" in os.path.dirname(word):
            continue
        found = glob.iglob(os.path.expanduser(word), root_dir=workspace)
        for name in islice(filter(_HOLDS_A_SECRET.search, found), _MOST_PATHS):
            path = Path(workspace, name)
            with suppress(OSError):
                if path.is_file() and 0 < path.stat().st_size < _MAX_SECRET_BYTES:
                    yield "SECRET", path.read_text(errors="replace").strip()


def _is_secret(name: str, value: str) -> bool:
    return is_secret_variable(name.replace("-", "_"), value)


def _in_base64(secret: str) -> str:
    """The part that stays the same whatever follows it."""
    raw = os.fsencode(secret)
    return base64.b64encode(raw[: len(raw) // 3 * 3]).decode()


def _unless_secret(setting: re.Match[str]) -> str:
    name, value = setting.groups()
    if name.lower() in ("key", "pass") or not _is_secret(name, ""):
        return setting[0]
    return setting[0].removesuffix(value) + REDACTED


def _unless_random(word: re.Match[str]) -> str:
    """A key changes between cases and digits far more often than a name, a path or a hash."""
    kinds = ["9" if c.isdigit() else "A" if c.isupper() else "a" for c in word[0] if c.isalnum()]
    changes = sum(one != other and one + other != "Aa" for one, other in pairwise(kinds))
    is_mixed = len(set(kinds)) == 3 and kinds.count("A") > len(kinds) / 6
    return REDACTED if is_mixed and changes > len(kinds) / 4 else word[0]
