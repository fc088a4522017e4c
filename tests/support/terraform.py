"""The real terraform and tofu, with providers from a mirror on disk."""

import json
from pathlib import Path

from tests.support.tools import need


def offline(env, *, aws=False):
    """`env` with both programs first on PATH, and the local provider to install.

    `aws` adds the AWS provider, which is a slow toolset.
    """
    prefixes = [need("terraform"), *([need("terraform-aws")] if aws else [])]
    mirrors = "".join(f'  filesystem_mirror {{ path = "{each}/plugins" }}\n' for each in prefixes)
    Path(env["TF_CLI_CONFIG_FILE"]).write_text(f"provider_installation {{\n{mirrors}}}\n")
    return {**env, "PATH": f"{prefixes[0]}/bin:{env['PATH']}"}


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
