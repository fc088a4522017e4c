"""Reaching the cluster of a call that is being recorded, before and after it runs."""

from collections.abc import Mapping
from pathlib import Path

from backout.compensations.context import Context
from backout.compensations.kubernetes.access import pin
from backout.compensations.kubernetes.cluster import Cluster, connect, reach
from backout.compensations.kubernetes.objects import Json
from backout.compensations.recorder import Call
from backout.model.change import Target


def open_session(given: Mapping[str, str], call: Call, context: Context) -> tuple[Cluster, Json]:
    """Connect as the call will. Also returns what `resume_session` needs, for `Intent.saved`."""
    cluster = connect(pin(given, call.cwd, context.env), context, given.get("token", ""))
    saved: Json = {"target": cluster.target.model_dump()}
    if given.get("token"):
        # The call's folder goes when the call is settled, so the token reaches no record.
        kept = Path(call.folder, "token")
        kept.touch(mode=0o600)
        kept.write_text(given["token"])
        saved["token_file"] = str(kept)
    return cluster, saved


def resume_session(saved: Json, context: Context) -> Cluster:
    token = Path(saved["token_file"]).read_text() if "token_file" in saved else ""
    return reach(Target.model_validate(saved["target"]), context, token)
