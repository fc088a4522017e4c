"""Callers' environments. Secrets stay in memory; the rest is stored, to survive a restart."""

import hashlib
import json
import os
from collections import OrderedDict
from collections.abc import Mapping
from fnmatch import fnmatchcase

from backout.local.shim_folder import without_shims
from backout.model.change import Target
from backout.model.errors import BackoutError
from backout.model.text import is_secret_variable
from backout.store.blobs import Blobs

_REMEMBERED = 1000


class Environments:
    def __init__(self, blobs: Blobs, own: Mapping[str, str]) -> None:
        self.blobs, self.own = blobs, dict(own)
        self._salt = os.urandom(16)
        self._whole: OrderedDict[str, dict[str, str]] = OrderedDict()

    def keep(self, env: Mapping[str, str]) -> str:
        """Returns a reference that gives away no secret."""
        whole = without_shims(env)
        secrets = _secrets(whole)
        public = {name: value for name, value in whole.items() if name not in secrets}
        stored = self.blobs.put_json({"env": public, "withheld": sorted(secrets)})
        ref = f"{stored}/{self.fingerprint(secrets)}"
        self._whole[ref] = whole
        self._whole.move_to_end(ref)
        if len(self._whole) > _REMEMBERED:
            self._whole.popitem(last=False)
        return ref

    def whole(self, ref: str | None) -> dict[str, str]:
        """Raises if secrets were lost: without them a command could reach another account."""
        env, withheld = self._find(ref)
        if withheld:
            raise BackoutError(
                f"The worker restarted, and {', '.join(withheld)} had been kept in memory only. "
                "Run it again."
            )
        return env

    def known(self, ref: str | None) -> dict[str, str]:
        """As much of it as is left."""
        return self._find(ref)[0]

    def lost(self, ref: str | None) -> list[str]:
        """The names of the secrets that a restart took."""
        return self._find(ref)[1]

    def refilled(self, ref: str | None, offered: Mapping[str, str]) -> dict[str, str]:
        """What is left of it, with the offered values in place of the secrets that were lost."""
        env, withheld = self._find(ref)
        return env | {name: offered[name] for name in withheld if name in offered}

    def fingerprint(self, env: Mapping[str, str]) -> str:
        """Equal for environments with the same secrets, for as long as this worker runs."""
        secrets = json.dumps(_secrets(env), sort_keys=True).encode()
        return hashlib.sha256(self._salt + secrets).hexdigest()[:16]

    def _find(self, ref: str | None) -> tuple[dict[str, str], list[str]]:
        if ref is None or ref in self._whole:
            return dict(self.own if ref is None else self._whole[ref]), []
        stored = self.blobs.get_json(ref.partition("/")[0])
        return stored["env"], stored["withheld"]


def with_credentials(
    env: Mapping[str, str], credentials: Mapping[str, Mapping[str, str]], target: Target | None
) -> dict[str, str]:
    """The environment, with the variables that the settings give for this target."""
    whole = dict(env)
    for pattern, variables in credentials.items():
        if target and fnmatchcase(target.label, pattern):
            whole |= variables
    return whole


def _secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if is_secret_variable(name, value)}
