"""What a remote agent sends to a task, and what it gets back."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, StringConstraints, model_validator

from backout.model.base import Input, Payload
from backout.model.change import Change
from backout.model.checked import checked
from backout.model.entries import StepResult, StepState
from backout.model.errors import BadInput
from backout.model.spec import StepSpec
from backout.model.text import safe_part

MAX_REQUEST_BYTES = 1 << 20
NOT_ACCEPTED = (
    "This task takes no steps through Temporal. Only one that a client starts on a worker with "
    "--accept-tasks does."
)
NOT_OPEN = 'This task takes no further steps. Start one with "open": true.'

Key = Annotated[str, StringConstraints(min_length=1, max_length=1000)]


class Lookup(Input):
    """Names a step: the input of the `step` query."""

    key: Key | None = None
    step: Annotated[StrictInt, Field(ge=1, lt=10**9)] | None = None

    @model_validator(mode="after")
    def _names_it_once(self) -> Self:
        if self.key and self.step:
            raise ValueError("give either key or step")
        return self


class StepRequest(Lookup):
    """The input of the `step` Update, with the step's own keys gathered in `do`."""

    do: StepSpec | None = None
    wait: Annotated[float, Field(ge=0, le=600, strict=True)] = 60
    turn: Annotated[str, StringConstraints(pattern=r"^[\w.:-]{1,100}$")] | None = None


class StepReply(Payload):
    """How a step stands. Its texts have been through `engine.remote.scrubbing`."""

    step: int
    state: StepState
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    changes: tuple[Change, ...] = ()
    count: int = 0
    detail: str = ""
    ran: bool = False
    interrupted: bool = False
    detached: bool = False
    violations: tuple[str, ...] = ()
    response: Any = None

    @classmethod
    def of_failure(cls, result: StepResult) -> Self:
        """As far as history knows it."""
        return cls(
            step=result.step,
            state=result.state,
            exit_code=result.exit_code,
            stderr=safe_part(result.error),
            detail=safe_part(result.detail),
            ran=result.ran,
        )

    @property
    def has_ended(self) -> bool:
        return self.state not in ("waiting", "running")

    @property
    def last_words(self) -> str:
        """The last lines of its errors, or else of its output."""
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return "\n".join(lines[-15:])[-1500:]


class Offer(Payload):
    """A request on its way to the home."""

    first_run: str
    request: StepRequest


class Receipt(Payload):
    """The home's answer to an offer."""

    ticket: str
    summary: str
    step: int | None = None
    """Its number, if the home has seen it under one."""
    next_step: int = 1
    reply: StepReply | None = None
    """Set once it has ended."""


def read_request(arguments: Sequence[Any], update_id: str) -> StepRequest:
    given = _one_object(arguments, '{"shell": "make test"}')
    own = {name: given[name] for name in ("key", "step", "wait", "turn") if name in given}
    rest = {name: value for name, value in given.items() if name not in own}
    request = checked(StepRequest, own)
    if not rest and (request.key or request.step):
        return request
    step = checked(StepSpec, rest)
    if request.step:
        raise BadInput("step: the task numbers its steps itself. Name a request with key.")
    if len(step.model_dump_json(exclude_defaults=True).encode()) > MAX_REQUEST_BYTES:
        raise BadInput("A step sent through the cluster is limited to 1 MiB. Split it.")
    return request.model_copy(update={"do": step, "key": request.key or update_id})


def read_lookup(arguments: Sequence[Any]) -> Lookup:
    lookup = checked(Lookup, _one_object(arguments, '{"step": 3} or {"key": "KEY"}'))
    if not (lookup.key or lookup.step):
        raise BadInput("Name the step with step or key.")
    return lookup


def _one_object(arguments: Sequence[Any], example: str) -> dict[str, Any]:
    if len(arguments) != 1 or not isinstance(arguments[0], dict):
        raise BadInput(f"The input is one JSON object, such as {example}.")
    return arguments[0]
