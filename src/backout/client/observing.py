"""Makes this process's own tools and boto3 calls part of an observed step."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from backout.local.botocore_capture import capture_boto3
from backout.local.shim_folder import step_variables

_Address = tuple[str, str]
_current: ContextVar[_Address | None] = ContextVar("backout_step", default=None)
_open: list[dict[str, str]] = []
_original: dict[str, str | None] = {}


@contextmanager
def observing(home: str, task: str, ticket: str) -> Iterator[None]:
    """The environment is process-wide, so with steps open at once, programs join the newest."""
    added = {**step_variables(home, os.environ, ticket), "BACKOUT_TASK": task}
    capture_boto3(_address)
    token = _current.set((added["BACKOUT_SOCKET"], ticket))
    for name in added:
        _original.setdefault(name, os.environ.get(name))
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


def _address() -> _Address | None:
    if (address := _current.get()) or not _open:
        return address
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        # A thread that a step started, such as one of S3's transfers, inherits no context.
        return _open[-1]["BACKOUT_SOCKET"], _open[-1]["BACKOUT_STEP"]
    return None
