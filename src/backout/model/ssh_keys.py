"""The public keys in a worker's `[approvers]`."""

import base64
import hashlib
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from backout.model.spec import Name

_TYPES = (
    *("ssh-ed25519", "ssh-rsa", "sk-ssh-ed25519@openssh.com"),
    *("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"),
    "sk-ecdsa-sha2-nistp256@openssh.com",
)


def fingerprint(key: str) -> str:
    """As `ssh-keygen -l` shows it."""
    digest = hashlib.sha256(base64.b64decode(key.split()[1])).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def _public_key(line: str) -> str:
    """The type and the key, without the comment. The error never quotes it: it may be private."""
    kind, encoded, *_ = *line.split(), "", ""
    try:
        parts = _parts(base64.b64decode(encoded, validate=True))
    except ValueError:
        parts = []
    if kind not in _TYPES or "\n" in line.strip() or len(parts) < 2 or parts[0] != kind.encode():
        raise ValueError('expected the one line of a .pub file, such as "ssh-ed25519 AAAA…"')
    return f"{kind} {encoded}"


def _parts(blob: bytes) -> list[bytes]:
    """A key is a row of strings, each after its length. One that was cut short has none."""
    parts = []
    while blob:
        end = 4 + int.from_bytes(blob[:4])
        if end > len(blob):
            return []
        parts.append(blob[4:end])
        blob = blob[end:]
    return parts


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _one_name_to_a_key(approvers: dict[str, list[str]]) -> dict[str, list[str]]:
    holders: dict[str, str] = {}
    for name, keys in approvers.items():
        for key in keys:
            if (first := holders.setdefault(fingerprint(key), name)) != name:
                raise ValueError(f"{first} and {name} have the same key, so it proves neither name")
    return approvers


_Keys = Annotated[
    list[Annotated[str, AfterValidator(_public_key)]], BeforeValidator(_listed), Field(min_length=1)
]
Approvers = Annotated[dict[Name, _Keys], AfterValidator(_one_name_to_a_key)]
