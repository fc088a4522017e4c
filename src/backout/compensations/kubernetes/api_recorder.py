"""Records one request of the `kubernetes` client, as `KubectlRecorder` does a command."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from backout.compensations.context import Context
from backout.compensations.kubernetes import changes, findings
from backout.compensations.kubernetes.access import MissingCredentials
from backout.compensations.kubernetes.cluster import Cluster
from backout.compensations.kubernetes.kubectl import STATUS_WRITTEN, UNSEEN
from backout.compensations.kubernetes.objects import Json, Ref, present
from backout.compensations.kubernetes.session import (
    open_client_session,
    resume_session,
    unrecorded_at,
)
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, NoUndo, Outcome, Recorder
from backout.model.change import Finding
from backout.model.text import listed, one_line, shorten

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?=/(?!(?:status|finalize)$)[^/]))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<part>[^/]+).*)?)?"
)
_VERBS = {"POST": "create", "PUT": "replace", "PATCH": "patch", "DELETE": "delete"}
_ONLY_ASK = ("authentication.k8s.io", "authorization.k8s.io")
"""Groups whose requests are questions, though they are sent as creates."""
_UNSEEN_PARTS = {
    **{part: UNSEEN[part] for part in ("exec", "attach", "proxy")},
    "status": STATUS_WRITTEN,
    "token": UNSEEN["create token"],
    "approval": UNSEEN["certificate"],
    "ephemeralcontainers": UNSEEN["debug"],
}
_UNKNOWN = "Backout does not know this request, so what it changed is not recorded."
_NOT_READ = "Backout could not read the cluster with the caller's credentials."


@dataclass(frozen=True)
class _Address:
    """What a request's path names."""

    group: str
    version: str
    namespace: str
    plural: str
    name: str
    part: str
    """A subresource."""

    def ref(self, cluster: Cluster) -> Ref | None:
        """None if the cluster serves no such type."""
        version = f"{self.group}/{self.version}".lstrip("/")
        served = cluster.resources(version).items()
        kind = next((kind for kind, each in served if each["name"] == self.plural), None)
        return Ref(version, kind, self.namespace, self.name) if kind else None


class ApiRecorder(Recorder):
    tool = "kubernetes-api"

    def things_written(self, call: Call, context: Context) -> Iterator[str]:
        match = _PATH.fullmatch(call.data["path"].rstrip("/"))
        if match and (name := match["name"] or call.data.get("name")):
            yield unquote(f"kubernetes:{match['plural']}/{match['namespace']}/{name}")

    def prepare(self, call: Call, context: Context) -> Intent | None:
        request, verb = call.data, _VERBS[call.data["method"]]
        if request.get("dry"):
            return None
        if not (match := _PATH.fullmatch(request["path"].rstrip("/"))):
            return _unseen(verb, _UNKNOWN)
        address = _Address(**{name: unquote(v) for name, v in match.groupdict("").items()})
        if address.group in _ONLY_ASK:
            return None
        named = "/".join(filter(None, [address.plural, address.name]))
        if address.part not in ("", "scale", "eviction"):
            return _unseen(f"{address.part} {named}", _UNSEEN_PARTS.get(address.part, _UNKNOWN))
        try:
            cluster, saved = open_client_session(call, context)
        except MissingCredentials:
            # The call is about to fail by itself, and there is no point in a person approving it.
            return _unseen(f"{verb} {named}", _NOT_READ)
        if (ref := address.ref(cluster)) is None:
            return _unseen(f"{verb} {named}", _UNKNOWN)
        verb = {"eviction": "delete", "scale": "scale"}.get(address.part, verb)
        return _intent(request, verb, ref, cluster, saved, context)

    def lacks_undo(self, call: Call, intent: Intent, context: Context) -> NoUndo | None:
        why = intent.saved.get("unseen")
        return unrecorded_at(why, lambda: open_client_session(call, context)) if why else None

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved, status = intent.saved, outcome.data.get("status")
        # The client may have sent a replace or a delete twice, and heard only the second answer.
        if isinstance(status, int) and 400 <= status < 500 and not saved.get("repeatable"):
            return []
        if "unseen" in saved:
            return [manual(f"ran {intent.summary}", saved["unseen"])]
        cluster = resume_session(saved, context)
        if "unnamed" not in saved:
            return list(changes.look_after(cluster, saved, outcome, context))
        ref = Ref(*saved["unnamed"])
        if not (name := outcome.data.get("name")):
            why = "The server was to choose its name, and no answer told it."
            return [manual(f"may have created a {ref.kind.lower()}", why, target=cluster.target)]
        after = present(cluster.get(ref._replace(name=name)))
        return [findings.created(cluster.target, after, context)] if after else []


def _unseen(what: str, why: str) -> Intent:
    return Intent(summary=_summary(what), saved={"unseen": why})


def _summary(what: str) -> str:
    return shorten(one_line(f"kubernetes {what}"), 200)


def _intent(
    request: Json, verb: str, ref: Ref, cluster: Cluster, saved: Json, context: Context
) -> Intent:
    query = request["query"]
    states: dict[Ref, Json | None] = {}
    if verb == "create":
        ref = ref._replace(name=str(request["name"] or ""))
    if ref.name:
        states[ref] = cluster.get(ref)
    elif verb == "delete":
        labels, fields = query.get("labelSelector", ""), query.get("fieldSelector", "")
        states = {Ref.of(each): each for each in cluster.every(ref, selector=labels, fields=fields)}
    elif verb == "create":
        saved["unnamed"] = ref
    doomed = [each for each in states.values() if each and present(each) and verb == "delete"]
    objects, gate = changes.look_before(cluster, states, doomed, context)
    # The server files a write under the first word of the user agent, unless it names a manager.
    agent = request["headers"].get("user-agent", "").partition("/")[0]
    saved |= {
        "objects": objects,
        "managers": [query.get("fieldManager") or agent],
        "deletes": verb == "delete",
        "repeatable": request["method"] in ("PUT", "DELETE"),
    }
    return Intent(
        summary=_summary(f"{verb} {listed(states, 3) or ref.kind.lower()}"),
        saved=json.loads(json.dumps(saved)),
        gate=gate,
    )
