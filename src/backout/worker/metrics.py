"""What the worker tells its operators: Prometheus metrics, and a log line for each event."""

import asyncio
import logging
from typing import Any

from temporalio import activity
from temporalio import runtime as sdk

from backout.engine.runtime import Runtime, report
from backout.model.entries import Answer, StepResult
from backout.model.errors import BackoutError, BadInput
from backout.model.rollback import Batch, Begun, Confirmed, Report
from backout.worker.logs import events

_MEASURE_SECONDS = 15


def start_telemetry(address: str | None) -> sdk.Runtime:
    """Before any connection. It sends the SDK's own log lines through ours."""
    forwarding = sdk.LogForwardingConfig(logging.getLogger("temporalio.core"))
    config = sdk.TelemetryConfig(
        logging=sdk.LoggingConfig(sdk.LoggingConfig.default.filter, forwarding),
        metrics=sdk.PrometheusConfig(address, durations_as_seconds=True) if address else None,
    )
    try:
        telemetry = sdk.Runtime(telemetry=config)
    except (RuntimeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"Cannot serve metrics at {address}: {cause}. Change --metrics.") from None
    sdk.Runtime.set_default(telemetry)
    return telemetry


class Metrics:
    def __init__(self, telemetry: sdk.Runtime, runtime: Runtime) -> None:
        self.meter, self.runtime = telemetry.metric_meter, runtime
        self.steps = self.meter.create_counter("backout_steps_total", "Steps, by how they ended")
        self.undos = self.meter.create_counter("backout_undos_total", "Items, by their result")
        self.rollbacks = self.meter.create_counter("backout_rollbacks_total", "Rollbacks that ran")

    def observe(self, given: Any, result: Any) -> None:
        """Called in an activity, with its argument and its result."""
        workflow = activity.info().workflow_id
        match given, result:
            case _, StepResult(step=step, state=state, count=changes):
                self.steps.add(1, {"state": state})
                _event("step ended", task=workflow, step=step, state=state, changes=changes)
            case Answer(step=step, approved=approved, by=by), _:
                _event("gate answered", task=workflow, step=step, approved=approved, by=by)
            case Confirmed(by=names), Begun(refusal=None):
                _event("rollback confirmed", rollback=workflow, by=list(names))
            case _, Batch(results=results):
                for each in results:
                    self.undos.add(1, {"result": each.result})
                    _event("item ended", rollback=workflow, item=each.item, result=each.result)
            case _, Report(counts=counts):
                self.rollbacks.add(1)
                _event("rollback ended", rollback=workflow, counts=dict(counts))

    async def measure(self) -> None:
        """For as long as the worker runs."""
        while True:
            try:
                for name, (meaning, value) in (await asyncio.to_thread(self._levels)).items():
                    self.meter.create_gauge(f"backout_{name}", meaning).set(int(value))
            except (BackoutError, OSError) as error:
                report(error)
            await asyncio.sleep(_MEASURE_SECONDS)

    def _levels(self) -> dict[str, tuple[str, float]]:
        store, limits = self.runtime.store, self.runtime.settings().store
        waiting = store.database.row("SELECT count(*) FROM rollbacks WHERE closed IS NULL")[0]
        return {
            "open_steps": ("Steps that run now", len(store.tickets.running())),
            "open_rollbacks": ("Rollbacks that wait or run", waiting),
            "store_used_bytes": ("The store's size", store.blobs.used_bytes()),
            "store_quota_bytes": ("store.quota_mb", limits.quota_mb * 1e6),
            "disk_free_bytes": ("Free space on the home's disk", store.blobs.free_bytes()),
        }


def _event(what: str, **facts: Any) -> None:
    events.info(what, extra={"facts": facts})
