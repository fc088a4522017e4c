"""Reaching the cluster of a call that is being recorded, before and after it runs."""

import base64
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from backout.compensations.context import Context
from backout.compensations.kubernetes.access import ClusterAccess, pin, pin_server
from backout.compensations.kubernetes.cluster import Cluster, connect, reach
from backout.compensations.kubernetes.objects import Json
from backout.compensations.recorder import Call, NoUndo
from backout.model.change import Target
from backout.model.errors import TargetUnavailable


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


def open_client_session(call: Call, context: Context) -> tuple[Cluster, Json]:
    """As `open_session`, with the very credentials that a library's request carries."""
    access = _access_of(call.data)
    source = pin_server(access.cluster["server"], call.data["origin"] or {}, context.env)
    cluster = Cluster(source, access, context)
    saved: Json = {"target": cluster.target.model_dump()}
    kept = Path(call.folder, "access")
    kept.touch(mode=0o600)
    kept.write_text(json.dumps(asdict(access)))
    return cluster, saved | {"access_file": str(kept)}


def unrecorded_at(why: str, opening: Callable[[], tuple[Cluster, Json]]) -> NoUndo:
    """For a call that is not recorded, and whose cluster is therefore not yet known."""
    try:
        return NoUndo(why, opening()[0].target.label)
    except TargetUnavailable:
        return NoUndo(why, "Kubernetes cluster", whole=False)


def resume_session(saved: Json, context: Context) -> Cluster:
    target = Target.model_validate(saved["target"])
    if "access_file" in saved:
        # They may have expired, or gone with the call's folder.
        with suppress(OSError, TargetUnavailable):
            access = ClusterAccess(**json.loads(Path(saved["access_file"]).read_text()))
            cluster = Cluster(target.source, access, context)
            if cluster.target.identity == target.identity:
                return cluster
    token = Path(saved["token_file"]).read_text() if "token_file" in saved else ""
    return reach(target, context, token)


def _access_of(request: Json) -> ClusterAccess:
    """With its files' contents, since the client removes its temporary ones as it exits."""
    pems = {name: Path(path).read_bytes() for name, path in request["files"].items()}
    if request["authority"]:
        pems["certificate-authority"] = request["authority"].encode()
    user = {f"{name}-data": base64.b64encode(pem).decode() for name, pem in pems.items()}
    headers = request["headers"]
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        user["username"], _, user["password"] = base64.b64decode(value).decode().partition(":")
    elif value:
        user["token"] = value
    acting = {"as": headers.get("impersonate-user"), "as-uid": headers.get("impersonate-uid")}
    groups = [headers["impersonate-group"]] if "impersonate-group" in headers else []
    return ClusterAccess(request["cluster"], {**user, **acting, "as-groups": groups}, "default")
