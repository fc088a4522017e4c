"""Finds the compensation for a kind, and the recorder for a tool.

A family is a module with the lists `COMPENSATIONS` and `RECORDERS`. Families load on first use,
since some import large SDKs. A plugin is a module with `Action` classes, those lists, or both. The
`plugins` setting or the `backout.plugins` entry-point group names it.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from backout.compensations.base import Compensation
from backout.compensations.custom import Action, ActionCompensation, ActionRecorder
from backout.compensations.recorder import Recorder
from backout.model.errors import BackoutError

FAMILIES: dict[str, tuple[str, tuple[str, ...]]] = {
    "file": ("backout.compensations.files", ()),
    "aws": ("backout.compensations.aws", ("aws", "aws-api")),
    "kubernetes": ("backout.compensations.kubernetes", ("kubectl",)),
    "helm": ("backout.compensations.helm", ("helm",)),
    "terraform": ("backout.compensations.terraform", ("terraform", "tofu")),
    "docker": ("backout.compensations.docker", ("docker",)),
    "gcloud": ("backout.compensations.gcloud", ("gcloud",)),
    "azure": ("backout.compensations.azure", ("az",)),
}
"""Each family's module, and the tools that it records."""

_TAKEN = {"git", "manual", *FAMILIES, *(tool for _, tools in FAMILIES.values() for tool in tools)}
_Found = TypeVar("_Found")


@dataclass
class _Offer:
    """What one module registers."""

    compensations: dict[str, Compensation] = field(default_factory=dict)
    recorders: dict[str, Recorder] = field(default_factory=dict)

    @classmethod
    def of(cls, module: ModuleType) -> "_Offer":
        offer = cls(
            {each.kind: each for each in getattr(module, "COMPENSATIONS", ())},
            {each.tool: each for each in getattr(module, "RECORDERS", ())},
        )
        for each in vars(module).values():
            if Action in getattr(each, "__mro__", ()) and each.__declared__.name:
                offer.add(each)
        return offer

    def add(self, action: type[Action]) -> None:
        declared, compensation = action.__declared__, ActionCompensation(action)
        if taken := _TAKEN & {declared.name, declared.thing}:
            raise BackoutError(f"{action.__name__}: Backout itself uses the name {min(taken)}")
        if missing := sorted(action.__abstractmethods__):
            raise BackoutError(f"{action.__name__} must define {' and '.join(missing)}")
        self.compensations[compensation.kind] = compensation
        self.recorders[declared.name] = ActionRecorder(action)


_plugins: list[str] = []
_added = _Offer()
_loading = threading.RLock()


def add_plugin(plugin: str) -> None:
    """Also look in this module or `.py` file, as if an entry point named it."""
    if plugin not in _plugins:
        _plugins.append(plugin)


def add_action(action: type[Action]) -> None:
    """Register it in this process alone."""
    _added.add(action)


def compensation_for(kind: str) -> Compensation:
    missing = f"No compensation is registered for {kind}."
    if family := FAMILIES.get(kind.partition(":")[0]):
        if found := _module(family[0]).compensations.get(kind):
            return found
        raise BackoutError(f"{missing} Upgrade Backout.")
    return _from_plugins(lambda offer: offer.compensations.get(kind), missing)


def recorder_for(tool: str) -> Recorder:
    for module, tools in FAMILIES.values():
        if tool in tools:
            return _module(module).recorders[tool]
    missing = f"No action named {tool} is registered."
    return _from_plugins(lambda offer: offer.recorders.get(tool), missing)


def kinds() -> list[str]:
    """Every built-in kind."""
    return [kind for module, _ in FAMILIES.values() for kind in _module(module).compensations]


def plugin_problems() -> list[str]:
    """A sentence for each plugin that does not load."""
    problems: list[str] = []
    list(_offers(problems))
    return problems


def _from_plugins(pick: Callable[[_Offer], _Found | None], missing: str) -> _Found:
    problems: list[str] = []
    for offer in _offers(problems):
        if found := pick(offer):
            return found
    advice = (
        'Add the absolute path of its file to "plugins" in the home\'s settings.toml, '
        f"or install its package for {sys.executable}."
    )
    raise BackoutError(" ".join([missing, *problems, advice]))


def _offers(problems: list[str]) -> Iterator[_Offer]:
    """A plugin that does not load is added to `problems`, and does not hide the others."""
    yield _added
    for plugin in _named_plugins():
        try:
            with _loading:
                offer = _load(plugin)
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, BackoutError) else f"{type(error).__name__}: "
            problems.append(f"The plugin {plugin} did not load: {kind}{str(error).rstrip('.')}.")
        else:
            yield offer


def _named_plugins() -> Iterable[str]:
    yield from _plugins
    invalidate_caches()  # It may have been installed since the worker started.
    yield from (point.module for point in entry_points(group="backout.plugins"))


def _load(plugin: str) -> _Offer:
    if not plugin.endswith(".py"):
        return _module(plugin)
    path = Path(os.path.expanduser(plugin))
    if not path.is_absolute():
        raise BackoutError("its path must be absolute")
    return _file(path, path.read_bytes())


@cache
def _module(name: str) -> _Offer:
    return _Offer.of(import_module(name))


@cache
def _file(path: Path, source: bytes) -> _Offer:
    """Keyed by the source, so that an edit takes effect with no restart."""
    # Last, so that the file can import its neighbours and they shadow nothing.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = ModuleType(f"backout_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return _Offer.of(module)
