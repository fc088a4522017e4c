"""Command lines in the style of Go's pflag, which kubectl and helm share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

_FALSE = ("false", "f", "0")


def word_set(text: str) -> frozenset[str]:
    """For long tables of names."""
    return frozenset(text.split())


@dataclass(frozen=True)
class Arguments:
    words: list[str]
    """What is not a flag, up to any `--`."""
    flags: list[tuple[str, str | None]]
    """Long names with their values, in order."""

    @classmethod
    def parse(
        cls, argv: Sequence[str], valued: Collection[str], letters: Mapping[str, str]
    ) -> "Arguments":
        """`valued` names the flags that take the next word; `letters` gives short flags' names."""
        words: list[str] = []
        flags: list[tuple[str, str | None]] = []
        rest = iter(argv)
        for word in rest:
            if word == "--":
                break
            if word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                name = name.replace("_", "-")
                flags.append(
                    (name, value if equals else next(rest, "") if name in valued else None)
                )
            elif word.startswith("-") and word != "-":
                for position, letter in enumerate(word[1:], start=2):
                    name, tail = letters.get(letter, letter), word[position:]
                    if tail.startswith("=") or name in valued:
                        flags.append((name, tail.removeprefix("=") or next(rest, "")))
                        break
                    flags.append((name, None))
            else:
                words.append(word)
        return cls(words, flags)

    def word(self, index: int) -> str:
        return self.words[index] if index < len(self.words) else ""

    def values(self, name: str) -> list[str]:
        return ["true" if value is None else value for each, value in self.flags if each == name]

    def value(self, name: str) -> str:
        """The flag's last value, or the empty string."""
        return "".join(self.values(name)[-1:])

    def on(self, name: str) -> bool:
        return self.value(name).lower() not in ("", *_FALSE)

    @property
    def rehearses(self) -> bool:
        """Whether the call only prints help or does a dry run."""
        return self.on("help") or (self.on("dry-run") and self.value("dry-run") != "none")

    def only(self, names: Collection[str]) -> list[str]:
        """These flags, a word each, so that none can take a neighbour for its value."""
        return [
            f"--{name}" if value is None else f"--{name}={value}"
            for name, value in self.flags
            if name in names
        ]

    def without(self, names: Collection[str]) -> list[str]:
        return self.only({name for name, _ in self.flags}.difference(names))
