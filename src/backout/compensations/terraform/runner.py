"""Runs a saved configuration against the real state, whatever its folder holds by now.

While the folder still has that configuration, Terraform runs there. Otherwise it runs in a private
mirror, where the saved files are real and everything else is a link to the original.
"""

import json
import os
import re
import shlex
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backout.compensations.context import Context
from backout.compensations.terraform.adapter import APPLY_TIMEOUT, TerraformProgram
from backout.compensations.terraform.configuration import SUFFIXES, Configuration
from backout.compensations.terraform.location import LOCK_FILE, StateLocation, locked, read
from backout.compensations.terraform.plan import TerraformPlan
from backout.compensations.terraform.shown import read_once
from backout.compensations.terraform.state import State, Values
from backout.model.errors import BackoutError

LOCK_TIMEOUT = "3s"
MAX_NEIGHBOURS = 500

_COMPLETE = re.compile(r": (?:Modifications|Destruction) complete after ")
_NOT_LINKED = (*SUFFIXES, ".auto.tfvars", ".auto.tfvars.json", "terraform.tfvars", LOCK_FILE)


@dataclass(frozen=True)
class SavedPlan:
    plan: TerraformPlan
    content: bytes
    configuration: Configuration


class PlanRunner:
    def __init__(
        self,
        location: StateLocation,
        configuration: Configuration,
        program: TerraformProgram,
        scratch: Path,
    ) -> None:
        self.location, self.configuration, self.program = location, configuration, program
        self.plan_file, self.variables = scratch / "plan", scratch / "pinned.tfvars.json"
        self.variables.write_text(json.dumps(configuration.variables))
        self.options = {"input": False, "lock_timeout": LOCK_TIMEOUT, "state": location.state_file}

    def state(self) -> State:
        return self.location.state(self.program)

    def plan(self, addresses: Sequence[str], *, destroy: bool = False) -> SavedPlan:
        """Plan for these and whatever Terraform ties to them. With none, for everything."""
        self._save_a_plan(addresses, destroy)
        plan = read_once(self.program, self.plan_file)
        return SavedPlan(plan, self.plan_file.read_bytes(), self.configuration)

    def refreshed(self, addresses: Sequence[str]) -> dict[str, Values]:
        """As the providers read them now. `show` would start every provider again."""
        self._save_a_plan(addresses, destroy=False)
        with zipfile.ZipFile(self.plan_file) as archive:
            state = State.parse(archive.read("tfstate").decode())
        return {address: each.values for address, each in state.instances.items()}

    def _save_a_plan(self, addresses: Sequence[str], destroy: bool) -> None:
        self.program.output_of(
            "plan",
            "-no-color",
            destroy=destroy or None,
            target=list(addresses),
            var_file=self.variables,
            out=self.plan_file,
            **self.options,
        )

    def apply(self, saved: SavedPlan) -> None:
        """Terraform refuses the plan if the state has changed since it was made."""
        self.plan_file.write_bytes(saved.content)

        def progress(output: str) -> str:
            return f": {len(_COMPLETE.findall(output))} of {len(saved.plan.touched)} done"

        try:
            self.program.output_of(
                "apply",
                "-no-color",
                str(self.plan_file),
                backup="-" if self.location.state_file else None,
                timeout=APPLY_TIMEOUT,
                progress=progress,
                **self.options,
            )
        finally:
            # After a failed upload this is the only record of what happened.
            rescued = Path(self.program.working_dir, "errored.tfstate")
            if rescued.is_file() and not rescued.resolve().is_relative_to(self.location.folder):
                Path(self.location.folder).mkdir(parents=True, exist_ok=True)
                Path(self.location.folder, rescued.name).write_bytes(rescued.read_bytes())


@contextmanager
def runner_for(
    location: StateLocation, configuration: Configuration, context: Context
) -> Iterator[PlanRunner]:
    env = location.environment(context.env)
    executable = context.program(location.program, location.tool)
    files = configuration.contents(context)
    with context.scratch() as scratch:
        if not files or _intact(location, configuration, files):
            program = TerraformProgram(executable, location.folder, env, context)
        else:
            folder = _mirror(location, configuration, files, scratch / "root")
            data = scratch / "data"
            env["TF_DATA_DIR"] = str(data)
            program = TerraformProgram(executable, folder, env, context)
            _initialise(location, configuration, program, data)
        yield PlanRunner(location, configuration, program, scratch)


def _intact(location: StateLocation, configuration: Configuration, files: dict[str, bytes]) -> bool:
    folder, data = Path(location.folder), Path(location.data_dir)
    try:
        present = {
            os.path.normpath(os.path.join(module["Dir"], name))
            for module in configuration.modules
            for name in os.listdir(folder / module["Dir"])
            if name.endswith(SUFFIXES)
        }
        return (
            present <= files.keys()
            and all((folder / path).read_bytes() == content for path, content in files.items())
            and read(folder / LOCK_FILE) == location.lock
            and read(data / "terraform.tfstate") == location.backend
            and all(_binary(data, *provider) for provider in location.providers.items())
            and (len(configuration.modules) == 1 or (data / "modules/modules.json").exists())
        )
    except OSError:
        return False


def _mirror(
    location: StateLocation, configuration: Configuration, files: dict[str, bytes], root: Path
) -> Path:
    def real(path: str) -> Path:
        return Path(os.path.normpath(os.path.join(location.folder, path)))

    def mirrored(path: Path) -> Path:
        return root / path.relative_to("/")

    modules = {real(module["Dir"]) for module in configuration.modules}
    folders = {*modules, *(up for path in [*modules, *map(real, files)] for up in path.parents)}
    for folder in folders:
        mirrored(folder).mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        mirrored(real(path)).write_bytes(content)
    for folder in folders:
        names = os.listdir(folder) if os.access(folder, os.R_OK) and folder.is_dir() else []
        if folder not in modules and len(names) > MAX_NEIGHBOURS:
            continue
        for name in names:
            link = mirrored(folder) / name
            if not link.exists() and not (folder in modules and name.endswith(_NOT_LINKED)):
                link.symlink_to(folder / name)
    return mirrored(real("."))


def _initialise(
    location: StateLocation, configuration: Configuration, program: TerraformProgram, data: Path
) -> None:
    """Make what `init` would. It runs only if a provider is no longer installed."""
    folder = Path(program.working_dir)
    (data / "modules").mkdir(parents=True)
    (data / "modules/modules.json").write_text(json.dumps({"Modules": configuration.modules}))
    # A later step may have added providers, whose resources are in the same state.
    providers = {**locked(read(Path(location.folder, LOCK_FILE))), **location.providers}
    homes = [Path(location.data_dir), data.with_name("fetched")]
    if not all(_binary(homes[0], *provider) for provider in location.providers.items()):
        _fetch(location, program, homes[1])
    cwd = location.folder if os.path.isdir(location.folder) else str(folder)
    lock = ""
    for address, version in providers.items():
        binary = next(filter(None, (_binary(home, address, version) for home in homes)), None)
        if binary is None:
            continue
        # A provider resolves relative paths in the state from the folder that it starts in.
        starter = data / "providers" / address / version / binary.parent.name / binary.name
        starter.parent.mkdir(parents=True)
        start = f'cd {shlex.quote(cwd)} && exec {shlex.quote(str(binary))} "$@"'
        starter.write_text(f"#!/bin/sh\n{start}\n")
        starter.chmod(0o700)
        lock += f'provider "{address}" {{\n  version = "{version}"\n}}\n'
    (folder / LOCK_FILE).write_text(lock)
    if location.backend:
        (data / "terraform.tfstate").write_text(location.backend)


def _fetch(location: StateLocation, program: TerraformProgram, data: Path) -> None:
    """Install the providers that the step's lock file names, checked against its hashes."""
    folder = data.with_name("requirements")
    folder.mkdir()
    required = {
        f"p{number}": {"source": address, "version": version}
        for number, (address, version) in enumerate(location.providers.items())
    }
    (folder / "main.tf.json").write_text(
        json.dumps({"terraform": {"required_providers": required}})
    )
    (folder / LOCK_FILE).write_text(location.lock)
    env = {**program.env, "TF_DATA_DIR": str(data), "TF_WORKSPACE": "default"}
    installer = TerraformProgram(program.terraform_bin_path, folder, env, program.context)
    try:
        installer.output_of("init", "-no-color", input=False)
    except BackoutError as error:
        raise BackoutError(f"The step's providers are no longer installed, and {error}") from None


def _binary(data: Path, address: str, version: str) -> Path | None:
    return next((data / "providers" / address / version).glob("*/terraform-provider-*"), None)
