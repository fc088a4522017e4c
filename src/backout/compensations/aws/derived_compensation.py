"""Undoes a change that holds the recipe for its own row."""

from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError
from botocore.model import OperationNotFoundError

from backout.compensations.aws.account import members_of
from backout.compensations.aws.compensation import RowCompensation
from backout.compensations.aws.derived import Recipe
from backout.compensations.aws.old_values import masked_diff
from backout.compensations.aws.other_calls import stored_update
from backout.compensations.aws.resource import Resource
from backout.compensations.aws.states import absent, visible
from backout.compensations.context import Context
from backout.model.change import Finding


class DerivedCompensation(RowCompensation):
    def __init__(self) -> None:
        self.kind = "aws:derived"

    def resource_of(self, change: Finding) -> Resource:
        recipe = change.data["recipe"]
        return (stored_update(recipe) if "form" in recipe else Recipe(**recipe)).resource()

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        """Two updates that were read in the same way have states that mean the same."""
        first, second = (each.data.get("recipe", {}) for each in (older, newer))
        if "form" in first and all(first.get(n) == second.get(n) for n in ("reader", "flag")):
            older = older.model_copy(update={"data": {**older.data, "recipe": second}})
        return super().join(older, newer, context, force=force)

    def diff(self, change: Finding, context: Context) -> str:
        recipe, shapes = change.data["recipe"], dict[str, Any]()
        verb = "Put" if recipe.get("put") else "Create"
        with suppress(BotoCoreError, OperationNotFoundError):
            operation = recipe.get("operation") or verb + recipe["noun"]
            shapes = dict(members_of(recipe["service"], operation))
        states = (change.data[side] for side in ("before", "after"))
        old, new = (None if absent(each) else visible(each) for each in states)
        return masked_diff(change.id, old, new, shapes)
