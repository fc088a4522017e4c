"""Making and checking signatures with OpenSSH's `ssh-keygen -Y`."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from backout.model.errors import BackoutError, BadInput
from backout.model.ssh_keys import fingerprint
from backout.model.text import one_line

NAMESPACE = "backout"
"""So that a signature made for git, or for a file, is no approval."""
AUTO = "auto"
KEY_VARIABLE = "BACKOUT_SIGNING_KEY"
_USUAL_KEYS = ("id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa")
_ARMOUR = re.compile(r"-----(?:BEGIN|END) SSH SIGNATURE-----|\s")
_VERIFY_SECONDS = 30


def sign(message: bytes, key: str) -> str:
    """The signature on one line. `key` is a private key, or the .pub of one in the ssh-agent.

    It waits for as long as the person takes over a passphrase or a touch.
    """
    path = _usual_key() if key == AUTO else Path(key).expanduser().absolute()
    if not os.path.exists(path):
        raise BadInput(f"There is no key at {one_line(str(path))}. Give --key an SSH key's file.")
    with tempfile.TemporaryDirectory(prefix="backout-") as folder:
        # With the message on its standard input, ssh-keygen would prefer SSH_ASKPASS to a terminal.
        file = Path(folder, "approval")
        file.write_bytes(message)
        done = _keygen("sign", "-f", str(path), str(file))
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
            raise BadInput(
                f"Cannot sign with {one_line(str(path))}: {said.rstrip('.')}. "
                "Give --key a private key, or the .pub of a key in your ssh-agent."
            )
        return _ARMOUR.sub("", file.with_suffix(".sig").read_text())


def signer(message: bytes, signature: str, keys: Sequence[str]) -> str | None:
    """The fingerprint of the one of these public keys that signed the message, if any did."""
    body = _ARMOUR.sub("", signature)
    with tempfile.TemporaryDirectory(prefix="backout-") as folder:
        allowed, signed = Path(folder, "allowed"), Path(folder, "signature")
        armoured = f"-----BEGIN SSH SIGNATURE-----\n{body}\n-----END SSH SIGNATURE-----\n"
        signed.write_bytes(armoured.encode(errors="replace"))
        for key in keys:
            allowed.write_text(f"approver {key}\n")
            files = ("-f", str(allowed), "-s", str(signed))
            if _keygen("verify", "-I", "approver", *files, given=message).returncode == 0:
                return fingerprint(key)
    return None


def _usual_key() -> Path:
    if (named := os.environ.get(KEY_VARIABLE) or AUTO) != AUTO:
        return Path(named).expanduser().absolute()
    folder = Path("~/.ssh").expanduser()
    for name in (each + suffix for each in _USUAL_KEYS for suffix in ("", ".pub")):
        if os.path.exists(folder / name):
            return folder / name
    raise BadInput(f"~/.ssh has no key of a usual name. Give --key a file, or set {KEY_VARIABLE}.")


def _keygen(
    verb: str, *arguments: str, given: bytes | None = None
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["ssh-keygen", "-Y", verb, "-n", NAMESPACE, *arguments],
            input=given,
            capture_output=True,
            timeout=None if given is None else _VERIFY_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BackoutError(
            f"Cannot run ssh-keygen to {verb} the approval: {error}. Install OpenSSH 8.2 or later."
        ) from None
