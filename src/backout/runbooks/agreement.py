"""A reviewer agrees to a runbook by trusting it, so a worker with approvers needs that signed."""

from collections.abc import Sequence

from backout.connection import ssh
from backout.model.approvals import statement
from backout.runbooks.trust import Loaded, Trust


def sign_trust(loaded: Loaded, by: str, key: str) -> str:
    return ssh.sign(statement("trust", loaded.file, loaded.hash, by), key)


def has_signed(trust: Trust, loaded: Loaded, by: str, keys: Sequence[str]) -> bool:
    signature = trust.signatures(loaded).get(by)
    message = statement("trust", loaded.file, loaded.hash, by)
    return bool(signature and ssh.signer(message, signature, keys))
