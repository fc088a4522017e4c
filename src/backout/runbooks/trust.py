"""Reading runbooks, and which of them a person has trusted in this home."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from backout.model.base import Payload, Text
from backout.model.errors import BadInput
from backout.model.reading import read_document
from backout.model.spec import MAX_FILE_BYTES
from backout.model.text import one_line
from backout.runbooks.model import Runbook
from backout.store.blobs import Blobs

_INDEX = "runbooks"


@dataclass(frozen=True)
class Loaded:
    file: str
    hash: str
    runbook: Runbook

    @property
    def workspace(self) -> str:
        given = os.path.expanduser(self.runbook.workspace)
        return os.path.realpath(os.path.join(os.path.dirname(self.file), given))


class Trusted(Payload):
    format: int = 1
    name: str
    file: Any
    hash: str
    by: tuple[Text, ...]
    signatures: dict[str, str] = Field(default_factory=dict)


def load_runbook(file: str) -> Loaded:
    before, runbook, after = hash_of(file), read_document(file, Runbook), hash_of(file)
    if before is None or before != after:
        raise BadInput(f"{one_line(file)} changed while it was read. Try again.")
    return Loaded(os.path.realpath(file), before, runbook)


def hash_of(file: str) -> str | None:
    with suppress(OSError), open(file, "rb") as stream:
        return hashlib.sha256(stream.read(MAX_FILE_BYTES + 1)).hexdigest()
    return None


class Trust:
    """It holds for one file with one content: a copy elsewhere would act on another folder."""

    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs

    def all(self) -> list[Trusted]:
        return [Trusted.model_validate(each) for each in self.blobs.recall(_INDEX) or ()]

    def locate(self, given: str) -> str:
        """The file that a name or a path means."""
        named = [str(each.file) for each in self.all() if each.name == given]
        if len(named) > 1:
            files = ", ".join(map(one_line, named))
            raise BadInput(f"Several runbooks are named {given}: {files}. Give the file.")
        if not (named or os.path.lexists(given)):
            raise BadInput(
                f"{one_line(given)} is neither a file nor a trusted runbook's name. "
                'See "backout runbook list".'
            )
        return named[0] if named else given

    def of_file(self, file: str) -> Trusted | None:
        return next((each for each in self.all() if each.file == file), None)

    def trusters(self, loaded: Loaded) -> tuple[str, ...]:
        known = self.of_file(loaded.file)
        return known.by if known and known.hash == loaded.hash else ()

    def signatures(self, loaded: Loaded) -> dict[str, str]:
        known = self.of_file(loaded.file)
        return known.signatures if known and known.hash == loaded.hash else {}

    def add(self, loaded: Loaded, by: str, signature: str | None = None) -> None:
        with self.blobs.database.transaction():
            names = tuple(dict.fromkeys([*self.trusters(loaded), by]))
            new = Trusted(
                name=loaded.runbook.name,
                file=loaded.file,
                hash=loaded.hash,
                by=names,
                signatures=self.signatures(loaded) | ({by: signature} if signature else {}),
            )
            self._put(loaded.file, new)

    def remove(self, file: str) -> None:
        with self.blobs.database.transaction():
            self._put(file)

    def _put(self, file: str, *new: Trusted) -> None:
        others = [each for each in self.all() if each.file != file]
        self.blobs.remember(_INDEX, [each.model_dump() for each in (*others, *new)])
