"""A plugin that records and undoes the calls of the program beside it."""

from pathlib import Path

from backout.compensations.base import Compensation, Reversal
from backout.compensations.recorder import Intent, Recorder
from backout.compensations.shared.drift import judge_drift
from backout.local.tools import Tool
from backout.model.change import Finding


def flagctl(context, flag, verb, *value):
    env = {**context.env, "FLAG_STORE": flag["store"]}
    done = context.run([flag["program"], verb, flag["name"], *value], env=env)
    return None if done.returncode else done.stdout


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
        flag = {**intent.saved, "after": flagctl(context, intent.saved, "get")}
        if flag["after"] == flag["before"]:
            return []
        found = Finding(
            kind="flag",
            id=f"flag:{flag['store']}:{flag['name']}",
            effect="update",
            label=f"changed flag {flag['name']}",
            reverse=f"restore flag {flag['name']}",
            reversibility="exact",
            data=flag,
        )
        return [found]


class FlagCompensation(Compensation):
    kind = "flag"

    def check(self, change, context, *, force):
        now = flagctl(context, change.data, "get")
        if now == change.data["before"]:
            return Reversal("already restored", done=True)
        drift = [] if now == change.data["after"] else ["the flag has changed since"]
        override = judge_drift(drift, now, force=force)
        return Reversal(change.reverse, notes=override.notes, binds=override.binds)

    def undo(self, change, reversal, context):
        before = change.data["before"]
        flagctl(context, change.data, *(["unset"] if before is None else ["set", before]))


TOOLS = [Tool("flagctl", reads="get", stdin="set")]
RECORDERS = [FlagRecorder()]
COMPENSATIONS = [FlagCompensation()]
