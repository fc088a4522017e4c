"""A plugin that records and undoes the calls of the program beside it."""

from pathlib import Path

from backout.compensations.base import Compensation, Reversal
from backout.compensations.recorder import Intent, Recorder
from backout.compensations.shared.diffs import state_diff
from backout.compensations.shared.drift import judge_drift
from backout.local.tools import Tool
from backout.model.change import Finding
from backout.model.errors import BackoutError

NO_SUCH_FLAG = 3


def flagctl(context, flag, verb, *value):
    env = {**context.env, "FLAG_STORE": flag["store"]}
    done = context.run([flag["program"], verb, flag["name"], *value], env=env)
    # A failed read must not pass for an absent flag, or the undo would remove it.
    if done.returncode not in (0, NO_SUCH_FLAG):
        raise BackoutError(f"flagctl {verb} failed: {done.stderr}")
    return None if done.returncode else done.stdout


def finding(flag, before, after):
    return Finding(
        kind="flag",
        id=f"flag:{flag['store']}:{flag['name']}",
        effect="create" if before is None else "delete" if after is None else "update",
        label=f"changed flag {flag['name']}",
        reverse=f"restore flag {flag['name']}",
        reversibility="exact",
        data={**flag, "before": before, "after": after},
    )


class FlagRecorder(Recorder):
    tool = "flagctl"

    def prepare(self, call, context):
        if len(call.argv) < 3:
            return None
        program, verb, name = call.argv[:3]
        flag = {"program": program, "store": context.env["FLAG_STORE"], "name": name}
        locks = call.stdin and Path(call.stdin).read_text() == "locked"
        return Intent(
            summary=f"flagctl {verb} {name}",
            saved={**flag, "before": flagctl(context, flag, "get")},
            failure=(9, "Flags may not be locked.\n") if locks else None,
        )

    def settle(self, intent, outcome, context):
        before, after = intent.saved["before"], flagctl(context, intent.saved, "get")
        return [] if after == before else [finding(intent.saved, before, after)]


class FlagCompensation(Compensation):
    kind = "flag"

    def check(self, change, context, *, force):
        now = flagctl(context, change.data, "get")
        if now == change.data["before"]:
            return Reversal("already restored", done=True)
        drift = [] if now == change.data["after"] else ["the flag has changed since"]
        override = judge_drift(drift, now, force=force)
        redo = [finding(change.data, now, change.data["before"])]
        return Reversal(change.reverse, notes=override.notes, binds=override.binds, redo=redo)

    def undo(self, change, reversal, context):
        before = change.data["before"]
        flagctl(context, change.data, *(["unset"] if before is None else ["set", before]))

    def diff(self, change, context):
        return state_diff(change.id, change.data["before"], change.data["after"])


TOOLS = [Tool("flagctl", reads="get", stdin="set")]
RECORDERS = [FlagRecorder()]
COMPENSATIONS = [FlagCompensation()]
