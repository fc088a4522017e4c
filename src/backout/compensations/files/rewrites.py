"""What an edit tool was asked to write, and so which of a file's versions it found."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

_SECTION = re.compile(r"^\*\*\* (Add|Update|Delete) File:.*\n", re.M)


@dataclass(frozen=True)
class Rewrite:
    """Of one file. With neither `swaps` nor `whole`, it removes the file."""

    swaps: Sequence[tuple[str, str, bool]] = ()
    """Each an old text, the new one, and whether every occurrence is meant."""
    whole: str | None = None

    def of(self, text: str | None) -> str | None:
        """The text as it is, if this does not fit it."""
        if not self.swaps:
            return self.whole and plain(self.whole)
        made = text or ""
        for old, new, every in self.swaps:
            if plain(old) not in made:
                return text
            old, new = plain(old), plain(new)
            made = made.replace(old, new, -1 if every else 1) if old else made + new
        return made


def plain(text: str) -> str:
    """Tools keep a file's line endings and byte order mark, and their callers see neither."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def asked_of(given: Mapping[str, Any], fields: Sequence[str]) -> list[Rewrite]:
    """`fields` name the old text, the new text, the whole content, and the flag for all."""
    old, new, whole, every = fields
    if isinstance(given.get(whole), str):
        return [Rewrite(whole=given[whole])]
    parts = given["edits"] if isinstance(given.get("edits"), list) else [given]
    swaps = [(e.get(old), e.get(new), bool(e.get(every))) for e in parts if isinstance(e, dict)]
    texts = [(a, b, flag) for a, b, flag in swaps if isinstance(a, str) and isinstance(b, str)]
    return [Rewrite(texts)] if texts else []


def patched(patch: str) -> list[Rewrite]:
    found, parts = [], _SECTION.split(plain(patch))
    for verb, body in zip(parts[1::2], parts[2::2], strict=True):
        hunks = re.split(r"^@@.*\n", body, flags=re.M)
        swaps = [(_side(hunk, "-"), _side(hunk, "+"), False) for hunk in hunks]
        if verb == "Add":
            found.append(Rewrite(whole=_side(body, "+")))
        elif verb == "Delete" or body.startswith("*** Move to"):
            found.append(Rewrite())
        else:
            found.append(Rewrite([each for each in swaps if any(each)]))
    return found


def own_writes(versions: Sequence[str | None], rewrites: Sequence[Rewrite]) -> list[int]:
    """The places of the versions that the tool turned into the next one.

    A formatter may be quicker than any look at the file, so failing an exact match, spaces and
    punctuation do not count.
    """
    made = [
        (place, result, new)
        for place, (old, new) in enumerate(pairwise(versions))
        for each in rewrites
        if (result := each.of(old)) != old
    ]
    exact = {place for place, result, new in made if result == new}
    return sorted(exact) or [at for at, result, new in made if _words(result) == _words(new)][-1:]


def _side(hunk: str, sign: str) -> str:
    lines = (line for line in hunk.split("\n")[:-1] if line[:1] in ("", " ", sign))
    return "".join(f"{line[1:]}\n" for line in lines)


def _words(text: str | None) -> str | None:
    return text and re.sub(r"\W+", "", text)
