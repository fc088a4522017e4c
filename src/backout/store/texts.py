"""The whole text behind each one that history holds only in part. It stays, as ledgers do."""

import hmac
import os
from contextlib import suppress
from functools import cached_property

from backout.model.errors import StoreError
from backout.store.blobs import Blobs

_KEY = "text:key"


class TextTable:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs, self.database = blobs, blobs.database

    def fingerprint(self, text: str) -> str:
        """Keyed, so that nobody without the home can use it to test a guess at a password."""
        return hmac.new(self._key, text.encode(errors="surrogatepass"), "sha256").hexdigest()

    def put(self, texts: dict[str, str]) -> None:
        """By their references. Not synced: after a power cut a reader has the safe part."""
        if new := {ref: text for ref, text in texts.items() if self.find(ref) is None}:
            with self.database.transaction(sync=False):
                for ref, text in new.items():
                    self.blobs.remember(f"text:{ref}", text)

    def find(self, ref: str) -> str | None:
        with suppress(StoreError):
            text: str | None = self.blobs.recall(f"text:{ref}")
            return text
        return None

    @cached_property
    def _key(self) -> bytes:
        if self.blobs.recall(_KEY) is None:
            with self.database.transaction():
                self.blobs.remember(_KEY, self.blobs.recall(_KEY) or os.urandom(32).hex())
        return bytes.fromhex(self.blobs.recall(_KEY))
