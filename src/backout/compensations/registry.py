"""Finds the compensation for a kind, and the recorder for a tool.

A family is a module with the lists `COMPENSATIONS` and `RECORDERS`. Families load on first use,
since some import large SDKs. A plugin is a module with `Action` classes, those lists, or both, and
with `TOOLS` if its recorders need shims. The `plugins` setting or the `backout.plugins` entry-point
group names it.
"""

import os
import re
import sys
import threading
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from backout.compensations.action_base import BaseAction
from backout.compensations.base import Compensation
from backout.compensations.custom import Action, ActionCompensation, ActionRecorder
from backout.compensations.recorder import Recorder
from backout.compensations.saga import SagaAction, SagaCompensation, SagaRecorder
from backout.local.tools import BUILT_IN, Tool
from backout.model.errors import BackoutError
from backout.model.typed_steps import AwsStep

_LIBRARIES = {
    AwsStep.tool: "aws",
    "aws-request": "aws",
    "kubernetes-api": "kubernetes",
    "smtplib": "manual.mail",
}
_RECORDED_BY = {tool.name: tool.family for tool in BUILT_IN.values()} | _LIBRARIES
_FAMILIES = {"file": "files", "git": "git"} | {family: family for family in _RECORDED_BY.values()}
"""The package of each family, by the word that its kinds start with."""
_DATABASES = {"sqlite:database": "sqlite", "postgres:database": "postgres"}
"""By their whole kinds, since a plugin may already go by one of these names."""

_TAKEN = {"manual", *_FAMILIES, *_RECORDED_BY}
_PROGRAM = re.compile(r"[A-Za-z0-9][\w.+-]{0,63}", re.ASCII)
_Found = TypeVar("_Found")


class NotRegistered(BackoutError):
    """No plugin that loads has it."""


@dataclass
class _Offer:
    """What one module registers."""

    compensations: dict[str, Compensation] = field(default_factory=dict)
    recorders: dict[str, Recorder] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)

    @classmethod
    def of(cls, module: ModuleType) -> "_Offer":
        offer = cls(
            {each.kind: each for each in getattr(module, "COMPENSATIONS", ())},
            {each.tool: each for each in getattr(module, "RECORDERS", ())},
        )
        for each in vars(module).values():
            if BaseAction in getattr(each, "__mro__", ()) and each.__declared__.name:
                offer.add(each)
        for tool in getattr(module, "TOOLS", ()):
            if isinstance(tool, Tool):  # A plugin may have a list of its own by that name.
                offer.add_tool(tool)
        return offer

    def add_tool(self, tool: Tool) -> None:
        if tool.name in _TAKEN or not _PROGRAM.fullmatch(tool.name):
            raise BackoutError(f"{tool.name!r} is not a program's bare name, or Backout uses it")
        if tool.name not in self.recorders:
            raise BackoutError(f"RECORDERS has no recorder for the tool {tool.name}")
        if not all(isinstance(words, str) for words in (tool.reads, tool.stdin, tool.aliases)):
            raise BackoutError(f'{tool.name}: give each list of words as text, like "get list"')
        self.tools[tool.name] = tool

    def add(self, action: type[BaseAction]) -> None:
        declared = action.__declared__
        if taken := _TAKEN & {declared.name, declared.thing}:
            raise BackoutError(f"{action.__name__}: Backout itself uses the name {min(taken)}")
        if missing := sorted(action.__abstractmethods__):
            raise BackoutError(f"{action.__name__} must define {' and '.join(missing)}")
        pair: tuple[Recorder, Compensation]
        if issubclass(action, SagaAction):
            pair = SagaRecorder(action), SagaCompensation(action)
        else:
            assert issubclass(action, Action)
            pair = ActionRecorder(action), ActionCompensation(action)
        self.recorders[declared.name], self.compensations[pair[1].kind] = pair


_plugins: list[str] = []
_tools = BUILT_IN
_added = _Offer()
_loading: "dict[str, threading.RLock]" = defaultdict(threading.RLock)
_LOADING_SECONDS = 10


def use_plugins(plugins: list[str]) -> None:
    """Also look in these modules and `.py` files, as if entry points named them."""
    global _plugins
    _plugins = plugins


def plugin_files() -> list[str]:
    return [os.path.expanduser(plugin) for plugin in _plugins if plugin.endswith(".py")]


def tools() -> Mapping[str, Tool]:
    """The built-in tools, and those that `load_tools` last found."""
    return _tools


def load_tools(earlier: Mapping[str, Tool]) -> list[str]:
    """Returns a sentence for each plugin that does not load. While there is one, the `earlier`
    tools keep their shims, so that their calls are at least listed."""
    global _tools
    problems: list[str] = []
    found = [offer.tools for offer in _offers(problems)]
    _tools = dict(ChainMap(BUILT_IN, *found, dict(earlier) if problems else {}))
    return problems


def add_action(action: type[BaseAction]) -> None:
    """Register it in this process alone."""
    _added.add(action)


def compensation_for(kind: str) -> Compensation:
    missing = f"No compensation is registered for {kind}."
    if family := _DATABASES.get(kind) or _FAMILIES.get(kind.partition(":")[0]):
        if found := _family(family).compensations.get(kind):
            return found
        raise BackoutError(f"{missing} Upgrade Backout.")
    return _from_plugins(lambda offer: offer.compensations.get(kind), missing)


def recorder_for(tool: str) -> Recorder:
    if family := _RECORDED_BY.get(tool):
        return _family(family).recorders[tool]
    missing = f"No {'recorder for' if tool in _tools else 'action named'} {tool} is registered."
    return _from_plugins(lambda offer: offer.recorders.get(tool), missing)


def kinds() -> list[str]:
    """Every built-in kind."""
    families = (_FAMILIES | _DATABASES).values()
    return [kind for family in families for kind in _family(family).compensations]


def _from_plugins(pick: Callable[[_Offer], _Found | None], missing: str) -> _Found:
    problems: list[str] = []
    for offer in _offers(problems):
        if found := pick(offer):
            return found
    advice = (
        'Add the absolute path of its file to "plugins" in the home\'s settings.toml, '
        f"or install its package for {sys.executable}."
    )
    raise NotRegistered(" ".join([missing, *problems, advice]))


def _offers(problems: list[str]) -> Iterator[_Offer]:
    """A plugin that does not load is added to `problems`, and does not hide the others."""
    yield _added
    for plugin in _named_plugins():
        try:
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
    if not _loading[plugin].acquire(timeout=_LOADING_SECONDS):
        raise BackoutError("importing it has not ended")
    try:
        return _import(plugin)
    finally:
        _loading[plugin].release()


def _import(plugin: str) -> _Offer:
    if not plugin.endswith(".py"):
        return _module(plugin)
    path = Path(os.path.expanduser(plugin))
    if not path.is_absolute():
        raise BackoutError("its path must be absolute")
    return _file(path, path.read_bytes())


def _family(package: str) -> _Offer:
    return _module(f"backout.compensations.{package}")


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
