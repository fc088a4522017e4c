"""How a call to a tool becomes findings.

The worker calls `prepare` before the tool runs and `settle` afterwards. The intent is durable in
between, so after a crash `settle` runs in another process, with no outcome.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from backout.compensations.context import Context
from backout.model.base import Payload, Text
from backout.model.change import Finding


class Call(Payload):
    """One use of a tool, seen by a shim or a botocore handler, or made by a typed step."""

    tool: str
    argv: list[Any] = Field(default_factory=list)
    """Strings. The first is the real program's absolute path."""
    cwd: Any = "/"
    stdin: str | None = None
    """A file that holds the call's standard input, if the arguments say that it reads it."""
    folder: str = ""
    """A private folder that lasts until the call is settled: for a saved plan, an id file."""
    id: str = ""
    data: dict[str, Any] = Field(default_factory=dict)
    """For calls that are not command lines. It stays in memory, so it may hold credentials."""

    def read_stdin(self) -> bytes:
        return Path(self.stdin).read_bytes() if self.stdin else b""


class Intent(Payload):
    """What a call is about to do, and the state before it."""

    summary: Text
    """It goes into history. Never a secret."""
    saved: dict[str, Any] = Field(default_factory=dict)
    """JSON for `settle`: the before-state and the target. It stays in the home."""
    gate: Text | None = None
    """Why a person must approve the call first."""
    fixed: bool = False
    """The call can do only what was approved, as with a saved plan. Otherwise `prepare` runs
    again after a gate."""
    quiet: bool = False
    """The call writes nothing itself, so history hears of it only if `settle` finds something."""
    collects: bool = False
    """Findings of the calls that name this one as their parent go to its `Outcome.nested`."""

    argv: list[Any] | None = None
    """Run this in place of the original command."""
    env: dict[str, str] = Field(default_factory=dict)
    """Added to the command's environment. It stays in memory."""
    show: str = ""
    """The real tool's own standard output from `prepare`, such as a plan. It is printed first."""
    prompt: str = ""
    """The real tool's own question. The command runs only if the answer is `yes`."""
    failure: tuple[int, str] | None = None
    """Run nothing: exit with this code after printing this to standard error."""
    wants_stdout: bool = False
    """Copy the command's standard output into the outcome. It is then a pipe, not a terminal."""
    report_file: str = ""
    """Set by the worker: where a caller leaves the outcome if no worker is there to take it."""
    keyed: bool = False
    """Its change is known by a key of its own, so a late `settle` takes in nobody else's."""


class Outcome(Payload):
    """How the call ended. A failed call may still have changed things."""

    exit_code: int | None = None
    """None if the caller never reported back: the call may have run wholly, partly or not."""
    stdout: Any = ""
    stderr: Any = ""
    data: dict[str, Any] = Field(default_factory=dict)
    """For calls that are not command lines: the response, as JSON."""
    nested: list[Finding] = Field(default_factory=list)


class NoUndo(NamedTuple):
    """What is known, before it runs, of a call that will have no undo."""

    why: str
    label: str
    """That of its target."""
    whole: bool = True
    """False if the target cannot be told, and `label` is only how it would start."""


class Recorder(ABC):
    """Records the calls of one tool."""

    tool: str

    @abstractmethod
    def prepare(self, call: Call, context: Context) -> Intent | None:
        """Read the state before the call, changing nothing. None lets a read pass through.

        If this raises, the call waits for a person to approve it with no undo.
        """

    @abstractmethod
    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        """Read the real state and say what changed, in the order in which it changed.

        If this raises, the call is listed as a manual change, and this runs again whenever
        someone brings credentials. Where `Intent.saved["target"]` is a `Target`, it then gets
        their whole environment, and must raise if that leads elsewhere. Otherwise it gets the
        call's own, with their values for the secrets that were lost.
        """

    def lacks_undo(self, call: Call, intent: Intent, context: Context) -> NoUndo | None:
        """Asked after `prepare`, and only in a task whose limits have `ask_without_undo`."""
        return None

    def things_written(self, call: Call, context: Context) -> Iterable[str]:
        """A name for each thing that the call may change. Calls that share one take turns, from
        `prepare` to `settle`."""
        return ()

    def credentials(self, call: Call) -> dict[str, str]:
        """Credentials that the call holds outside its environment, as variables."""
        return {}

    def call_for(self, step: dict[str, Any], blank: Call, context: Context) -> Call:
        """The call that a typed step stands for. `blank` has the workspace as its `cwd`."""
        raise NotImplementedError(f"{self.tool} has no typed step")

    def perform(self, call: Call, intent: Intent | None, context: Context) -> Outcome:
        """Make the call from the worker, as a shim would from the caller's process."""
        intent = intent or Intent(summary=self.tool)
        if intent.failure:
            return Outcome(exit_code=intent.failure[0], stderr=intent.failure[1])
        done = context.run(
            intent.argv or call.argv,
            cwd=call.cwd,
            env={**context.env, **intent.env},
            stdin=call.read_stdin(),
            timeout=6 * 3600,
        )
        return Outcome(
            exit_code=done.returncode, stdout=intent.show + done.stdout, stderr=done.stderr
        )
