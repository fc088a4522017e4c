"""The patches by which REST APIs are updated. A state's entries are named by their paths."""

import json
from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.resource import ApiCall, Resource, Thing, private
from backout.compensations.aws.states import State, changed_entries

RESOURCES: list[Resource] = []

METHOD_SETTINGS = {
    "metricsEnabled": "metrics/enabled",
    "loggingLevel": "logging/loglevel",
    "dataTraceEnabled": "logging/dataTrace",
    "throttlingBurstLimit": "throttling/burstLimit",
    "throttlingRateLimit": "throttling/rateLimit",
    "cachingEnabled": "caching/enabled",
    "cacheTtlInSeconds": "caching/ttlInSeconds",
    "cacheDataEncrypted": "caching/dataEncrypted",
    "requireAuthorizationForCacheControl": "caching/requireAuthorizationForCacheControl",
    "unauthorizedCacheControlHeaderStrategy": "caching/unauthorizedCacheControlHeaderStrategy",
}
"""A stage's settings for a method are read under one name, and patched under another."""
_ADDED = ("binaryMediaTypes", "requestParameters", "requestModels")
"""Maps whose new entries take `add`. Other maps take `replace`."""
_REMOVED_WHOLE = ("accessLogSettings", "canarySettings")


def flat(described: State, names: str) -> State:
    """The named settings. A switch that is off is left out, as AWS itself may do."""
    on = {
        name: described[name]
        for name in names.split()
        if described.get(name) is not False and name in described
    }
    return dict(_paths(on))


def patch(thing: Thing, operation: str, now: State, wanted: State) -> list[ApiCall]:
    steps: list[State] = []
    for name in changed_entries(now, wanted):
        steps += (step for step in _steps(name, now, wanted) if step not in steps)
    return [private(thing.api(operation, patchOperations=steps))] if steps else []


def _paths(settings: State, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        path = prefix + name.replace("~", "~0").replace("/", "~1")
        if isinstance(value, dict):
            yield from _paths(value, f"{path}/")
        elif value not in (None, ""):
            yield path, value


def _steps(name: str, now: State, wanted: State) -> Iterator[State]:
    group, _, member = name.partition("/")
    old, new = now.get(name), wanted.get(name)
    if not group and new is None:
        yield {"op": "remove", "path": name}
    elif not group:
        settings = {"logging/loglevel": "OFF"} if "logging/loglevel" in (old or {}) else {}
        for path, value in (settings | wanted[name]).items():
            if value != (old or {}).get(path):
                yield _step("replace", f"{member}/{path}", value)
    elif group == "authorizationScopes":
        scope = member.replace("~1", "/").replace("~0", "~")
        yield _step("add" if new else "remove", group, scope)
    elif new is not None:
        yield _step("add" if group in _ADDED and old is None else "replace", name, new)
    elif group in _REMOVED_WHOLE and not any(each.startswith(f"{group}/") for each in wanted):
        yield {"op": "remove", "path": f"/{group}"}
    elif member:
        yield {"op": "remove", "path": f"/{name}"}
    else:
        yield _step("replace", name, False if old is True else "")


def _step(op: str, path: str, value: Any) -> State:
    step = {"op": op, "path": f"/{path}"}
    if path.startswith("binaryMediaTypes/"):
        return step
    return {**step, "value": value if isinstance(value, str) else json.dumps(value)}
