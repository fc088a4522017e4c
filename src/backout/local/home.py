"""Where a home keeps things."""

import os
import sys

STORE_VARIABLES = "BACKOUT_STORE_"
"""Starts the names of the storage's key and credentials, which only the worker may have."""
SETTINGS_VARIABLE = "BACKOUT_SETTINGS"
_MAX_SOCKET_PATH = 100
_WORKER_SOCKET = "worker.sock"


def without_store_secrets(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(STORE_VARIABLES)}


def find_home() -> str:
    if home := os.environ.get("BACKOUT_HOME"):
        return os.path.abspath(os.path.expanduser(home))
    return _platform_folder("XDG_DATA_HOME", "~/.local/share", "~/Library/Application Support")


def settings_path(home: str) -> str:
    """A step can write to the home, so a worker that relies on its settings keeps them outside."""
    return os.path.abspath(os.environ.get(SETTINGS_VARIABLE) or os.path.join(home, "settings.toml"))


def fetched_temporal() -> str:
    """Where Temporal's CLI is installed when PATH has none. All homes share it."""
    return os.path.join(
        _platform_folder("XDG_CACHE_HOME", "~/.cache", "~/Library/Caches"), "temporal"
    )


def make_private(folder: str) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    status = os.stat(folder)
    if status.st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    if status.st_mode & 0o077:
        os.chmod(folder, 0o700)


def socket_path(home: str, name: str = _WORKER_SOCKET) -> str:
    path = os.path.join(home, name)
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        return path
    import hashlib

    folder = f"/tmp/backout-{os.getuid()}"
    make_private(folder)
    named = os.fsencode(home if name == _WORKER_SOCKET else path)
    return f"{folder}/{hashlib.sha256(named).hexdigest()[:24]}.sock"


def _platform_folder(variable: str, linux: str, mac: str) -> str:
    default = os.path.expanduser(mac if sys.platform == "darwin" else linux)
    return os.path.join(os.environ.get(variable) or default, "backout")
