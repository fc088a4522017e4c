"""Reads a home's settings.toml."""

import os
import tomllib
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError
from temporalio.envconfig import ClientConfigProfile

from backout.local.home import SETTINGS_VARIABLE, settings_path
from backout.model.errors import BadInput
from backout.model.settings import ClusterSettings, Settings
from backout.model.spec import explain
from backout.model.text import one_line


def read_settings(home: Path) -> Settings:
    """As the file is now, so that most settings take effect without a restart."""
    path = Path(settings_path(str(home)))
    try:
        return _parse(path, path.read_bytes())
    except FileNotFoundError:
        if os.environ.get(SETTINGS_VARIABLE):
            raise BadInput(f"{SETTINGS_VARIABLE} names {path}, which is not there.") from None
        return _parse(path, b"")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def cluster_settings(home: Path, **options: str | None) -> ClusterSettings:
    """Options win over BACKOUT_ADDRESS and its neighbours, and those over the file.

    Temporal's own configuration fills the gaps, but only once one of them has named a cluster.
    """
    given = {
        name: value
        for name in ("address", "namespace", "task_queue", "profile", "codec")
        if (value := options.get(name) or os.environ.get(f"BACKOUT_{name.upper()}"))
    }
    cluster = read_settings(home).cluster.model_copy(update=given)
    if not (cluster.address or cluster.profile):
        if cluster.client_only:
            raise BadInput(
                f"{settings_path(str(home))}: cluster.client_only needs cluster.address."
            )
        return cluster
    try:
        profile = ClientConfigProfile.load(cluster.profile)
    except Exception as error:  # The SDK does not export its ConfigError.
        raise BadInput(f"Temporal's configuration: {one_line(str(error))}. Correct it.") from None
    address = cluster.address or profile.address
    if address is None:
        raise BadInput(f"Temporal's profile {cluster.profile} has no address. Add one to it.")
    namespace = cluster.namespace or profile.namespace or "default"
    return cluster.model_copy(update={"address": address, "namespace": namespace})


@lru_cache(maxsize=4)
def _parse(path: Path, raw: bytes) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(raw.decode("utf-8-sig")))
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error)}. Correct it and try again.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}. Correct it and try again.") from None
