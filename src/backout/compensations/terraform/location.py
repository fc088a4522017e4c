"""Where a state lives, and what it takes to reach it and its providers again."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import Field

from backout.compensations.context import Context
from backout.compensations.terraform.adapter import TerraformProgram
from backout.compensations.terraform.arguments import TerraformCommand
from backout.compensations.terraform.state import State
from backout.model.base import Payload
from backout.model.change import Target
from backout.model.errors import TargetUnavailable
from backout.model.text import command_line, is_secret_variable

LOCK_FILE = ".terraform.lock.hcl"
LOCAL_PROVIDERS = frozenset(
    {"terraform", "local", "random", "null", "time", "tls", "archive", "external", "cloudinit"}
)
"""These need no credentials, so when one cannot find a resource, it is really gone."""

_PREFIXES = {
    "aws awscc s3": ("AWS_",),
    "google google-beta gcs": ("GOOGLE_", "CLOUDSDK_", "GCLOUD_"),
    "azurerm azuread azapi": ("ARM_", "AZURE_"),
    "kubernetes kubectl helm": ("KUBE", "HELM_"),
    "postgresql pg": ("PG",),
    "http": ("TF_HTTP_",),
}
"""How the variables of a provider or backend start, where that is not with its name."""
_SETTINGS = ("TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR")
_LOCKED = re.compile(r'^provider "([^"]+)" \{\s*version\s*=\s*"([^"]+)"', re.M)


class StateLocation(Payload):
    version: int = 1
    tool: str
    program: str
    folder: str
    data_dir: str
    workspace: str
    backend: str = ""
    """The text of the backend's settings as `init` saved them."""
    state_file: str | None = None
    """None for a remote backend."""
    state_option: bool = False
    lock: str = ""
    settings: dict[str, str] = Field(default_factory=dict)
    """The variables that chose the account, region and endpoint. No secrets."""
    credentials: list[str] = Field(default_factory=list)
    """The names of the variables that held credentials."""

    @classmethod
    def find(
        cls, tool: str, program: str, args: TerraformCommand, env: Mapping[str, str]
    ) -> "StateLocation":
        folder = Path(args.folder)
        data_dir = folder / (env.get("TF_DATA_DIR") or ".terraform")
        workspace = env.get("TF_WORKSPACE") or read(data_dir / "environment").strip() or "default"
        backend = read(data_dir / "terraform.tfstate")
        settings = json.loads(backend or "{}").get("backend") or {}
        state_file = None
        if settings.get("type", "local") == "local":
            config = settings.get("config") or {}
            path = config.get("path") or "terraform.tfstate"
            if workspace != "default":
                root = config.get("workspace_dir") or "terraform.tfstate.d"
                path = f"{root}/{workspace}/terraform.tfstate"
            state_file = os.path.realpath(folder / (args.value("state") or path))
        location = cls(
            tool=tool,
            program=program,
            folder=str(folder),
            data_dir=str(data_dir),
            workspace=workspace,
            backend=backend,
            state_file=state_file,
            state_option=bool(args.value("state")),
            lock=read(folder / LOCK_FILE),
        )
        prefixes = (*location.prefixes(), *_SETTINGS, "TF_ENCRYPTION")
        ours = {name: value for name, value in env.items() if name.startswith(prefixes)}
        secret = sorted(name for name, value in ours.items() if _is_secret(name, value))
        public = {name: value for name, value in ours.items() if name not in secret}
        return location.model_copy(update={"settings": public, "credentials": secret})

    @classmethod
    def of(cls, target: Target, context: Context) -> "StateLocation":
        return cls.model_validate(context.blobs.get_json(target.source["site"]))

    def target(self, lineage: str, context: Context, **source: str) -> Target:
        name = "OpenTofu" if self.tool == "tofu" else "Terraform"
        return Target(
            label=f"{name} state of {self.folder}, workspace {self.workspace}",
            identity={"lineage": lineage, "workspace": self.workspace},
            source={"site": context.blobs.put_json(self.model_dump()), **source},
        )

    @property
    def backend_type(self) -> str:
        return str((json.loads(self.backend or "{}").get("backend") or {}).get("type", "local"))

    @property
    def providers(self) -> dict[str, str]:
        return locked(self.lock)

    def module_folders(self) -> list[str]:
        """As `init` last found them, from the root module."""
        installed = json.loads(read(Path(self.data_dir, "modules/modules.json")) or "{}")
        return [module["Dir"] for module in installed.get("Modules") or []]

    def prefixes(self) -> tuple[str, ...]:
        names = {address.rpartition("/")[2] for address in self.providers} | {self.backend_type}
        known = {name: found for names, found in _PREFIXES.items() for name in names.split()}
        own = (known.get(name, (f"{name.upper()}_",)) for name in names - LOCAL_PROVIDERS)
        return tuple(sorted({prefix for found in own for prefix in found}))

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """The step's settings, with today's values of the credentials that it used."""
        groups = (*self.prefixes(), "TF_ENCRYPTION")
        replaced = (*groups, *_SETTINGS, "TF_LOG")
        result = {name: value for name, value in env.items() if not name.startswith(replaced)}
        for prefix in groups:
            needed = [name for name in self.credentials if name.startswith(prefix)]
            if needed and not any(name in env for name in needed):
                raise TargetUnavailable(
                    f"missing credentials: the step had {', '.join(needed)} set. "
                    "Roll back again from a shell that has them."
                )
            if needed:
                result |= {
                    k: v for k, v in env.items() if k.startswith(prefix) and _is_secret(k, v)
                }
        return self.pinned(result)

    def pinned(self, env: Mapping[str, str]) -> dict[str, str]:
        """The environment, with the variables that lead to this state."""
        own = {"TF_WORKSPACE": self.workspace, "TF_DATA_DIR": self.data_dir}
        return {**env, **self.settings, **own}

    def local_state(self) -> State | None:
        """None if only the program can read it."""
        if self.state_file is None:
            return None
        text = read(Path(self.state_file))
        return (
            None if '"encrypted_data"' in text and '"resources"' not in text else State.parse(text)
        )

    def state(self, program: TerraformProgram) -> State:
        return self.local_state() or State.parse(program.output_of("state pull"))

    def by_hand(self, command: str, words: Iterable[str]) -> str:
        """A command for a person to paste, wherever they are."""
        settings = {
            name: value
            for name, value in self.settings.items()
            if re.search("PROFILE|REGION|PROJECT|SUBSCRIPTION|ENDPOINT|CTX|CONFIG", name)
        }
        if self.data_dir != os.path.join(self.folder, ".terraform"):
            settings["TF_DATA_DIR"] = self.data_dir
        variables = [f"{k}={v}" for k, v in {**settings, "TF_WORKSPACE": self.workspace}.items()]
        state = [f"-state={self.state_file}"] if self.state_option else []
        program = [self.tool, f"-chdir={self.folder}", *command.split()]
        return command_line(["env", *variables, *program, *state, *words])


def change_id(address: str, lineage: str) -> str:
    return f"terraform:{address}:{lineage[:8]}"


def locked(lock: str) -> dict[str, str]:
    """The version of each provider in a lock file."""
    return dict(_LOCKED.findall(lock))


def read(path: Path) -> str:
    """A file's text, or nothing if it is absent."""
    try:
        return path.read_text(encoding="utf-8")
    except (FileNotFoundError, NotADirectoryError):
        return ""


def _is_secret(name: str, value: str) -> bool:
    inline = name == "TF_ENCRYPTION" or value.lstrip().startswith("{")
    return inline or is_secret_variable(name, value)
