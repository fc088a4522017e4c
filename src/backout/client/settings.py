"""Reads a home's settings.toml."""

import os
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from backout.model.errors import BadInput
from backout.model.settings import ClusterSettings, Settings
from backout.model.spec import explain


def read_settings(home: Path) -> Settings:
    """As the file is now, so that most settings take effect without a restart."""
    path = home / "settings.toml"
    try:
        return _parse(path, path.read_bytes())
    except FileNotFoundError:
        return _parse(path, b"")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def cluster_settings(home: Path, env: Mapping[str, str] = os.environ) -> ClusterSettings:
    """BACKOUT_ADDRESS and its neighbours override the file. TEMPORAL_ADDRESS does not."""
    given = {
        name: value
        for name in ("address", "namespace", "task_queue")
        if (value := env.get(f"BACKOUT_{name.upper()}"))
    }
    return read_settings(home).cluster.model_copy(update=given)


@lru_cache(maxsize=4)
def _parse(path: Path, raw: bytes) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(raw.decode("utf-8-sig")))
    except ValidationError as error:
        raise BadInput(f"{path}: {explain(error)}. Correct it and try again.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}. Correct it and try again.") from None
