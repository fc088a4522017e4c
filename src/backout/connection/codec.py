"""A user's payload codec, and reading raw history through it."""

import runpy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from os.path import expanduser, isabs
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Header, Payload, SearchAttributes, WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)
from temporalio.service import RPCError

from backout.model.errors import BadInput
from backout.model.text import one_line

_PLAIN = (b"json/plain", b"binary/null", b"binary/plain", b"json/protobuf", b"binary/protobuf")
_BATCHES_IN_A_PAGE = 16
_PROBE = Payload(metadata={"encoding": b"json/plain"}, data=b"{}")


@cache
def data_converter(codec: str | None) -> DataConverter:
    """`codec` is `MODULE:NAME` or `/FILE.py:NAME`, of a `PayloadCodec` or what makes one."""
    plain = DataConverter(payload_converter_class=_Converter)
    if not codec:
        return plain
    return replace(
        plain,
        payload_codec=_Tolerant(_load(codec)),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )


async def read_events(client: Client, workflow: str, run_id: str | None) -> list[HistoryEvent]:
    """A run's history with its payloads decoded. Whoever reads raw events gets them here."""
    handle = client.get_workflow_handle(workflow, run_id=run_id)
    return await _decoded(client, list((await handle.fetch_history()).events))


async def events_after(
    client: Client, workflow: str, run_id: str, known: HistoryEvent, length: int
) -> list[HistoryEvent] | None:
    """`read_events`, for those after a known one, in a run that has at least `length` of them.

    None if the whole must be read, since the server cannot show that they follow on from it.
    """
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace,
        execution=WorkflowExecution(workflow_id=workflow, run_id=run_id),
        maximum_page_size=_BATCHES_IN_A_PAGE,
    )
    newest: list[HistoryEvent] = []
    while not newest or newest[-1].event_id > known.event_id:
        if newest and not request.next_page_token:
            return None
        try:
            page = await client.workflow_service.get_workflow_execution_history_reverse(request)
        except RPCError:
            return None
        if not page.history.events:
            return None
        newest += page.history.events
        request.next_page_token = page.next_page_token
    events = [event for event in reversed(newest) if event.event_id >= known.event_id]
    numbers = [event.event_id for event in events]
    follows = events and (events[0].event_type, events[0].event_time) == (
        known.event_type,
        known.event_time,
    )
    if follows and numbers == list(range(known.event_id, max(numbers[-1], length) + 1)):
        return await _decoded(client, events[1:])
    return None


async def _decoded(client: Client, events: list[HistoryEvent]) -> list[HistoryEvent]:
    if codec := client.data_converter.payload_codec:
        payloads = [payload for event in events for payload in _payloads(event)]
        for payload, decoded in zip(payloads, await codec.decode(payloads), strict=True):
            payload.CopyFrom(decoded)
    converter = client.data_converter
    for event in events:
        if event.HasField("activity_task_scheduled_event_attributes"):
            # Only a worker writes these, so no stranger's payload can make a ledger unreadable.
            _check(event.activity_task_scheduled_event_attributes.input.payloads)
        elif event.HasField("activity_task_completed_event_attributes"):
            _check(event.activity_task_completed_event_attributes.result.payloads)
        elif event.HasField("workflow_execution_failed_event_attributes"):
            failure = event.workflow_execution_failed_event_attributes.failure
            if failure.HasField("encoded_attributes"):
                said = converter.payload_converter.from_payload(failure.encoded_attributes)
                failure.message = said.get("message", failure.message)
    return events


class _Converter(PydanticPayloadConverter):
    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        if RawValue not in (type_hints or ()):
            _check(payloads)
        return super().from_payloads(payloads, type_hints)


class _Tolerant(PayloadCodec):
    """Leaves as it is what the codec cannot decode, provided that the codec works.

    Otherwise one signal under a wrong key would stop its workflow for good. It is rejected.
    """

    def __init__(self, codec: PayloadCodec) -> None:
        self.codec = codec

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self.codec.encode(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            return await self.codec.decode(payloads)
        except Exception:
            await self.codec.decode(await self.codec.encode([_PROBE]))
        return [await self._decode_one(payload) for payload in payloads]

    async def _decode_one(self, payload: Payload) -> Payload:
        try:
            return (await self.codec.decode([payload]))[0]
        except Exception:
            await self.codec.decode(await self.codec.encode([_PROBE]))
            return payload


def _check(payloads: Sequence[Payload]) -> None:
    for payload in payloads:
        if (encoding := payload.metadata.get("encoding", b"")) not in _PLAIN:
            name = one_line(encoding[:100].decode(errors="replace"))
            raise BadInput(
                f"Temporal has a payload in the encoding {name}, which cannot be read here. "
                "Set cluster.codec or BACKOUT_CODEC to the worker's codec, with the same keys."
            )


def _load(name: str) -> PayloadCodec:
    where, _, attribute = name.rpartition(":")
    path = expanduser(where)
    try:
        if not where or (where.endswith(".py") and not isabs(path)):
            raise BadInput("write it as MODULE:NAME or /FILE.py:NAME")
        names = runpy.run_path(path) if where.endswith(".py") else vars(import_module(where))
        if attribute not in names:
            raise BadInput(f"it defines no {attribute}")
        codec = names[attribute]() if callable(names[attribute]) else names[attribute]
        if not isinstance(codec, PayloadCodec):
            raise BadInput("it is no temporalio.converter.PayloadCodec")
    except (Exception, SystemExit) as error:
        kind = "" if isinstance(error, BadInput) else f"{type(error).__name__}: "
        cause = one_line(f"The codec {name} did not load: {kind}{error}")
        raise BadInput(f"{cause}. Correct cluster.codec or BACKOUT_CODEC.") from None
    return codec


def _payloads(message: Message) -> Iterator[Payload]:
    if isinstance(message, Payload):
        yield message
    elif not isinstance(message, SearchAttributes | Header):  # No codec is applied to these.
        for field, value in message.ListFields():
            if field.message_type is None:
                continue
            is_map = field.message_type.GetOptions().map_entry
            inner = [value] if isinstance(value, Message) else value.values() if is_map else value
            for each in inner:
                if isinstance(each, Message):
                    yield from _payloads(each)
