"""The one place that runs Terraform or OpenTofu on Backout's own behalf."""

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from python_terraform import Terraform

from backout.model.errors import BackoutError

READ_TIMEOUT = 30 * 60
APPLY_TIMEOUT = 6 * 3600
STOP_TIMEOUT = 120


class TerraformProgram(Terraform):  # type: ignore[misc]
    """python-terraform builds the command lines, and this class runs them.

    The library's own `cmd` has no timeout, always passes `os.environ`, and logs all output.
    """

    def __init__(self, path: str, folder: str | Path, env: Mapping[str, str]) -> None:
        super().__init__(working_dir=str(folder), terraform_bin_path=path)
        self.name = os.path.basename(path)
        self.env = {k: v for k, v in env.items() if not k.startswith("TF_CLI_ARGS")}
        # Without this, a plan ends with advice that names Backout's temporary plan file.
        self.env["TF_IN_AUTOMATION"] = "1"

    def read_state_file(self, file_path: str | None = None) -> None:
        """The library would parse whatever state file lies in the folder, and fail on a bad one."""

    def cmd(
        self,
        cmd: str,
        *args: str,
        private: Sequence[str] = (),
        timeout: float = READ_TIMEOUT,
        **options: Any,
    ) -> tuple[int, str, str]:
        """Run a command. `private` arguments go through the environment, where `ps` shows none."""
        env = {**self.env, f"TF_CLI_ARGS_{cmd}": shlex.join(private)} if private else self.env
        try:
            process = subprocess.Popen(
                self.generate_cmd_string(cmd, *args, **options),
                cwd=self.working_dir,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            why = f"Cannot run {self.name} in {self.working_dir}: {error}"
            raise BackoutError(f"{why}. Check that folder, and PATH.") from None
        with process:
            try:
                out, err = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                _stop(process)
                raise BackoutError(
                    f"{self.name} {cmd} gave no answer in {timeout:g} seconds, and was stopped."
                ) from None
        return process.returncode, out, err

    def output_of(self, cmd: str, *args: str, **options: Any) -> str:
        """The standard output of a command that must succeed."""
        code, out, err = self.cmd(cmd, *args, **options)
        if code:
            raise BackoutError(f"{self.name} {cmd} failed: {err.strip() or f'exit code {code}'}")
        return out


def _stop(process: "subprocess.Popen[str]") -> None:
    """Interrupt first, so that it saves its state and gives up its lock."""
    process.send_signal(signal.SIGINT)
    try:
        process.communicate(timeout=STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
