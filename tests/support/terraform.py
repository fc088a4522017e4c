"""The real terraform and tofu, with providers from a mirror on disk."""

import json
import shutil
from pathlib import Path

from tests.support.tools import need


def offline(env, *, aws=False):
    """`env` with both programs first on PATH, and the local provider to install.

    `aws` adds the AWS provider, which is a slow toolset.
    """
    prefix, settings = need("terraform"), Path(env["TF_CLI_CONFIG_FILE"])
    folders = [prefix / "plugins", *([_starters(settings.with_name("providers"))] if aws else [])]
    mirrors = "".join(f'  filesystem_mirror {{ path = "{each}" }}\n' for each in folders)
    settings.write_text(f"provider_installation {{\n{mirrors}}}\n")
    return {**env, "PATH": f"{prefix}/bin:{env['PATH']}"}


def _starters(mirror):
    """Every command hashes its providers, so it gets a script that starts AWS's 1.3 GB."""
    plugins = need("terraform-aws") / "plugins"
    for binary in plugins.rglob("terraform-provider-*"):
        _script(mirror / binary.relative_to(plugins), f'exec "{binary}" "$@"')
    return mirror


def watched(env, folder, tool="terraform"):
    """`env` with a wrapper around the real program, and the file that lists its arguments."""
    log = folder / f"{tool}.log"
    real = shutil.which(tool, path=env["PATH"])
    _script(folder / tool, f'echo "$@" >> "{log}"\nexec "{real}" "$@"')
    log.touch()
    return {**env, "PATH": f"{folder}:{env['PATH']}"}, log


def commands(log):
    """The commands that a watched program was given since the last look."""
    found = [line.split()[0] for line in log.read_text().splitlines()]
    log.write_text("")
    return found


def _script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def providers(*names):
    """A block that lets tofu, too, find the mirror's providers."""
    lines = "".join(f'{n} = {{ source = "registry.terraform.io/hashicorp/{n}" }}\n' for n in names)
    return f"terraform {{\nrequired_providers {{\n{lines}}}\n}}\n"


AWS_ON_MOTO = """
provider "aws" {
  s3_use_path_style           = true
  skip_metadata_api_check     = true
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  max_retries                 = 1
}
"""
"""The endpoint, region and keys come from the usual AWS variables."""


def resources(state_file):
    """Each managed resource's attributes by address, read straight from a local state file."""
    text = Path(state_file).read_text() if Path(state_file).exists() else ""
    found = {}
    for resource in json.loads(text or "{}").get("resources", []):
        parts = (resource.get("module"), resource["type"], resource["name"])
        for instance in resource["instances"] if resource["mode"] == "managed" else []:
            key = f"[{json.dumps(instance['index_key'])}]" if "index_key" in instance else ""
            found[".".join(filter(None, parts)) + key] = instance["attributes"]
    return found
