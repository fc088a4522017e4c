"""Deletes a resource that a step created."""

import json
import re

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context, last_act
from backout.compensations.shared.cloud import descriptions
from backout.compensations.shared.cloud.cli import CloudCli, PinnedCli, Unreadable, complaint
from backout.compensations.shared.drift import Several, judge_drift
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, DependencyError, TargetUnavailable
from backout.model.text import listed

_IN_USE = re.compile(r"in ?use|being used|not empty|has children|nested resource", re.I)


class CreatedResource(Compensation):
    by_hand_repeats_undo = True

    def __init__(self, cli: CloudCli) -> None:
        self.cli = cli
        self.kind = f"{cli.family}:resource"

    def preflight(self, target: Target, context: Context) -> str:
        """Describes the resource itself: no other call is sure to be allowed, or to reach the
        same endpoint, and the tools list their accounts without trying them."""
        session = PinnedCli(self.cli, target, context)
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
        others = {key: held for key, held in inside.items() if key not in context.selected}

        problems = []
        if descriptions.made_anew(expected, now) or last_act(history) == "delete":
            problems.append("it was deleted and made again since the step")
        elif drift:
            problems.append(f"it changed since the step: {listed(drift, 8)}")
        if names := sorted(held.name for held in others.values()):
            problems.append(f"it holds {listed(names, 8)}, which this rollback did not select")
        live = descriptions.settings(now, selected)
        seen = Several([name, live.get(name)] for name in drift)
        seen += ([key, descriptions.settings(held.listing)] for key, held in others.items())
        override = judge_drift(problems, seen, force=force)
        children = set(descriptions.differences(expected, now)) - set(drift)
        return override.reversal(
            change.reverse,
            data=[held.name for key, held in inside.items() if key in context.selected]
            or sorted({name.partition(".")[0] for name in children}),
        )

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        """Neither tool can rehearse a delete. This keeps one from taking along a selected
        resource whose own undo was refused."""
        if reversal.data:
            raise DependencyError(f"It still holds {listed(reversal.data, 8)}. Undo that first.")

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

    def _session(self, change: Finding, context: Context) -> PinnedCli:
        assert change.target
        return PinnedCli(self.cli, change.target, context)
