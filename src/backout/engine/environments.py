"""Callers' environments. Secrets stay in memory; the rest is stored, to survive a restart."""

import hashlib
import json
import os
from collections import OrderedDict
from collections.abc import Mapping

from backout.local.tools import without_shims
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
        secrets = {name: value for name, value in whole.items() if is_secret_variable(name, value)}
        public = {name: value for name, value in whole.items() if name not in secrets}
        stored = self.blobs.put_json({"env": public, "withheld": sorted(secrets)})
        token = hashlib.sha256(self._salt + json.dumps(secrets, sort_keys=True).encode())
        ref = f"{stored}/{token.hexdigest()[:16]}"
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

    def _find(self, ref: str | None) -> tuple[dict[str, str], list[str]]:
        if ref is None or ref in self._whole:
            return dict(self.own if ref is None else self._whole[ref]), []
        stored = self.blobs.get_json(ref.partition("/")[0])
        return stored["env"], stored["withheld"]
