"""Finds the compensation for a kind, and the recorder for a tool.

A family is a module with the lists `COMPENSATIONS` and `RECORDERS`. Families load on first use,
since some import large SDKs. Plugins name their module in the `backout.families` entry-point group.
"""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from backout.compensations.base import Compensation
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

_plugin_modules: list[str] = []


def add_plugin(module: str) -> None:
    """Also look in this module, as if an entry point named it."""
    if module not in _plugin_modules:
        _plugin_modules.append(module)


def compensation_for(kind: str) -> Compensation:
    family = FAMILIES.get(kind.partition(":")[0])
    for module in [family[0]] if family else _plugins():
        if found := _compensations(module).get(kind):
            return found
    raise BackoutError(f"No compensation is registered for {kind}. Install its plugin.")


def recorder_for(tool: str) -> Recorder:
    built_in = [module for module, tools in FAMILIES.values() if tool in tools]
    for module in built_in or _plugins():
        recorders: list[Recorder] = import_module(module).RECORDERS
        for recorder in recorders:
            if recorder.tool == tool:
                return recorder
    raise BackoutError(f"No action named {tool} is registered. Install its plugin.")


def kinds() -> list[str]:
    """Every built-in kind."""
    return [kind for module, _ in FAMILIES.values() for kind in _compensations(module)]


@cache
def _compensations(module: str) -> dict[str, Compensation]:
    return {found.kind: found for found in import_module(module).COMPENSATIONS}


def _plugins() -> list[str]:
    return [*_plugin_modules, *(point.module for point in entry_points(group="backout.families"))]
