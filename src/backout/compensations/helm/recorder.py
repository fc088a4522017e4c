"""Records helm: reads the release before the call runs, and again afterwards."""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence

from backout.compensations.context import Context
from backout.compensations.helm.findings import between, bystanders
from backout.compensations.helm.releases import STORAGE, Release, Revision, refs_in
from backout.compensations.kubernetes.access import HELM_FLAGS
from backout.compensations.kubernetes.cluster import Cluster, ServerRefused
from backout.compensations.kubernetes.contents import contents, gate, is_guarded
from backout.compensations.kubernetes.findings import created, deleted
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    is_kept,
    present,
    uid,
    without_objects,
)
from backout.compensations.kubernetes.ownership import controllers, managers
from backout.compensations.kubernetes.session import open_session, resume_session, unrecorded_at
from backout.compensations.manual import manual
from backout.compensations.recorder import Call, Intent, NoUndo, Outcome, Recorder
from backout.compensations.shared.arguments import Arguments, parse, word_set
from backout.model.change import Finding
from backout.model.errors import BackoutError, TargetUnavailable
from backout.model.text import listed, shorten

_VALUED = word_set(
    """namespace kubeconfig kube-context kube-apiserver kube-as-user kube-as-group kube-ca-file
    kube-token kube-tls-server-name burst-limit qps color colour content-cache registry-config
    repository-cache repository-config ca-file cert-file key-file keyring description history-max
    labels name-template output username password post-renderer post-renderer-args repo set
    set-file set-json set-literal set-string timeout values version cascade filter"""
)
_LETTERS = {
    "n": "namespace",
    "f": "values",
    "o": "output",
    "l": "labels",
    "g": "generate-name",
    "i": "install",
    "h": "help",
}
_VARIABLES = {
    "context": "HELM_KUBECONTEXT",
    "server": "HELM_KUBEAPISERVER",
    "certificate-authority": "HELM_KUBECAFILE",
    "insecure-skip-tls-verify": "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
    "tls-server-name": "HELM_KUBETLS_SERVER_NAME",
    "as": "HELM_KUBEASUSER",
    "as-group": "HELM_KUBEASGROUPS",
}
_LOCAL = word_set(
    """completion create dependency dep dependencies diff env fetch get help hist history inspect
    lint list ls package plugin pull registry repo search show status template verify version
    __complete"""
)
"""They change nothing in a cluster or a registry."""
_UNINSTALL = ("uninstall", "un", "delete", "del")
_UNSEEN = {
    "push": "It published a chart, and may have replaced one of the same version.",
    "test": "It ran the release's test hooks. What they made or changed is not recorded.",
}
_RELEASE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,51}[a-z0-9])?")
_DEFINITIONS = Ref("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "")


class HelmRecorder(Recorder):
    tool = "helm"

    def prepare(self, call: Call, context: Context) -> Intent | None:
        # `--server-side` takes a word after upgrade and rollback, and none after install.
        valued = _VALUED | {"server-side"} if {"upgrade", "rollback"} & {*call.argv} else _VALUED
        args = parse(call.argv[1:], valued=valued, letters=_LETTERS)
        verb = args.word(0)
        if verb in ("", *_LOCAL) or args.rehearses:
            return None
        storage = STORAGE.get(context.env.get("HELM_DRIVER", "").lower())
        if verb not in ("install", "upgrade", "rollback", *_UNINSTALL) or storage is None:
            unknown = "Backout does not know this command" if storage else "HELM_DRIVER is not read"
            why = _UNSEEN.get(verb, f"{unknown}, so what it changed is not recorded.")
            return Intent(summary=f"helm {verb}", saved={"unseen": why})
        try:
            cluster, saved = open_session(_connection(args, context.env), call, context)
        except TargetUnavailable:
            # If helm cannot get through either, its own error serves better than a gate.
            reaching = args.only({"kubeconfig", "namespace", "kube-token", *HELM_FLAGS.values()})
            done = context.run([call.argv[0], "list", "--max=1", *reaching], cwd=call.cwd)
            if done.returncode == 0:
                raise
            return Intent(
                summary=f"helm {verb}", quiet=True, failure=(done.returncode, done.stderr)
            )
        namespace = (
            args.value("namespace") or context.env.get("HELM_NAMESPACE") or cluster.access.namespace
        )
        generates = verb == "install" and len(args.words) == 2
        names = [] if generates else args.words[1 : None if verb in _UNINSTALL else 2]
        releases = [
            Release.read(cluster, storage, namespace, name)
            for name in dict.fromkeys(filter(_RELEASE_NAME.fullmatch, names))
        ]
        installs = verb in ("install", "upgrade") and not any(each.latest for each in releases)
        saved |= {
            "program": call.argv[0],
            "storage": storage,
            "namespace": namespace,
            "releases": context.blobs.put_json([each.dump() for each in releases]),
            "taken": _release_names(cluster, storage, namespace) if generates else None,
            "makes_namespace": args.on("create-namespace") and _is_absent(cluster, namespace),
            "definitions": _definition_names(cluster) if installs else None,
            "makes_revision": verb not in _UNINSTALL,
            "takes_over": args.on("take-ownership"),
        }
        doomed = [
            found for each in releases for found in _dropped(cluster, each, args, call, context)
        ]
        held = [found for each in releases for found in bystanders(cluster, each, doomed)]
        saved["bystanders"] = context.blobs.put_json(list({uid(e): e for e in held}.values()))
        return Intent(
            summary=f"helm {verb} {listed(each.name for each in releases)}".strip(),
            saved=saved,
            gate=gate(cluster, [(each, contents(cluster, each)) for each in doomed], context),
            wants_stdout=generates,
        )

    def lacks_undo(self, call: Call, intent: Intent, context: Context) -> NoUndo | None:
        saved, args = intent.saved, parse(call.argv[1:], valued=_VALUED, letters=_LETTERS)
        if "unseen" in saved and args.word(0) != "push":
            given = _connection(args, context.env)
            return unrecorded_at(saved["unseen"], lambda: open_session(given, call, context))
        if saved.get("takes_over"):
            why = "What it takes over existed before, and Helm's undo would delete that."
            return NoUndo(why, saved["target"]["label"])
        return None

    def settle(self, intent: Intent, outcome: Outcome, context: Context) -> Sequence[Finding]:
        saved = intent.saved
        if intent.failure:
            return []
        if "unseen" in saved:
            return [manual(f"ran {intent.summary}", saved["unseen"])]
        cluster = resume_session(saved, context)
        storage, namespace = saved["storage"], saved["namespace"]
        found: list[Finding] = []
        if saved["makes_namespace"] and (made := present(cluster.get(Ref.of_namespace(namespace)))):
            found.append(created(cluster.target, made, context))
        for each in context.blobs.get_json(saved["bystanders"]):
            if _is_going(cluster, each):
                found.append(deleted(cluster.target, each, context))
        earlier = [Release.load(each) for each in context.blobs.get_json(saved["releases"])]
        if saved["taken"] is not None:
            for name in sorted({*_release_names(cluster, storage, namespace)} - {*saved["taken"]}):
                if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", outcome.stdout):
                    earlier.append(Release(storage, namespace, name, [], []))
                else:
                    why = "It appeared during the call, but helm did not report its name."
                    label = f"may have installed release {namespace}/{name}"
                    found.append(manual(label, why, target=cluster.target))
        states = [(before, before.again(cluster)) for before in earlier]
        found += _definitions_made(cluster, saved, [after for _, after in states], context)
        for before, after in states:
            found += _changes(cluster, saved, before, after, context)
        if not found and outcome.exit_code == 0 and saved["makes_revision"]:
            why = "It succeeded, but Backout found no new revision. Check what it changed."
            return [manual(f"ran {intent.summary}", why, target=cluster.target)]
        return found


def _connection(args: Arguments, env: Mapping[str, str]) -> dict[str, str]:
    given = {
        name: args.value(flag) or env.get(_VARIABLES[name], "") for name, flag in HELM_FLAGS.items()
    }
    return given | {
        "as-group": ",".join(args.values("kube-as-group")) or given["as-group"],
        "kubeconfig": args.value("kubeconfig"),
        "token": args.value("kube-token") or env.get("HELM_KUBETOKEN", ""),
    }


def _release_names(cluster: Cluster, storage: str, namespace: str) -> list[str]:
    records = cluster.every(
        Ref("v1", storage, namespace, ""), selector="owner=helm", names_only=True
    )
    return [each["metadata"]["labels"]["name"] for each in records]


def _is_absent(cluster: Cluster, namespace: str) -> bool:
    try:
        return cluster.get(Ref.of_namespace(namespace)) is None
    except ServerRefused:
        return False


def _is_going(cluster: Cluster, found: Json) -> bool:
    """It is gone, or its namespace is being emptied."""
    ref = Ref.of(found)
    refs = [ref, Ref.of_namespace(ref.namespace)] if ref.namespace else [ref]
    return not all(present(cluster.get(each)) for each in refs)


def _definition_names(cluster: Cluster) -> list[str] | None:
    try:
        return [each["metadata"]["name"] for each in cluster.every(_DEFINITIONS, names_only=True)]
    except ServerRefused:
        return None


def _dropped(
    cluster: Cluster, release: Release, args: Arguments, call: Call, context: Context
) -> list[Json]:
    """The namespaces, volumes and definitions of the release that the call will delete."""
    guarded = [each for each in release.objects if is_guarded(each) and not is_kept(each)]
    verb = args.word(0)
    if not guarded or release.latest is None or verb == "install":
        return []
    manifest = ""
    if verb == "rollback":
        asked = int(args.word(2)) if args.word(2).isdecimal() else 0
        number = asked or release.latest.number - 1
        chosen = [each for each in release.revisions if each.number == number]
        if not chosen:
            return []
        manifest = chosen[0].body.get("manifest", "")
    elif verb == "upgrade":
        rest = [*args.without("dry-run output debug"), "--", *args.words[1:]]
        done = context.run(
            [call.argv[0], "upgrade", "--dry-run=server", "--output=json", *rest],
            cwd=call.cwd,
            stdin=call.read_stdin(),
            timeout=600,
        )
        if done.returncode:
            why = shorten(without_objects(done.stderr), 1000)
            raise BackoutError(
                f"Cannot tell whether it deletes {listed(map(Ref.of, guarded))}: {why}"
            )
        printed = next(line for line in done.stdout.splitlines() if line.startswith("{"))
        manifest = json.loads(printed).get("manifest", "")
    staying = refs_in(cluster, manifest, release.namespace)
    return [each for each in guarded if Ref.of(each) not in staying]


def _definitions_made(
    cluster: Cluster, saved: Json, releases: Sequence[Release], context: Context
) -> Iterator[Finding]:
    """What came from a chart's `crds` folder. It is no part of the release, and outlives it."""
    if saved["definitions"] is None:
        return
    templated = {Ref.of(found) for each in releases for found in each.objects}
    shipped = {
        ref
        for each in releases
        for file in (each.latest.body["chart"].get("files") or [] if each.latest else [])
        if file["name"].startswith("crds/") and file["name"].endswith((".yaml", ".yml", ".json"))
        for ref in refs_in(cluster, base64.b64decode(file["data"] or "").decode(), "")
    }
    for name in sorted({*(_definition_names(cluster) or [])} - {*saved["definitions"]}):
        ref = _DEFINITIONS._replace(name=name)
        made = None if ref in templated else present(cluster.get(ref))
        if made and ref in shipped:
            yield created(cluster.target, made, context)
        elif made and any(each["manager"] == "helm" for each in managers(made)):
            why = "Helm made it during the call, but the stored release does not name it."
            yield manual(f"may have created {ref}", why, target=cluster.target)


def _changes(
    cluster: Cluster, saved: Json, before: Release, after: Release, context: Context
) -> Iterator[Finding]:
    change = between(cluster.target, saved["program"], before, after, context)
    if change is None:
        if before.revisions and not after.revisions:
            why = "The release was uninstalled already. Its earlier revisions are not put back."
            yield manual(f"deleted the history of {before}", why, target=cluster.target)
        return
    known = {each.number for each in before.revisions}
    first = next((each for each in after.revisions if each.number not in known), after.latest)
    if first and (adopted := _adopted(before, after, first, saved["takes_over"])):
        why = (
            f"It took over {listed(adopted)}, which existed before. Helm's undo would delete that."
        )
        yield manual(change.label, why, change_id=change.id, target=cluster.target)
        return
    if first and change.effect == "create":
        hooks = "\n---\n".join(hook["manifest"] for hook in first.body.get("hooks") or [])
        for ref in dict.fromkeys(refs_in(cluster, hooks, after.namespace)):
            # Uninstalling leaves what hooks made.
            if (made := present(cluster.get(ref))) and not _predates(made, first):
                yield created(cluster.target, made, context)
    yield change


def _adopted(before: Release, after: Release, first: Revision, takes_over: bool) -> list[Ref]:
    earlier = {(Ref.of(each).type, Ref.of(each).path) for each in before.objects}
    adopted = []
    for each in after.objects:
        ref = Ref.of(each)
        others = {entry["manager"] for entry in managers(each)} - controllers(each) - {"helm"}
        older = _predates(each, first) or (takes_over and bool(others))
        if older and (ref.type, ref.path) not in earlier and not is_kept(each):
            adopted.append(ref)
    return adopted


def _predates(found: Json, revision: Revision) -> bool:
    """Helm stores a revision before it makes any of its objects."""
    made, stored = (each["metadata"]["creationTimestamp"] for each in (found, revision.record))
    return bool(made < stored)
