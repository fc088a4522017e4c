"""Putting an approval before the home, which alone knows whether it must be signed."""

from temporalio import workflow

from backout.model.approvals import Claim, Ruling
from backout.model.text import listed
from backout.workflows.calls import MAY_REFUSE, MINUTES, call

_SUBJECTS = {
    "approve": "gate",
    "confirm": "plan",
    "widen": "list of paths",
    "force-pass": "quality block",
}


def home_checks_approvals() -> bool:
    """False only while a history from before signatures is replayed."""
    return workflow.patched("signed-approvals")


async def check(claim: Claim) -> Ruling:
    claim = claim.model_copy(update={"first_run": workflow.info().first_execution_run_id})
    summary = f"Check the {claim.act} from {claim.by}"
    return await call("check_approval", claim, Ruling, summary, MINUTES, MAY_REFUSE)


def why_not(claim: Claim, ruling: Ruling) -> str | None:
    """Worded here, since history would get only the common words of an activity's own text."""
    by, subject, approvers = claim.by, _SUBJECTS[claim.act], listed(list(ruling.approvers), 10)
    reasons = {
        "unsigned": f"it has no signature, and this worker takes only approvals signed by one of "
        f'its approvers ({approvers}). Add --key FILE, or make the input with "backout sign"',
        "stranger": f"{by} is not one of this worker's approvers ({approvers}). Check --by",
        "not the owner": f"{by} is not the task's owner",
        "mismatch": f"the signature is not {by}'s for this {subject}: it was made with another "
        f"key, or for something else and replayed. Sign this {subject} with {by}'s key",
        "not asked": f"its home does not ask about this {subject}, or no longer does, "
        "so no signature counts",
        "repeated": "these paths are allowed already, so the signature is not taken again",
        "bad settings": "the worker cannot read its settings, and so its approvers. It approves "
        'nothing until they are corrected: run "backout doctor" on its machine',
    }
    return reasons[ruling.objection] if ruling.objection else None
