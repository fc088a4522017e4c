"""Tells whether the code on disk is still the code that a worker loaded."""

import hashlib
import os
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backout.connection.endpoint import Endpoint

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def edition() -> str:
    """Changes with any of the package's source files. Empty if the package is gone."""
    stamps: list[tuple[int, ...]] = []
    for folder, folders, names in os.walk(PACKAGE):
        folders[:] = (name for name in folders if name != "__pycache__")
        stamps += (stamp(f"{folder}/{name}") for name in names if name.endswith(".py"))
    return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest()[:16] if stamps else ""


def stamp(path: str) -> tuple[int, ...]:
    """With the inode, since some installers give every file the same time."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()


def mismatch(endpoint: "Endpoint") -> str | None:
    """For a worker that runs: how its code differs from this command's, and what to do."""
    if endpoint.package and os.path.realpath(endpoint.package) != os.path.realpath(PACKAGE):
        return f'It runs the installation in {endpoint.package}. For this one, run "backout down".'
    if endpoint.edition == edition():
        return None
    if endpoint.foreground:
        return "It runs the code from before an upgrade. Stop it and start it again."
    return (
        "It runs the code from before an upgrade, until no step, rollback or submitted task is "
        'open. "backout down" stops it sooner.'
    )
