"""What a run has done so far, for a person: each command and what it printed."""

from contextlib import suppress
from typing import BinaryIO, Protocol

from backout.model.errors import StoreError
from backout.model.runbook import Part
from backout.model.text import one_line
from backout.runbooks.runs import RunRecord, Runs


class Screen(Protocol):
    def show(self, text: str) -> None: ...

    def output(self, chunk: bytes) -> None: ...


class Transcript:
    def __init__(self, runs: Runs, screen: Screen) -> None:
        self.runs, self.screen = runs, screen
        self._shown = self._listed = 0
        self._is_complete = True
        self._stream: BinaryIO | None = None

    def catch_up(self, run: RunRecord) -> None:
        """Show whatever is new since the last call."""
        while True:
            if not self._is_complete:
                self._show_output(run, self._shown - 1)
            if self._shown >= run.reached:
                return
            self._introduce(run, run.parts[self._shown])
            self._shown, self._is_complete = self._shown + 1, False

    def _show_output(self, run: RunRecord, number: int) -> None:
        if self._stream is None:
            with suppress(FileNotFoundError):
                self._stream = self.runs.output_file(run.ticket(number)).open("rb")
        while self._stream and (chunk := self._stream.read(1 << 16)):
            self.screen.output(chunk)
        if number < run.passed or run.closed:
            if self._stream:
                self._stream.close()
            else:
                self._show_kept_output(run, number)
            self._stream, self._is_complete = None, True

    def _show_kept_output(self, run: RunRecord, number: int) -> None:
        ticket = self.runs.store.tickets.find(run.ticket(number))
        if ticket and ticket.result and (ref := run.outputs.get(ticket.result.step)):
            with suppress(StoreError):
                self.screen.output(self.runs.store.blobs.get(ref))

    def _introduce(self, run: RunRecord, part: Part) -> None:
        runbook, show = run.runbook, self.screen.show
        if not self._shown:
            workspace = self.runs.store.tasks.get(run.task).workspace
            show(f"Dry run of {runbook.name} in {one_line(workspace)}")
        for step in runbook.steps[self._listed : part.position or None]:
            self._listed += 1
            asks = "pre-approved" if step.operation in runbook.pre_approved else "will ask"
            show(f"\n{self._listed}. {one_line(step.name)} [{step.operation}, {asks}]")
            self._show_command("would run: ", step.run)
        if part.stage == "run":
            step = runbook.steps[part.position - 1]
            show(f"\n{part.position}. {one_line(step.name)} [{step.operation}]")
        if part.stage == "confirm":
            show("")
        else:
            self._show_command("$ ", run.command(part))

    def _show_command(self, lead: str, command: str) -> None:
        self.screen.show(f"   {lead}" + command.strip().replace("\n", "\n   " + " " * len(lead)))
