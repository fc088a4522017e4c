"""Makes this process's own tools and libraries part of an observed step."""

import asyncio
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from backout.local import startup
from backout.local.home import STORE_VARIABLES
from backout.local.shim_folder import step_variables

_hooks = sys.modules.get(startup.COPY, startup)
"""A program that itself runs in a step has loaded the hooks already."""
_link: Any = import_module(f"{_hooks.__name__}.link")
_inherited = _link.step
_current: ContextVar[Mapping[str, str] | None] = ContextVar("backout_step", default=None)
_open: list[dict[str, str]] = []
_original: dict[str, str | None] = {}


@contextmanager
def observing(home: str, task: str, ticket: str) -> Iterator[None]:
    """The environment is process-wide, so with steps open at once, programs join the newest."""
    added = {**step_variables(home, os.environ, ticket), "BACKOUT_TASK": task}
    _link.step = _step
    _hooks.install()
    token = _current.set(added)
    for name in added:
        _original.setdefault(name, os.environ.get(name))
    for name in [name for name in os.environ if name.startswith(STORE_VARIABLES)]:
        _original[name] = os.environ.pop(name)
    _open.append(added)
    os.environ.update(added)
    try:
        yield
    finally:
        _current.reset(token)
        _open.remove(added)
        for name, value in (_open[-1] if _open else _original).items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if not _open:
            _original.clear()


def _step() -> Mapping[str, str] | None:
    if variables := _current.get():
        return variables
    for newest in _open[-1:]:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            # A thread that a step started, such as one of S3's transfers, inherits no context.
            return newest
    inherited: Mapping[str, str] | None = _inherited()
    return inherited
