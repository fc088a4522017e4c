"""Puts steps' output into the answers to queries, which Temporal does not store.

A workflow knows only what history holds, so the output is added on the answer's way out.
"""

from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    HandleQueryInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from backout.engine.remote.requests import Requests
from backout.model.errors import BackoutError
from backout.model.remote import Lookup, StepReply, read_lookup
from backout.model.task import Progress
from backout.model.text import fenced
from backout.workflows.markup import shown

_PAGE = "__temporal_workflow_metadata"


class StepQueries(Interceptor):
    def __init__(self, requests: Requests) -> None:
        self.requests = requests

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return type("Answering", (_Answering,), {"requests": self.requests})


class _Answering(WorkflowInboundInterceptor):
    requests: Requests

    async def handle_query(self, input: HandleQueryInput) -> Any:
        answer = await self.next.handle_query(input)
        if workflow.info().workflow_type != "Task":
            return answer
        progress: Progress = workflow.instance().progress
        if input.query == "step":
            try:
                return self._look(read_lookup(input.args), progress)
            except BackoutError as error:
                raise ApplicationError(str(error), type=type(error).__name__) from None
        if progress.accepted and progress.failure:
            with suppress(BackoutError):
                failure = self._look(Lookup(step=progress.failure.step), progress)
                if isinstance(answer, Progress):
                    answer.failure = failure
                elif input.query == _PAGE:
                    page = PayloadConverter.default.from_payload(answer.payload, WorkflowMetadata)
                    page.current_details += _why(failure)
                    answer = RawValue(PayloadConverter.default.to_payload(page))
        return answer

    def _look(self, lookup: Lookup, progress: Progress) -> StepReply:
        with workflow.unsafe.sandbox_unrestricted():
            return self.requests.look(workflow.info().workflow_id, lookup, progress)


def _why(failure: StepReply) -> str:
    heading = f"\n\nStep {failure.step} is **{failure.state}**: {shown(failure.detail[-1000:])}"
    return f"{heading}\n\n{fenced(failure.last_words)}" if failure.last_words else heading
