"""The root module's outputs. A plan with targets leaves out those that use no target."""

from collections.abc import Sequence

from backout.compensations.manual import manual
from backout.compensations.terraform.applied import ApplyRecord
from backout.compensations.terraform.state import Values, differing
from backout.model.change import Finding, Target
from backout.model.text import listed, shorten

OUTPUTS = "terraform:outputs"


def findings(applied: ApplyRecord, target: Target, others: Sequence[Finding]) -> list[Finding]:
    """`others` are the apply's changes to resources."""
    old, new = applied.before.outputs, applied.after.outputs
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    if not names:
        return []
    label = shorten(f"changed outputs ({listed(names, 10)})", 300)
    change_id = f"{OUTPUTS}:{target.identity['lineage'][:8]}"
    if not all(each.reversible for each in others):
        why = "Their old values may describe what has no undo. The next apply sets them anew."
        return [manual(label, why, change_id=change_id, target=target)] if new else []
    # What only the refresh changed never goes back, so outputs from before it may be stale.
    resources: dict[str, Values | None] = {
        address: {name: instance.values.get(name) for name in changed}
        for address, instance in applied.before.instances.items()
        for now in [applied.after.instances.get(address)]
        if (changed := differing(instance.values, now.values if now else {}))
    }
    for address in applied.plan.touched:
        planned, now = applied.plan.resources[address], applied.after.instances.get(address)
        changed = differing(planned.before, now.values, planned.watched) if now else []
        was = None if planned.imported or not planned.before else planned.before
        resources[planned.moved_from or address] = was and {n: was.get(n) for n in changed}
    found = Finding(
        kind=OUTPUTS,
        id=change_id,
        effect="update",
        label=label,
        reverse="put the outputs back",
        reversibility="exact",
        target=target,
        data={
            "old": {name: old.get(name) for name in names},
            "new": {name: new.get(name) for name in names},
            "resources": resources,
        },
    )
    return [found]
