"""The curated rows, one file for each service. To add a resource, imitate its neighbour."""

from importlib import import_module
from pkgutil import iter_modules

from backout.compensations.aws.resource import Resource

RESOURCES: list[Resource] = [
    resource
    for module in iter_modules(__path__)
    for resource in import_module(f"{__name__}.{module.name}").RESOURCES
]
