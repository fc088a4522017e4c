"""Reads a docker command line the way its own parser does."""

from collections.abc import Sequence
from dataclasses import dataclass, field

_TRUE = ("1", "t", "true")


@dataclass
class Arguments:
    flags: list[tuple[str, str]] = field(default_factory=list)
    """A switch that was given bare has the value `true`."""
    words: list[str] = field(default_factory=list)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.flags if name in names]

    def on(self, *names: str) -> bool:
        given = self.values(*names)
        return bool(given) and given[-1].lower() in _TRUE


def parse(
    argv: Sequence[str], *, valued: str = "", switches: str = "", interspersed: bool = True
) -> Arguments:
    """Name either the flags that take a value or those that take none, whichever is fewer.

    Unless `interspersed`, the first word ends the flags, as the image does in `docker run`.
    """

    def takes_value(name: str) -> bool:
        if switches:
            return name not in (*switches.split(), "--help")
        return name in valued.split()

    parsed = Arguments()
    rest = iter(argv)
    for word in rest:
        if word == "--":
            parsed.words += rest
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            if not equals:
                value = next(rest, "") if takes_value(name) else "true"
            parsed.flags.append((name, value))
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:], 2):
                name, tail = f"-{letter}", word[end:]
                if tail.startswith("=") or takes_value(name):
                    parsed.flags.append((name, tail.removeprefix("=") if tail else next(rest, "")))
                    break
                parsed.flags.append((name, "true"))
        else:
            parsed.words += [word] if interspersed else [word, *rest]
    return parsed
