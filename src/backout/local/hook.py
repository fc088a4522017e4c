"""`backout hook AGENT`: one event in, and at most one answer out.

It never answers "allow" and never rewrites a call, so the agent's own permission rules stand.
Whatever goes wrong before a tool runs denies that tool. After it has run, nothing blocks.
"""

import os
import sys

from backout.local import hook_command, wire
from backout.local import hook_state as state
from backout.local.agents import agent_named
from backout.local.hook_events import read_event, working_folder
from backout.local.hook_input import MAX_BYTES, Fields, Malformed, identifier, load, required

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` itself loads `enum`, which costs milliseconds.

DEADLINE_SECONDS = 100
"""An agent runs the tool once it gives up on a hook, so the hook must give up first."""
GATE_SECONDS = 15
PROBE = "probe"
HOW_TO_PAUSE = (
    'Tell the user: "backout doctor" finds the cause, and "backout pause", in their own '
    "terminal, lets you go on unrecorded. Do not work around this yourself."
)
_BLOCK = 2
"""The exit code with which every agent refuses the tool, and shows stderr."""


class _Overdue(Exception):
    pass


def main() -> None:
    """The arguments are the package's folder, the home, the agent and the event."""
    code = hook(*sys.argv[2:])
    sys.stderr.flush()
    os._exit(code)  # An orderly shutdown would add a tenth to its time.


def hook(home: str, agent: str, name: str = "") -> int:
    """`name` is the event that the settings promise, for when the input cannot be read."""
    if name == PROBE:
        print(PROBE, flush=True)
        return 0
    run = _Run(home, agent, name)
    signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, _seconds("BACKOUT_HOOK_DEADLINE", DEADLINE_SECONDS))
    try:
        try:
            reply = run.reply()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except Exception as error:
        if (name and isinstance(error, Malformed) and run.is_stranger) or not run.is_recording():
            return 0
        reply = run.failure(error)
        if not run.kind:
            wire.say(reply["deny"])
            return _BLOCK
    if answer := run.agent.answer(run.name, reply):
        sys.stdout.buffer.write(wire.encode(answer))
        sys.stdout.buffer.flush()
    return 0


class _Run:
    def __init__(self, home: str, agent: str, name: str) -> None:
        self.home, self.agent, self.name = home, agent_named(agent), name
        self.folder = os.environ.get(self.agent.project_variable, "")
        self.workspace: str | None = None
        self.gate: str | None = None
        self.typed: list[str] | None = None
        """The words of a `/rollback`. Whatever goes wrong, they must not reach the model."""
        self.is_stranger = False
        """Some other client loaded the agent's settings, and is not held to its contract."""

    @property
    def kind(self) -> str | None:
        return self.agent.events.get(self.name)

    def reply(self) -> Fields:
        given, markers = load(_read_input()), self.agent.hook_markers
        self.is_stranger = bool(markers) and not any(map(os.environ.get, markers))
        self.name = self.name or required(given, "hook_event_name")
        if self.kind is None or (payload := self.agent.translate(self.home, given)) is None:
            return {}
        self.folder = self.folder or working_folder(payload)
        conversation = f"{self.agent.name}-{identifier(payload, 'session_id')}"
        self.workspace = self._workspace_of(conversation)
        if self.workspace is None:
            return {}
        if self.kind == "prompt":
            self.typed = hook_command.typed_words(payload.get("prompt"))
        if self.typed is not None:
            return {"show": self._answer_command(payload, conversation)}
        reply: dict[str, str] = {}
        try:
            told = self._tell_worker(payload, conversation)
        finally:
            # After the worker, which lists the plugins' tools, and also if it cannot be reached.
            if self.kind in ("start", "prompt", "end"):
                from backout.local.hook_shell import prepare_shell

                reply = prepare_shell(self.home, self.agent, self.kind, conversation)
        return reply | told

    def _answer_command(self, payload: Fields, conversation: str) -> str:
        if not hook_command.from_a_person(self.agent, payload):
            return "Backout takes /rollback only from a person, not from a step or an agent."
        if not self.agent.hides_answers(payload):
            return f'For /rollback, run "backout install {self.agent.name}" again, and restart.'
        if state.is_paused(self.home):
            return 'Backout is paused. Run "backout resume" or "backout undo" in your own terminal.'
        task = self._tell_worker(payload, conversation)["task"]
        seconds = signal.getitimer(signal.ITIMER_REAL)[0] * 0.6  # The rest is to start and to end.
        asked = {"conversation": conversation, "task": task, "words": self.typed}
        return hook_command.answer(self.home, self.agent, {**asked, "seconds": seconds})

    def _tell_worker(self, payload: Fields, conversation: str) -> Fields:
        assert self.kind is not None
        if state.is_paused(self.home):
            paused = 'Backout is paused, so nothing is recorded. Run "backout resume".'
            return {"warn": paused} if self.kind == "start" else {}
        if self.kind == "shell":
            from backout.local.hook_shell import command_variables
            from backout.local.hook_start import announce

            announce(self.home, conversation)
            return {"env": command_variables(self.home, conversation)}
        if self.kind == "before" and hook_command.sends_an_approval(self.agent, payload):
            return {"deny": hook_command.NOT_YOURS}
        event = read_event(self.agent, self.kind, payload)
        if event is None:
            return {}
        if self.typed is not None:
            event.update(prompt="", is_command=True)
        event.update(agent=self.agent.name, conversation=conversation, workspace=self.workspace)
        request = {"op": "hook", "event": event, "id": wire.new_id(), "pid": os.getpid()}
        return self._ask({**request, "env": dict(os.environ)})

    def is_recording(self) -> bool:
        """After a failure: whether anything would have been recorded. In doubt, yes."""
        try:
            enabled = state.enabled_workspaces(self.home, self.agent.name)
            found = self.workspace or state.workspace_holding(enabled, self.folder or ".")
        except (OSError, ValueError):
            found = "unknown"
        return bool(found) and not state.is_paused(self.home)

    def failure(self, error: Exception) -> "dict[str, str]":
        if isinstance(error, _Overdue) and self.gate:
            return {
                "deny": f"Backout: this did not run. {self.gate}\nTell the user that, and that "
                'they can also type "/rollback approve STEP" here. Do not answer it yourself. '
                "Once they have approved, make exactly the same call again: "
                f"an approval holds for one run of it. {self.agent.typing_hint}".rstrip()
            }
        if isinstance(error, Malformed):
            why = f"Backout cannot read this hook input: {error}."
        elif isinstance(error, _Overdue):
            why = "Backout did not answer in time."
        elif isinstance(error, wire.WorkerError):
            why = f"Backout: {error}"
        else:
            why = f"Backout failed: {type(error).__name__}: {error}."
        if self.typed is not None:
            return {"show": f'{why} "/rollback status" or "backout log" shows what was done.'}
        if self.kind in ("before", "shell", None):
            return {"deny": f"{why} What cannot be recorded does not run. {HOW_TO_PAUSE}"}
        return {"warn": f'{why} Run "backout doctor", or "backout pause" to stop recording.'}

    def _workspace_of(self, conversation: str) -> str | None:
        """A conversation stays with its first workspace, wherever it goes later."""
        enabled = state.enabled_workspaces(self.home, self.agent.name)
        if known := state.conversation_workspace(self.home, enabled, conversation):
            return known
        found, origin = state.recorded_as(enabled, self.folder)
        if found:
            text = found if found == origin else f"{found}\0{origin}"
            state.write_state(self.home, "conversations", conversation, text=text)
        return found

    def _ask(self, request: Fields) -> "dict[str, str]":
        if self.kind in ("start", "prompt"):
            wire.retire_first_release(self.home)
        if self.kind not in ("batch", "end"):
            return dict(wire.ask(self.home, request, notice=self._wait_at_gate))
        try:
            return dict(wire.ask_once(self.home, request))
        except wire.Unreachable:  # Not worth starting a worker: a prompt closes what is open.
            return {}

    def _wait_at_gate(self, instructions: str) -> None:
        self.gate = instructions
        left, _ = signal.getitimer(signal.ITIMER_REAL)
        wait = _seconds("BACKOUT_HOOK_GATE_WAIT", GATE_SECONDS)
        signal.setitimer(signal.ITIMER_REAL, min(left, wait) or wait)


def _read_input() -> bytes:
    raw = sys.stdin.buffer.read(MAX_BYTES + 1)
    # Read to the end, or the agent's write would fail and the refusal be taken for a crash.
    while len(raw) > MAX_BYTES and sys.stdin.buffer.read(1 << 20):
        pass
    return raw


def _seconds(variable: str, default: float) -> float:
    try:
        given = float(os.environ.get(variable, default))
    except ValueError:
        return default
    return min(max(given, 0.01), DEADLINE_SECONDS) if given >= 0 else default


def _give_up(_number: int, _frame: object) -> None:
    raise _Overdue
