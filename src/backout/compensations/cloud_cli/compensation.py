"""Deletes a resource that a step created."""

import hashlib
import json
import re
from collections.abc import Sequence

from backout.compensations.base import Compensation, Reversal
from backout.compensations.cloud_cli import descriptions
from backout.compensations.cloud_cli.cli import Cli, Session, Unreadable, complaint
from backout.compensations.context import Context
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, Conflict, DependencyError, TargetUnavailable

_IN_USE = re.compile(r"in ?use|being used|not empty|has children|nested resource", re.I)


class CreatedResource(Compensation):
    def __init__(self, cli: Cli) -> None:
        self.cli = cli
        self.kind = f"{cli.family}:resource"

    def preflight(self, target: Target, context: Context) -> str:
        """Describes the resource itself: no other call is sure to be allowed, or to reach the
        same endpoint, and the tools list their accounts without trying them."""
        session = Session(self.cli, target, context)
        try:
            session.describe(json.loads(target.source["probe"]))
            return self.cli.who(session)
        except BackoutError as error:
            if isinstance(error, Unreadable) and error.failure == "credentials":
                login = session.by_hand(self.cli.login(target))
                message = f"missing credentials for {target.label}: {error}"
                raise TargetUnavailable(message, login) from None
            raise TargetUnavailable(f"cannot reach {target.label}: {error}") from None

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        session = self._session(change, context)
        now = session.describe(change.data["describe"])
        if now is None:
            return Reversal("already gone", done=True)
        history = context.recorded(change.id)
        expected = descriptions.latest(change, history)
        selected = {each.partition(":")[2].lower() for each in context.selected}
        drift = descriptions.differences(expected, now, selected)
        inside = self.cli.contents(session, now)
        others = sorted(name for key, name in inside.items() if key not in context.selected)

        objections = []
        if descriptions.made_anew(expected, now) or last_act(history) == "delete":
            objections.append("It was deleted and made again since the step.")
        elif drift:
            objections.append(f"It changed since the step: {_some(drift)}.")
        if others:
            objections.append(f"It holds {_some(others)}, which this rollback did not select.")
        if objections and not force:
            raise Conflict(f"{' '.join(objections)} Force this item to delete it anyway.")
        children = set(descriptions.differences(expected, now)) - set(drift)
        return Reversal(
            change.reverse,
            notes=tuple(objections),
            binds=hashlib.sha256(repr((drift, others)).encode()).hexdigest() if objections else "",
            data=[name for key, name in inside.items() if key in context.selected]
            or sorted({name.partition(".")[0] for name in children}),
        )

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        """Neither tool can rehearse a delete. This keeps one from taking along a selected
        resource whose own undo was refused."""
        if reversal.data:
            raise DependencyError(f"It still holds {_some(reversal.data)}. Undo that first.")

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        done = self._session(change, context).run(change.data["delete"], timeout=3600)
        if done.returncode == 0:
            return
        # A delete can report failure and still take effect.
        if self._session(change, context).describe(change.data["describe"]) is not None:
            raise (DependencyError if _IN_USE.search(done.stderr) else BackoutError)(
                complaint(done)
            )

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        if self._session(change, context).describe(change.data["describe"]) is not None:
            raise BackoutError("The delete was accepted, but the resource is still there.")

    def diff(self, change: Finding, context: Context) -> str:
        return descriptions.diff(change.data["title"], None, change.data["after"])

    def _session(self, change: Finding, context: Context) -> Session:
        assert change.target
        return Session(self.cli, change.target, context)


def last_act(history: Sequence[Finding]) -> str | None:
    """Whether the task last created or deleted the thing."""
    acts = [each.effect for each in history if each.effect in ("create", "delete")]
    return acts[-1] if acts else None


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
