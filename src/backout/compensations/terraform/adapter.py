"""The one place that runs Terraform or OpenTofu on Backout's own behalf."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from python_terraform import Terraform

from backout.compensations.context import Context
from backout.compensations.shared.guarded import run_guarded
from backout.model.errors import BackoutError

READ_TIMEOUT = 30 * 60
APPLY_TIMEOUT = 6 * 3600


class TerraformProgram(Terraform):  # type: ignore[misc]
    """python-terraform builds the command lines, and this class runs them.

    The library's own `cmd` has no timeout, always passes `os.environ`, and logs all output.
    """

    def __init__(
        self, path: str, folder: str | Path, env: Mapping[str, str], context: Context
    ) -> None:
        super().__init__(working_dir=str(folder), terraform_bin_path=path)
        self.name, self.context = os.path.basename(path), context
        self.env = {k: v for k, v in env.items() if not k.startswith("TF_CLI_ARGS")}
        # Without this, a plan ends with advice that names Backout's temporary plan file.
        self.env["TF_IN_AUTOMATION"] = "1"
        # Nobody would see its notice of a newer release.
        self.env["CHECKPOINT_DISABLE"] = "1"

    def read_state_file(self, file_path: str | None = None) -> None:
        """The library would parse whatever state file lies in the folder, and fail on a bad one."""

    def cmd(
        self,
        cmd: str,
        *args: str,
        private: Sequence[str] = (),
        timeout: float = READ_TIMEOUT,
        progress: Callable[[str], str] = lambda _output: "",
        **options: Any,
    ) -> tuple[int, str, str]:
        """Run a command. `private` arguments go through the environment, where `ps` shows none."""
        env = {**self.env, f"TF_CLI_ARGS_{cmd}": shlex.join(private)} if private else self.env
        argv = self.generate_cmd_string(cmd, *args, **options)
        done = run_guarded(
            argv,
            self.working_dir,
            env,
            self.context,
            what=f"{self.name} {cmd}",
            timeout=timeout,
            progress=progress,
        )
        return done.returncode, done.stdout, done.stderr

    def output_of(self, cmd: str, *args: str, **options: Any) -> str:
        """The standard output of a command that must succeed."""
        code, out, err = self.cmd(cmd, *args, **options)
        if code:
            raise BackoutError(f"{self.name} {cmd} failed: {err.strip() or f'exit code {code}'}")
        return out
