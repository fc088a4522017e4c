"""A command line, as Terraform reads it."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

_VALUED = frozenset(
    {"var", "var-file", "target", "target-file", "exclude", "exclude-file", "replace", "state"}
    | {"state-out", "backup", "backup-out", "lock-timeout", "parallelism", "config", "invoke"}
    | {"backend-config", "from-module", "plugin-dir", "filter", "test-directory", "json-into"}
)


@dataclass(frozen=True)
class TerraformCommand:
    folder: str
    """Where it runs, after `-chdir`."""
    leading: list[str]
    command: str
    """`apply`, or `state mv`."""
    options: list[tuple[str, str | None]]
    operands: list[str]

    @classmethod
    def parse(cls, args: Sequence[str], cwd: str, env: Mapping[str, str]) -> "TerraformCommand":
        at = next((i for i, arg in enumerate(args) if not arg.startswith("-")), len(args))
        leading = list(args[:at])
        end = at + (2 if args[at : at + 1] in (["state"], ["workspace"], ["env"]) else 1)
        command = " ".join(args[at:end])
        folders = [arg.partition("=")[2] for arg in leading if arg.startswith("-chdir=")]
        specific = "TF_CLI_ARGS_" + command.replace(" ", "_").replace("-", "_")
        extra = [
            word for name in (specific, "TF_CLI_ARGS") for word in shlex.split(env.get(name, ""))
        ]
        words = iter([*extra, *args[end:]])
        options: list[tuple[str, str | None]] = []
        operands: list[str] = []
        for word in words:
            name, equals, value = word.lstrip("-").partition("=")
            if word == "--":
                operands += words
            elif word == "-" or not word.startswith("-"):
                operands.append(word)
            elif equals:
                options.append((name, value))
            else:
                options.append((name, next(words, "") if name in _VALUED else None))
        folder = os.path.realpath(os.path.join(cwd, *folders[-1:]))
        return cls(folder, leading, command, options, operands)

    def on(self, name: str) -> bool:
        """Whether a switch is given and not `=false`."""
        given = [value or "true" for option, value in self.options if option == name]
        return bool(given) and given[-1].lower() in ("true", "t", "1")

    def value(self, name: str) -> str | None:
        return dict(self.options).get(name)

    def only(self, names: Collection[str]) -> list[str]:
        """These options, in their order."""
        return [
            f"-{name}" if value is None else f"-{name}={value}"
            for name, value in self.options
            if name in names
        ]

    def without(self, names: Collection[str]) -> list[str]:
        return self.only({name for name, _ in self.options} - set(names))
