"""What planning and undoing share: reaching a change's record, its target and its reversal."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from backout.compensations.base import Compensation
from backout.compensations.context import Context
from backout.compensations.registry import compensation_for
from backout.engine.runtime import Runtime, describe
from backout.model.change import Finding
from backout.model.errors import BackoutError, Conflict, FirmConflict, TargetUnavailable
from backout.model.rollback import Item
from backout.planning.selection import is_all
from backout.store.rollbacks import RollbackRecord

BATCH = 200


@dataclass(frozen=True)
class Subject:
    """A change as its home recorded it, with what is needed to undo it."""

    finding: Finding
    compensation: Compensation
    context: Context

    def preflight(self) -> str:
        target = self.finding.target
        try:
            return self.compensation.preflight(target, self.context) if target else ""
        except TargetUnavailable:
            raise
        except Exception as error:
            raise TargetUnavailable(describe(error, self.context.env)) from error


class Reversing:
    def __init__(
        self,
        runtime: Runtime,
        record: RollbackRecord,
        env: Mapping[str, str] | None,
        ids: frozenset[str],
    ) -> None:
        """`env` is what the approver handed over, and `ids` are those of the selected changes."""
        self.store, self.task = runtime.store, record.request.task
        self._env = env or runtime.environments.own
        self._credentials = runtime.settings().credentials
        self.secrets = dict(self._env)
        """Every variable that an undo may use, for redaction."""
        for number, variables in enumerate(self._credentials.values()):
            self.secrets |= {f"{number}_{name}": value for name, value in variables.items()}
        self._context = runtime.context(
            self.task, self._env, selected=ids, everything=is_all(record.request)
        )

    def forget(self) -> None:
        """Make the next look at the world a fresh one."""
        self._context = replace(self._context, memo={})

    def subject(self, item: Item) -> Subject:
        finding = self.store.changes.finding(self.task, item.record or item.item)
        if not finding.reversible:
            raise BackoutError("Its record in this home has no undo.")
        env = dict(self._env)
        for pattern, variables in self._credentials.items():
            if finding.target and fnmatchcase(finding.target.label, pattern):
                env |= variables
        return Subject(finding, compensation_for(finding.kind), replace(self._context, env=env))

    def explain(self, item: Item, error: Exception) -> str:
        text = describe(error, self.secrets)
        if isinstance(error, Conflict) and not (item.forced or isinstance(error, FirmConflict)):
            return (
                f"conflict: {text.removeprefix('conflict: ').rstrip('.')}. Compare with "
                f'"backout diff {item.item}", or select it with --force {item.item}.'
            )
        return text


def is_batched(item: Item) -> bool:
    try:
        return not item.reversible or compensation_for(item.kind).batched
    except (BackoutError, ImportError):
        return True


def why_not(item: Item) -> str:
    """The detail of a manual or irreversible item."""
    return f"{item.reversibility}: {'; '.join(item.notes) or item.reverse}"
