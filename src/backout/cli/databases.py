"""What `install` and `doctor` say of databases. Only registered ones are connected to."""

import os
from collections.abc import Iterator
from pathlib import Path

from backout.compensations.files.git import repository_of
from backout.compensations.postgres.inspection import inspect
from backout.compensations.postgres.registered import Address, registered, unregistered, url_for
from backout.model.errors import BackoutError, StoreError
from backout.model.health import Check
from backout.model.settings import Settings
from backout.model.text import size_in_words
from backout.store.blobs import Blobs
from backout.store.store import Store


def saved_copies(home: Path) -> Blobs | None:
    """It makes no store where there is none."""
    return Store(home).blobs if (home / "store" / "store.db").exists() else None


def suggestions(home: Path, workspace: str) -> list[str]:
    return [
        f"{each.variable} leads to PostgreSQL database {each.label}. To be able to undo changes to "
        f'it, run "{each.command}", which copies its rows into the home.'
        for each in unregistered(saved_copies(home), workspace, os.environ)[:5]
    ]


def check_databases(home: Path, settings: Settings) -> Iterator[Check]:
    here = os.path.realpath(".")
    try:
        blobs = saved_copies(home)
        addresses = registered(blobs, here) if blobs else []
        advice = suggestions(home, here) or suggestions(home, repository_of(here) or here)
    except StoreError:  # The store's own check reports it.
        return
    for address in addresses:
        yield from _check(address, settings)
    yield from (Check(name="database", result="warning", detail=each) for each in advice)


def _check(address: Address, settings: Settings) -> Iterator[Check]:
    try:
        found = inspect(url_for(address, os.environ), settings.databases.max_bytes)
        if found.system != address.system:
            raise BackoutError(
                "It is on another server than the one that was registered. "
                f'If it should be, run "{address.command}".'
            )
    except BackoutError as error:
        detail = f"{address.label} cannot be recorded from here. {error}"
        yield Check(name="database", result="failed", detail=detail)
        return
    detail = f"{address.label}, from {address.variable}: {size_in_words(found.size)}"
    yield Check(name="database", result="ok", detail=detail)
    yield from (Check(name="database", result="warning", detail=each) for each in found.warnings)
