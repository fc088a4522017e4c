"""What a hook reports, whichever agent it serves, and what it is told."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from backout.engine.steps.active import Notice
from backout.model.base import Payload, Text
from backout.model.order import Process


class ToolCall(Payload):
    """A shell command, a file tool, or with neither `command` nor `verb` some other tool."""

    tool: Text
    id: Text | None = None
    """Some agents give none."""
    parent: Text | None = None
    """The shell call that the agent turned into this patch."""
    group: Text = ""
    """For calls with no id. Those that share one are all announced before any of them runs."""
    cwd: Any
    command: Any = None
    background: bool = False
    verb: str | None = None
    paths: list[Any] | None = None
    remote: bool = False
    loss: Text | None = None
    """What the arguments of some other tool show that it destroys."""
    input: Any = None
    """All that the agent gave the tool. An approval is bound to it; it is never stored."""


class ToolOutcome(Payload):
    exit_code: int | None = None
    error: Text | None = None
    background: bool = False
    began: float | None = None
    found: Any = None
    """An edited file's text as the tool found it, if it says."""


class Event(Payload):
    kind: Literal["start", "prompt", "before", "after", "batch", "stop", "end"]
    agent: str
    conversation: str
    workspace: Any
    actor: Text = ""
    """The subagent, if it is one."""
    turn: Text = ""
    prompt: Any = ""
    is_command: bool = False
    """The prompt is `/rollback`, which the hook answers. It starts no turn."""
    continues: bool = False
    """The start only follows a compaction, so calls may still be running."""
    call: ToolCall | None = None
    outcome: ToolOutcome = Field(default_factory=ToolOutcome)
    ended: tuple[Text, ...] = ()
    """The calls of a batch, including any that were refused and so reported no end."""


@dataclass(frozen=True)
class Caller:
    """The hook's process."""

    request: str
    env: Mapping[str, str]
    processes: tuple[Process, ...]
    notice: Notice


class Reply(Payload):
    deny: Text = ""
    """Why the tool must not run."""
    tell: Text = ""
    """For the model."""
    task: Text = ""
    """For `/rollback`: the conversation's task, if it has one."""
    warn: Text = ""
    """For the person."""
