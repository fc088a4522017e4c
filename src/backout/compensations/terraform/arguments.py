"""A command line, as Terraform reads it."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backout.compensations.shared.arguments import Arguments, parse

_VALUED = """var var-file target target-file exclude exclude-file replace state state-out backup
    backup-out lock-timeout parallelism config invoke backend-config from-module plugin-dir filter
    test-directory json-into"""


@dataclass(kw_only=True)
class TerraformCommand(Arguments):
    folder: str
    """Where it runs, after `-chdir`."""
    leading: list[str]
    command: str
    """`apply`, or `state mv`. Its `words` and `flags` are what follows."""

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
        own = parse([*extra, *args[end:]], valued=_VALUED, dashes="-")
        folder = os.path.realpath(os.path.join(cwd, *folders[-1:]))
        return cls(**vars(own), folder=folder, leading=leading, command=command)
