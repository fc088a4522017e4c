"""The task file."""

import base64
import binascii
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, ValidationError, model_validator

from backout.model.base import Input
from backout.model.errors import BadInput
from backout.model.text import one_line, summarize
from backout.model.typed_steps import AwsStep, CustomStep, KubernetesStep, TerraformStep

MAX_STEPS = 10_000
MAX_FILE_BYTES = 8 << 20
_TASK_ID = re.compile(r"\w[\w.:@+-]{0,149}")


def _no_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError("must not contain a NUL character")
    return value


Line = Annotated[str, StringConstraints(min_length=1, max_length=4096), AfterValidator(_no_nul)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
Command = Annotated[str, StringConstraints(min_length=1), AfterValidator(_no_nul)]
Patterns = Annotated[list[Line], Field(max_length=200)]
OnFailure = Literal["wait", "close", "rollback"]


class Write(Input):
    path: Line
    content: str
    encoding: Literal["utf-8", "base64"] = "utf-8"

    @model_validator(mode="after")
    def _decodes(self) -> Self:
        try:
            self.raw()
        except (binascii.Error, UnicodeError):
            raise ValueError(f"content is not valid {self.encoding}") from None
        return self

    def raw(self) -> bytes:
        if self.encoding == "base64":
            return base64.b64decode(self.content, validate=True)
        return self.content.encode()


class Edit(Input):
    path: Line
    old: Annotated[str, StringConstraints(min_length=1)]
    new: str
    all: bool = False
    """Replace every occurrence. Otherwise `old` must occur exactly once."""


class Remove(Input):
    path: Line


class StepSpec(Input):
    """One executed step: exactly one action, and optionally why it cannot be undone."""

    write: Write | None = None
    edit: Edit | None = None
    remove: Remove | None = None
    shell: Command | None = None
    aws: AwsStep | None = None
    kubernetes: KubernetesStep | None = None
    terraform: TerraformStep | None = None
    action: CustomStep | None = None
    irreversible: Line | None = None

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        names = [name for name in type(self).model_fields if name != "irreversible"]
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"a step needs exactly one of {', '.join(names)}")
        return self

    @property
    def path(self) -> str | None:
        """What a file step acts on."""
        on_file = self.write or self.edit or self.remove
        return on_file.path if on_file else None

    @property
    def typed(self) -> AwsStep | KubernetesStep | TerraformStep | CustomStep | None:
        return self.aws or self.kubernetes or self.terraform or self.action

    @property
    def summary(self) -> str:
        if self.path:
            verb = "write" if self.write else "edit" if self.edit else "remove"
            return summarize(f"{verb} {one_line(self.path)}")
        return summarize(self.typed.summary if self.typed else self.shell or "")


class Limits(Input):
    """What a task may touch. Paths are gitignore patterns; commands are shell-style patterns."""

    allow: Patterns | None = None
    block: Patterns = Field(default_factory=list)
    ask: Patterns = Field(default_factory=list)
    block_commands: Patterns = Field(default_factory=list)
    ask_commands: Patterns = Field(default_factory=list)
    ask_without_undo: Patterns = Field(default_factory=list)
    """Shell-style patterns for the labels of targets. A call there that has no undo waits."""
    ignore: Patterns = Field(default_factory=list)
    """Paths that other programs write. Their changes are recorded, but start unticked."""


class Policy(Limits):
    """The keys that a task file shares with a project's `.backout.yaml`."""

    owner: Name | None = None
    reviewer: Name | None = None
    review: Literal["may-object", "must-agree"] = "may-object"
    notify: Line | None = None
    evidence: Line | None = None
    check_after_rollback: Line | None = None

    @model_validator(mode="after")
    def _reviewer_is_a_second_person(self) -> Self:
        if self.review == "must-agree" and not self.reviewer:
            raise ValueError("review: must-agree needs a reviewer")
        if self.reviewer and self.reviewer == self.owner:
            raise ValueError("the reviewer must be someone other than the owner")
        return self


class TaskSpec(Policy):
    title: Annotated[str, StringConstraints(max_length=500)] = ""
    submitter: Name | None = None
    """The agent or person, as they declare it. By default whoever starts the task."""
    workspace: Line = "."
    steps: Annotated[list[StepSpec], Field(max_length=MAX_STEPS)] = Field(default_factory=list)
    open: bool = False
    """It stays open for more steps until it is finished."""
    on_failure: OnFailure = "wait"


def check_task_id(task: str) -> str:
    if not _TASK_ID.fullmatch(task):
        raise BadInput(
            f'"{one_line(task[:160])}" cannot be a task id. '
            "Use up to 150 letters, digits and . _ - : @ +, starting with a letter or digit."
        )
    return task


def problems(error: ValidationError) -> list[tuple[tuple[Any, ...], str]]:
    """Where each mistake is, and what it is. Values are left out, since they may be secret."""
    found = []
    for each in error.errors(include_url=False)[:10]:
        place = "".join(
            f"[{part + 1}]" if isinstance(part, int) else f".{one_line(part[:60])}"
            for part in each["loc"]
        ).lstrip(".")
        message = {
            "extra_forbidden": "unknown key",
            "missing": "this key is required",
            "model_type": "expected keys and values",
            "string_type": "expected text; put it in quotes",
        }.get(each["type"], each["msg"].removeprefix("Value error, "))
        found.append((each["loc"], f"{place}: {message}" if place else message))
    return found


def explain(error: ValidationError) -> str:
    return "; ".join(message for _, message in problems(error))
