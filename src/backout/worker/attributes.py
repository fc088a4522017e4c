"""Registering the search attributes, and finding out which of them a namespace has."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import (
    AddSearchAttributesRequest,
    ListSearchAttributesRequest,
)
from temporalio.client import Client
from temporalio.service import RPCError

from backout.connection.settings import read_settings
from backout.engine.runtime import Runtime
from backout.model.search import ATTRIBUTES, PHASE, STATE

_PATIENCE = timedelta(seconds=10)
_RECHECK_SECONDS = 60
_TYPES = {
    "Keyword": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD,
    "KeywordList": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD_LIST,
}


async def register(runtime: Runtime) -> tuple[str, ...]:
    """Those that the namespace has now. It may have room for only some, so each is added alone."""
    client = runtime.link.temporal
    known = await usable(client)
    if missing := [name for name in ATTRIBUTES if name not in known]:
        for name in missing:
            wanted = AddSearchAttributesRequest(
                namespace=client.namespace, search_attributes={name: _TYPES[ATTRIBUTES[name]]}
            )
            with suppress(RPCError):
                await client.operator_service.add_search_attributes(wanted, timeout=_PATIENCE)
        known = await usable(client)
    allowed = (
        tuple(ATTRIBUTES) if read_settings(runtime.home).audit.search_by_name else (PHASE, STATE)
    )
    runtime.attributes = tuple(name for name in allowed if name in known)
    if runtime.attributes != allowed:
        runtime.spawn(_await_the_rest(runtime, allowed))
    return known


async def usable(client: Client) -> tuple[str, ...]:
    """A write to any other would fail its workflow's task for ever."""
    types = None
    with suppress(RPCError):  # It may need an operator's rights, which a query does not.
        request = ListSearchAttributesRequest(namespace=client.namespace)
        listed = await client.operator_service.list_search_attributes(request, timeout=_PATIENCE)
        types = listed.custom_attributes

    async def answers(name: str) -> bool:
        if types is not None and types.get(name) != _TYPES[ATTRIBUTES[name]]:
            return False
        try:
            await client.count_workflows(f"{name} = 'waiting'", rpc_timeout=_PATIENCE)
        except RPCError:
            return False
        return True

    found = await asyncio.gather(*map(answers, ATTRIBUTES))
    return tuple(name for name, is_there in zip(ATTRIBUTES, found, strict=True) if is_there)


def loss(known: tuple[str, ...]) -> str | None:
    missing = [f"{name} ({kind})" for name, kind in ATTRIBUTES.items() if name not in known]
    if not missing:
        return None
    return (
        f"The namespace has no search attribute {', '.join(missing)}, so the web UI cannot filter "
        "by those. Nothing else needs them. An operator can add them."
    )


async def _await_the_rest(runtime: Runtime, allowed: tuple[str, ...]) -> None:
    """A new one takes a while to reach every server, and an operator may add it later."""
    pause = 1
    while runtime.attributes != allowed:
        await asyncio.sleep(pause := min(pause * 2, _RECHECK_SECONDS))
        found = {*runtime.attributes, *await usable(runtime.link.temporal)}
        runtime.attributes = tuple(name for name in allowed if name in found)
