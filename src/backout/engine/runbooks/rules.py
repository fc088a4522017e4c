"""Whether a run may start, and whether it may go on."""

import asyncio

from backout.connection.history import read_ledger
from backout.engine.runtime import Runtime
from backout.model.approvals import signing_options
from backout.model.text import quote
from backout.planning.policy import not_the_owner, quality_refusal
from backout.runbooks.agreement import has_signed
from backout.runbooks.runs import RunRecord
from backout.runbooks.trust import Trust


async def against_starting(runtime: Runtime, run: RunRecord) -> str | None:
    header = runtime.store.tasks.get(run.task).header
    return _untrusted(runtime, run) or (
        run.refusal or not_the_owner(header, run.by, "run a runbook") or await against(runtime, run)
    )


async def against(runtime: Runtime, run: RunRecord) -> str | None:
    """Any of this may change in mid-run, so it is asked just before each command too."""
    if refusal := _untrusted(runtime, run):
        return refusal
    own = runtime.store.tasks.get(run.task)
    reviewer = own.header.reviewer or ""
    if own.header.must_agree and not await asyncio.to_thread(_agrees, runtime, run, reviewer):
        options = signing_options(reviewer, list(runtime.settings().approvers))
        return f'{reviewer} must agree, with "{_how_to_trust(run)}{options}".'
    newest = runtime.store.tasks.newest_holding(own.workspace)
    for task in filter(None, dict.fromkeys((run.subject, newest, run.task))):
        if block := (await read_ledger(runtime.link, task)).quality_block:
            return f"task {task}: {quality_refusal(block, own.header)}"
    return None


def _agrees(runtime: Runtime, run: RunRecord, reviewer: str) -> bool:
    trust, approvers = Trust(runtime.store.blobs), runtime.settings().approvers
    if approvers:
        return has_signed(trust, run.loaded, reviewer, approvers.get(reviewer, ()))
    return reviewer in trust.trusters(run.loaded)


def _untrusted(runtime: Runtime, run: RunRecord) -> str | None:
    trust = Trust(runtime.store.blobs)
    if trust.trusters(run.loaded):
        return None
    what = "was edited since it was trusted" if trust.of_file(run.file) else "is not trusted"
    return f'it {what}. A person reviews it with "{_how_to_trust(run)}".'


def _how_to_trust(run: RunRecord) -> str:
    return f"backout runbook trust {quote(run.file)}"
