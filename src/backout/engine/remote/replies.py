"""What is kept of the output of an accepted task's steps, and who gets which part of it."""

import json
import os
from contextlib import suppress
from typing import Any

from backout.engine.remote.scrubbing import (
    WITHHELD,
    Scrubber,
    reads_secrets,
    secrets_in_named_files,
    settings_in_files,
    with_its_scripts,
)
from backout.engine.runtime import Runtime
from backout.model.entries import StepResult
from backout.model.errors import BadInput
from backout.model.order import Ending, Order
from backout.model.remote import StepReply
from backout.model.text import redact
from backout.planning.safe.payloads import safe_payload
from backout.planning.safe.prose import names_in, safe_words
from backout.store.tickets import Ticket

_MAX_RESPONSE_CHARACTERS = 100_000
_LINES_OF_AN_ERROR = 40


class Replies:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store = runtime, runtime.store

    def keep(self, order: Order, result: StepResult, ending: Ending) -> StepResult:
        """Save the scrubbed output. A failed step's result gets the last lines of it."""
        workspace = self.store.tasks.get(order.task).workspace
        scrubber, output = self._scrubber(order, workspace), ending.output
        stdout, response = output.get("stdout") or "", output.get("response") or None
        stderr, as_json = output.get("stderr") or "", json.dumps(response, default=str)
        if reads_secrets(
            with_its_scripts(order.command or order.summary, workspace), stdout + as_json
        ):
            stdout, response = WITHHELD, None
            # A trace or an error may repeat what was read, so here the allow-list applies.
            lines = scrubber.text(stderr).split("\n")[-_LINES_OF_AN_ERROR:]
            stderr = stderr if reads_secrets("", stderr) else "\n".join(map(safe_words, lines))
        is_small = response and len(as_json) <= _MAX_RESPONSE_CHARACTERS
        kept: dict[str, Any] = {
            "stdout": scrubber.text(stdout),
            "stderr": WITHHELD if reads_secrets("", stderr) else scrubber.text(stderr),
            "response": scrubber.value(json.loads(as_json)) if is_small else None,
        }
        if ending.error:
            kept["detail"] = scrubber.text(result.detail)
        self.store.blobs.remember(_note(order.task, result.step), kept)
        if result.state == "done" or ending.error:
            return result
        reply = StepReply(step=result.step, state=result.state, **kept)
        return StepResult.model_validate({**dict(result), "error": reply.last_words})

    def for_query(self, ticket: Ticket) -> StepReply:
        """For a step that has ended. A query's answer is stored nowhere."""
        reply, task = self._safe(ticket), ticket.order.task
        if not (ticket.order.accepted and ticket.result):
            return reply
        kept = self.store.blobs.recall(_note(task, reply.step)) or {}
        return reply.model_copy(update={"detail": redact(ticket.result.detail), **kept})

    def for_history(self, ticket: Ticket) -> StepReply:
        with suppress(BadInput):  # Settings that cannot be read may be ones that forbid it.
            if self.runtime.settings().history.output:
                return self.for_query(ticket).model_copy(update={"response": None})
        return self._safe(ticket)

    def _safe(self, ticket: Ticket) -> StepReply:
        """With only what history has of every step."""
        assert ticket.result is not None
        task = ticket.order.task
        result = self.store.changes.listed(task, ticket.result)
        safe = safe_payload(result, lambda _text, part: part, names_in(task))
        return StepReply.model_validate(dict(safe))

    def learn_settings(self, workspace: str) -> set[tuple[str, str]]:
        """With the earlier ones, since a step may move their file and then print it."""
        known = self.runtime.seen_settings.get(workspace, set())
        known = known | {*settings_in_files(self.runtime.environments.own, workspace)}
        self.runtime.seen_settings[workspace] = known
        return known

    def _scrubber(self, order: Order, workspace: str) -> Scrubber:
        # The process's own variables take in the cluster's key, which steps are not given.
        own = self.runtime.environments.own
        variables = [*os.environ.items(), *own.items(), *self.runtime.withheld.items()]
        with suppress(BadInput):  # A mistake in the settings must not keep a step from closing.
            for env in self.runtime.settings().credentials.values():
                variables += env.items()
        variables += self.learn_settings(workspace)
        return Scrubber([*variables, *secrets_in_named_files(order.command or "", workspace)])


def _note(task: str, step: int) -> str:
    return f"task:{task} reply {step}"
