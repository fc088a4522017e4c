"""The queries that the home answers: a workflow's page in the web UI, `items` and `diff`.

No answer to a query is written to history, so unlike a workflow's own code they may read the home.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel
from temporalio import workflow
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter
from temporalio.worker import (
    ExecuteWorkflowInput,
    HandleQueryInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from backout.connection.settings import read_settings
from backout.engine.runtime import Runtime
from backout.model.audit import DiffsPage, DiffsWanted, ItemsPage, ItemsWanted, Page, Site
from backout.model.checked import checked
from backout.model.errors import BackoutError, BadInput
from backout.model.rollback import RollbackState
from backout.model.settings import Settings
from backout.reports.excerpts import Excerpts
from backout.workflows.pages import Reader, rollback_page, task_page
from backout.workflows.rollback import RollbackWorkflow
from backout.workflows.task import TaskWorkflow

_PATIENCE_SECONDS = 1
"""The SDK takes a workflow for deadlocked after two."""
_UNCLAIMED = 8
_STILL_READING = "**The home is still reading the rest of this page. Press R in a moment.**\n\n"
_Answer = TypeVar("_Answer")


class HomeQueries(Interceptor):
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._threads = ThreadPoolExecutor(2, "queries")
        self._asked: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return type("_Answering", (_Inbound,), {"home": self})

    def page(self) -> str:
        instance, name, settings = (
            workflow.instance(),
            workflow.info().workflow_id,
            self._settings(),
        )
        site = self._site(settings)
        if isinstance(instance, TaskWorkflow):
            rollbacks: list[str] = []
            with suppress(BackoutError):
                rollbacks = self.runtime.store.rollbacks.ids(name)
            return task_page(site, name, instance.progress, rollbacks)
        state = _snapshot(instance.now)
        if not (state.omitted or site.contents):
            return rollback_page(site, state)
        excerpts = self._excerpts(state.task)

        def draw() -> str:
            whole = excerpts.whole(state)
            safe = Reader().safe if whole is state else excerpts.safe
            return rollback_page(
                site, whole, Reader(safe, excerpts.values if site.contents else None)
            )

        return self._soon(draw, state) or _STILL_READING + rollback_page(site, state)

    def items(self, given: Any = None) -> ItemsPage:
        wanted, state = checked(ItemsWanted, given or {}), _snapshot(workflow.instance().now)
        excerpts = self._excerpts(state.task)
        page = self._soon(lambda: excerpts.items(state, wanted), state, wanted)
        return page or ItemsPage(next=wanted)

    def diff(self, given: Any = None) -> DiffsPage:
        wanted, instance = checked(DiffsWanted, given or {}), workflow.instance()
        if isinstance(instance, TaskWorkflow):
            excerpts = self._excerpts(workflow.info().workflow_id)
            page = self._soon(lambda: excerpts.diffs(wanted), instance.progress, wanted)
        else:
            state = _snapshot(instance.now)
            excerpts = self._excerpts(state.task)

            def read() -> DiffsPage:
                whole = excerpts.whole(state)
                listed = [item for item in whole.items if item.selected or not state.plan]
                return excerpts.diffs(wanted, None if whole.omitted else listed)

            page = self._soon(read, state, wanted)
        return page or DiffsPage(next=wanted)

    def _soon(self, read: Callable[[], _Answer], *about: BaseModel) -> _Answer | None:
        """None if it takes too long. The work goes on, and the same question later gets it."""
        facts = (each.model_dump_json() for each in (self._settings().audit, *about))
        key = (workflow.info().run_id, read.__qualname__, *facts)
        with self._lock:
            if key not in self._asked:
                if len(self._asked) >= _UNCLAIMED:
                    self._asked.pop(next(iter(self._asked))).cancel()
                self._asked[key] = self._threads.submit(read)
            work: Future[_Answer] = self._asked[key]
        try:
            work.exception(_PATIENCE_SECONDS)
        except (TimeoutError, CancelledError):
            return None
        with self._lock:
            self._asked.pop(key, None)
        return work.result()

    def _excerpts(self, task: str) -> Excerpts:
        return Excerpts(self.runtime.home, self.runtime.store, self._settings(), task)

    def _settings(self) -> Settings:
        """While the file is broken, pages are drawn all the same, with no contents."""
        with suppress(BackoutError):
            return read_settings(self.runtime.home)
        return Settings()

    def _site(self, settings: Settings) -> Site:
        audit, endpoint = settings.audit, self.runtime.endpoint
        return Site(
            address=audit.address or endpoint.address,
            namespace=endpoint.namespace,
            task_queue=endpoint.task_queue,
            codec_endpoint=audit.codec_endpoint,
            contents=audit.contents,
            approvers=tuple(settings.approvers),
            max_bytes=audit.max_page_kb * 1000,
        )


class _Inbound(WorkflowInboundInterceptor):
    home: HomeQueries

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        if input.type in (TaskWorkflow, RollbackWorkflow):
            workflow.set_query_handler("diff", self.home.diff)
        if input.type is RollbackWorkflow:
            workflow.set_query_handler("items", self.home.items)
        return await self.next.execute_workflow(input)

    async def handle_query(self, input: HandleQueryInput) -> Any:
        with workflow.unsafe.sandbox_unrestricted(), workflow.unsafe.imports_passed_through():
            try:
                answer = await self.next.handle_query(input)
            except BackoutError as error:
                return Page(refusal=str(error), bad_input=isinstance(error, BadInput))
            has_page = isinstance(workflow.instance(), TaskWorkflow | RollbackWorkflow)
            if not (has_page and input.query == "__temporal_workflow_metadata"):
                return answer
            metadata = PayloadConverter.default.from_payload(answer.payload, WorkflowMetadata)
            metadata.current_details = self.home.page()
            return RawValue(PayloadConverter.default.to_payload(metadata))


def _snapshot(state: RollbackState) -> RollbackState:
    """For another thread. The workflow changes only these in place."""
    changing = {"counts": dict(state.counts), "signed_with": dict(state.signed_with)}
    return state.model_copy(update={**changing, "rejected": list(state.rejected)})
