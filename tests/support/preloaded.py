"""What each forked command would otherwise do for itself: its imports, and building its models."""

from importlib import import_module
from pkgutil import iter_modules

from pydantic import BaseModel

from backout.cli import commands, group  # noqa: F401

LONG_LIVED = {"run", "hook", "worker", "mcp", "demo", "ui"}
for _module in iter_modules(commands.__path__):
    if _module.name not in LONG_LIVED:
        import_module(f"{commands.__name__}.{_module.name}")

_models = [BaseModel]
for _model in _models:
    _models += _model.__subclasses__()
    if _model.__module__.startswith("backout."):
        _model.model_rebuild()
