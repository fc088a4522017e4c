"""Between a home and Temporal: only safe text goes out, and it comes back whole.

Every message of a client and every result of an activity passes here, so no other code needs to
know what history may hold.
"""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json
from temporalio.client import (
    Client,
    Interceptor,
    OutboundInterceptor,
    QueryWorkflowInput,
    SignalWorkflowInput,
    StartWorkflowInput,
    StartWorkflowUpdateInput,
    StartWorkflowUpdateWithStartInput,
    UpdateWithStartStartWorkflowInput,
)

from backout.connection.settings import read_settings
from backout.model.errors import BackoutError, StoreError
from backout.model.remote import Offer, StepReply
from backout.model.task import RESUME, Arrival
from backout.model.text import markdown, shorten, withheld
from backout.planning.safe.payloads import safe_payload, safe_title
from backout.planning.safe.prose import names_in
from backout.store.store import Store

_Value = TypeVar("_Value")
_MARK = "⟦".encode()
_WITHHELD = re.compile(r'⟦((?:[^⟦⟧"\\]|\\.)*) #([0-9a-f]{16})⟧')
"""What `withheld` wrote, inside one JSON string."""


async def for_history(store: Store | None, value: _Value, *names: str) -> _Value:
    """The value with only its safe text. The home keeps the rest. `names` are in history already.

    A client with no home has nowhere else to put a text, so what it submits goes as it is.
    """
    if store is None:
        return value
    texts: dict[str, str] = {}
    sends_whole = _sends_whole(store)

    def withhold(text: str, safe: str) -> str:
        if sends_whole:
            return text
        with suppress(StoreError):
            texts[ref := store.texts.fingerprint(text)[:16]] = text
            return withheld(safe, ref)
        return safe

    safe = safe_payload(value, withhold, names_in(*names))
    if texts:
        with suppress(StoreError):  # On a full disk, history must still hear how a step ended.
            await asyncio.to_thread(store.texts.put, texts)
    return safe


def whole_json(store: Store | None, raw: bytes) -> bytes:
    """A payload from history with its whole texts, or their safe parts if no home has them."""
    if _MARK not in raw:
        return raw

    def restore(found: re.Match[str]) -> str:
        text = store.texts.find(found[2]) if store else None
        return found[1] if text is None else json.dumps(text)[1:-1]

    return _WITHHELD.sub(restore, raw.decode(errors="replace")).encode()


def whole(store: Store | None, value: _Value) -> _Value:
    """`whole_json` for a payload that has been parsed."""
    if isinstance(value, Arrival | Offer | StepReply):
        return value  # A sender's or a step's own text, in which a reference is only text.
    if isinstance(value, str):
        text: _Value = json.loads(whole_json(store, to_json(value)))
        return text
    if isinstance(value, BaseModel) and _MARK in (raw := value.model_dump_json().encode()):
        return type(value).model_validate_json(whole_json(store, raw))
    return value


def guarded(client: Client, store: Store | None) -> Client:
    """The same connection, with this boundary in front of it."""
    config = client.config()
    config["interceptors"] = [_Boundary(store)]
    return Client(**config)


def _sends_whole(store: Store) -> bool:
    with suppress(BackoutError):
        return read_settings(store.database.folder.parent).history.text == "whole"
    return False


class _Boundary(Interceptor):
    def __init__(self, store: Store | None) -> None:
        self.store = store

    def intercept_client(self, next: OutboundInterceptor) -> OutboundInterceptor:
        return _Outbound(next, self.store)


class _Outbound(OutboundInterceptor):
    def __init__(self, next: OutboundInterceptor, store: Store | None) -> None:
        super().__init__(next)
        self.store = store

    async def start_workflow(self, input: StartWorkflowInput) -> Any:
        await self._start(input)
        input.start_signal_args = await self._safe(input.start_signal_args, input.id)
        return await self.next.start_workflow(input)

    async def signal_workflow(self, input: SignalWorkflowInput) -> None:
        input.args = await self._safe(input.args, input.id)
        await self.next.signal_workflow(input)

    async def start_workflow_update(self, input: StartWorkflowUpdateInput) -> Any:
        input.args = await self._safe(input.args, input.id)
        return await self.next.start_workflow_update(input)

    async def start_update_with_start_workflow(
        self, input: StartWorkflowUpdateWithStartInput
    ) -> Any:
        start, update = input.start_workflow_input, input.update_workflow_input
        await self._start(start)
        update.args = await self._safe(update.args, start.id)
        return await self.next.start_update_with_start_workflow(input)

    async def query_workflow(self, input: QueryWorkflowInput) -> Any:
        return whole(self.store, await self.next.query_workflow(input))

    async def _start(self, input: StartWorkflowInput | UpdateWithStartStartWorkflowInput) -> None:
        if input.workflow == "Task" and self.store and not _sends_whole(self.store):
            given = input.args[0]
            title = given[RESUME].header.title if RESUME in given else given.get("title", "")
            if safe_title(title) != title:
                input.static_summary = shorten(markdown(safe_title(title)), 190)
        input.args = await self._safe(input.args, input.id)

    async def _safe(self, args: Sequence[Any], workflow: str) -> Sequence[Any]:
        return await for_history(self.store, args, workflow)
