"""The record of one apply, and Backout's memory of what each resource was last applied from."""

from typing import Any

from pydantic import Field

from backout.compensations.context import Context
from backout.compensations.terraform.masking import Mask
from backout.compensations.terraform.plan import TerraformPlan
from backout.compensations.terraform.state import State, Values
from backout.model.base import Payload


class ApplyRecord(Payload):
    """All changes of one apply refer to this."""

    version: int = 1
    configuration: str
    previous: str | None = None
    """The configuration that Backout saw applied to this state before."""
    plan: TerraformPlan
    before: State
    after: State = Field(default_factory=State)

    @classmethod
    def load(cls, ref: str, context: Context) -> "ApplyRecord":
        return cls.model_validate(context.blobs.get_json(ref))

    def mask(self) -> Mask:
        return Mask([self.plan], [self.before, self.after])


def last_applied(lineage: str, context: Context) -> dict[str, Any]:
    """`latest`, a configuration; and `resources`, each address's `configuration` and `values`."""
    return context.blobs.recall(f"terraform:1:{lineage}") or {"latest": None, "resources": {}}


def remember(
    state: State, configuration: str, values: dict[str, Values], context: Context, *, whole: bool
) -> None:
    """Note that the configuration gives these values, and if `whole` that it is the latest."""
    known = last_applied(state.lineage, context)
    fresh = {a: {"configuration": configuration, "values": each} for a, each in values.items()}
    resources = {a: v for a, v in {**known["resources"], **fresh}.items() if a in state.instances}
    latest = configuration if whole else known["latest"]
    context.blobs.remember(
        f"terraform:1:{state.lineage}", {"latest": latest, "resources": resources}
    )
