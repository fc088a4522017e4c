"""SSH keys and an ssh-agent of a test's own."""

import subprocess
from contextlib import contextmanager

from tests.support.isolation import eventually
from tests.support.tools import need


def openssh(program, *args, env=None):
    command = [need("openssh") / "bin" / program, *map(str, args)]
    return subprocess.run(command, env=env or {}, check=True, capture_output=True, text=True).stdout


def new_key(path, kind="ed25519", passphrase=""):
    size = ("-b", 2048) if kind == "rsa" else ()
    openssh("ssh-keygen", "-q", "-t", kind, *size, "-N", passphrase, "-C", "a comment", "-f", path)
    return path


def public(key):
    return key.with_suffix(".pub").read_text().strip()


def fingerprint(key):
    return openssh("ssh-keygen", "-l", "-f", key.with_suffix(".pub")).split()[1]


def approvers(**keys):
    """The table for a worker's settings."""
    return "[approvers]\n" + "".join(f'{name} = "{public(key)}"\n' for name, key in keys.items())


@contextmanager
def ssh_agent(socket, *keys):
    command = [need("openssh") / "bin/ssh-agent", "-D", "-a", socket]
    with subprocess.Popen(command, env={}, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(socket.exists, "the ssh-agent")
            openssh("ssh-add", *keys, env={"SSH_AUTH_SOCK": str(socket)})
            yield str(socket)
        finally:
            process.terminate()
