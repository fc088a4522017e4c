"""A copy of the configuration that a plan was made from."""

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

from pydantic import Field

from backout.compensations.context import Context
from backout.compensations.terraform.masking import Mask
from backout.compensations.terraform.plan import TerraformPlan
from backout.compensations.terraform.state import Values
from backout.model.base import Payload

SUFFIXES = (".tf", ".tf.json", ".tofu", ".tofu.json")
MAX_DATA_FILE = 20 << 20

_READS_FILE = re.compile(
    r'\b(?:template)?file\w*\(\s*"(?:\$\{path\.(module|root|cwd)\}/)?([^"$\\/~][^"$\\]*)"'
)


class Configuration(Payload):
    version: int = 1
    files: dict[str, str] = Field(default_factory=dict)
    """Copies by path from the root module. There are none if the plan was encrypted."""
    modules: list[dict[str, Any]] = Field(default_factory=list)
    variables: Values = Field(default_factory=dict)
    ephemeral: bool = False
    """Some variable is in no plan, so it must be given again to apply one."""
    options: list[str] = Field(default_factory=list)
    """Options that give the same variables by hand, apart from secret ones."""

    @classmethod
    def save(
        cls, file: Path, plan: TerraformPlan, folder: str, var_files: list[str], context: Context
    ) -> "Configuration":
        """A plan file holds its own configuration, even if the folder has moved on since."""
        contents: dict[str, bytes] = {}
        modules = []
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                modules = json.loads(archive.read("tfconfig/modules.json"))
                for module in modules:
                    module["Dir"] = os.path.relpath(os.path.join(folder, module["Dir"]), folder)
                homes = {f"tfconfig/m-{module['Key']}": module["Dir"] for module in modules}
                for name in archive.namelist():
                    parent, _, base = name.rpartition("/")
                    if parent in homes:
                        source = archive.read(name)
                        contents[os.path.normpath(os.path.join(homes[parent], base))] = source
                        contents |= _data_files(source, homes[parent], folder)
        return cls(
            files={path: context.blobs.put(content) for path, content in contents.items()},
            modules=modules,
            variables=plan.variables,
            ephemeral=any(re.search(rb'ephemeral"?\s*[=:]\s*true', c) for c in contents.values()),
            options=var_files + _public_variables(plan),
        )

    def contents(self, context: Context) -> dict[str, bytes]:
        return {path: context.blobs.get(ref) for path, ref in self.files.items()}

    @classmethod
    def load(cls, ref: str, context: Context) -> "Configuration":
        return cls.model_validate(context.blobs.get_json(ref))


def _data_files(source: bytes, module: str, folder: str) -> dict[str, bytes]:
    """The files that `file("…")` and `templatefile("…")` name outright."""
    found = {}
    for base, name in _READS_FILE.findall(source.decode(errors="replace")):
        path = os.path.normpath(os.path.join(module if base == "module" else "", name))
        file = Path(folder, path)
        if file.is_file() and file.stat().st_size <= MAX_DATA_FILE:
            found[path] = file.read_bytes()
    return found


def _public_variables(plan: TerraformPlan) -> list[str]:
    mask = Mask([plan], [])
    return [
        f"-var={name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in plan.variables.items()
        if value not in (None, plan.defaults.get(name))
        and name not in plan.sensitive_variables
        and mask.value(name, value) == value
        and len(str(value)) <= 500
    ]
