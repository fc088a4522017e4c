"""Reading signals that people type. A typed handler would wedge its workflow on bad input."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ValidationError
from temporalio import workflow
from temporalio.common import RawValue

from backout.model.entries import Rejected
from backout.model.spec import explain
from backout.model.text import shorten

MAX_REJECTED = 20


def read_signal(
    name: str, arguments: Sequence[RawValue], inputs: Mapping[str, type[BaseModel]]
) -> BaseModel | Rejected:
    model = inputs.get(name)
    if model is None:
        known = ", ".join(each for each in inputs if not each.startswith("_"))
        return rejection(name, f"there is no such signal; use one of {known}", bad_input=True)
    if len(arguments) > 1:
        return rejection(name, f"it takes one --input, not {len(arguments)}", bad_input=True)
    raw = arguments[0].payload.data if arguments else b""
    try:
        return model.model_validate_json(b"{}" if raw in (b"", b"null") else raw)
    except ValidationError as error:
        keys = ", ".join(model.model_fields)
        reason = f"{explain(error)}. Its --input is one JSON object with the keys {keys}"
        return rejection(name, reason, bad_input=True)


def rejection(name: str, reason: str, *, bad_input: bool = False) -> Rejected:
    return Rejected(signal=shorten(name, 100), reason=shorten(reason, 1000), bad_input=bad_input)


def publish(rejected: list[Rejected], latest: Rejected) -> None:
    """Keep the newest rejections in the memo, where the web UI shows them."""
    rejected[:] = [*rejected[1 - MAX_REJECTED :], latest]
    workflow.upsert_memo({"rejected": [f"{each.signal}: {each.reason}" for each in rejected]})
