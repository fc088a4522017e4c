"""What a kubectl command line does, and which objects it will touch.

kubectl itself resolves the names, through `get` or a dry run on the client. Values that the
command sets are left out of those calls, since they may be secret. Only a workload that is
plainly named, and exists, is found without it.
"""

import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from backout.compensations.context import Context
from backout.compensations.kubernetes.access import OVERRIDES
from backout.compensations.kubernetes.objects import Json, Ref
from backout.compensations.recorder import Call
from backout.compensations.shared.arguments import parse, word_set

_CONNECTION = (
    *OVERRIDES,
    *word_set("kubeconfig context namespace token username password request-timeout cache-dir"),
)
_MANIFESTS = ("filename", "kustomize", "recursive", "selector")
_SELECTING = (*_MANIFESTS, "field-selector", "all-namespaces")
_PRUNING = ("prune", "all", "prune-allowlist", "prune-whitelist", "applyset")
_VALUED = {*_CONNECTION, *_SELECTING, *_PRUNING} - {
    *("insecure-skip-tls-verify", "recursive", "all-namespaces", "prune", "all")
} | word_set(
    """v vmodule kuberc profile profile-output log-flush-frequency output template raw subresource
    field-manager grace-period timeout patch patch-file type replicas current-replicas
    resource-version to-revision revision container containers env from keys prefix limits requests
    group serviceaccount pod-selector chunk-size skip-wait-for-delete-timeout image
    image-pull-policy port target-port name protocol labels annotations overrides override-type
    restart pod-running-timeout from-literal from-file from-env-file docker-server docker-username
    docker-password docker-email cert key min max cpu cpu-percent memory cluster-ip external-ip
    load-balancer-ip session-affinity schedule role clusterrole verb resource resource-name
    non-resource-url aggregation-rule rule class annotation default-backend tcp clusterip node-port
    external-name hard scopes min-available max-unavailable value description preemption-policy
    """
)
_LETTERS = {
    "n": "namespace",
    "s": "server",
    "f": "filename",
    "k": "kustomize",
    "l": "selector",
    "o": "output",
    "p": "patch",
    "c": "containers",
    "e": "env",
    "r": "replicas",
    "R": "recursive",
    "A": "all-namespaces",
    "h": "help",
    "i": "stdin",
    "t": "tty",
}
_READS = word_set(
    """get describe logs top wait diff explain events version cluster-info api-resources
    api-versions kustomize completion options help plugin port-forward convert __complete"""
)
_READING_PAIRS = {
    "rollout": ("status", "history"),
    "apply": ("view-last-applied",),
    "auth": ("can-i", "whoami"),
    "config": ("view", "current-context", "get-contexts", "get-clusters", "get-users"),
}
_WITH_SUBCOMMAND = ("set", "rollout", "auth", "config", "certificate", "create", "apply")
_WITH_A_CONTAINERS_COMMAND = ("create", "run", "exec", "debug")
"""What follows `--` names no object, and may hold a secret."""
_ON_NODES = ("cordon", "uncordon", "drain")
_ON_EXISTING = ("delete", "patch", "scale", "label", "annotate", "taint", "edit", "set", "rollout")
_WORKLOADS = {
    word: kind
    for kind, short in (
        ("Deployment", "deploy"),
        ("StatefulSet", "sts"),
        ("DaemonSet", "ds"),
        ("ReplicaSet", "rs"),
    )
    for name in (kind.lower(), f"{kind.lower()}s")
    for word in (short, name, f"{name}.apps")
}
"""kubectl prefers the group `apps` to any custom one with these names."""
UNSEEN = {
    "exec": "It ran a command in a container. What that changed is not recorded.",
    "attach": "It was attached to a container. What was typed there is not recorded.",
    "cp": "It may have overwritten files in a container.",
    "debug": "It started a debugging container. What was done in it is not recorded.",
    "proxy": "Writes that went through the proxy are not recorded.",
    "config": "It changed a kubeconfig file, which is not recorded.",
    "certificate": "An answer to a signing request cannot be taken back.",
    "create token": "A token cannot be revoked. It works until it expires or its account goes.",
}
STATUS_WRITTEN = "It wrote an object's status, which is not put back."
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_SERVER_TROUBLE = re.compile(
    r"Error from server(?! \(NotFound)|forbidden|unable to connect|was refused|must be logged in",
    re.I,
)


@dataclass
class NamedObjects:
    """The objects that a command names. They need not exist."""

    manifests: list[Json] = field(default_factory=list)
    pruned: list[Json] = field(default_factory=list)
    failed: subprocess.CompletedProcess[str] | None = None
    """A look that went wrong, so that there may be more."""
    just_read: bool = False
    """The manifests are the whole objects, from the server."""

    @property
    def server_failed(self) -> bool:
        """Whether the real call may do better. It will trip over a bad file or name as well."""
        return bool(self.failed and _SERVER_TROUBLE.search(self.failed.stderr))


class KubectlCommand:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.args = parse(call.argv[1:], valued=_VALUED, letters=_LETTERS, underscores=True)
        self.verb = self.args.word(0)
        if self.verb in _WITH_A_CONTAINERS_COMMAND:
            self.args.words = self.args.words[: self.args.words_before_dashes]
        self.sub = self.args.word(1) if self.verb in _WITH_SUBCOMMAND else ""
        self.name = f"{self.verb} {self.sub}".strip()
        # These commands have a `--user` of their own.
        binds = self.sub in ("rolebinding", "clusterrolebinding", "subject")
        self._connection = [name for name in _CONNECTION if not (binds and name == "user")]

    @property
    def reads(self) -> bool:
        return (
            self.verb in ("", *_READS)
            or self.sub in _READING_PAIRS.get(self.verb, ())
            or self.args.rehearses
            or self.args.on("local")
            or (self.args.on("list") and self.verb == "set")
        )

    @property
    def unseen(self) -> str | None:
        """Why the command's effects cannot be recorded, if they cannot."""
        if why := UNSEEN.get(self.verb) or UNSEEN.get(self.name):
            return why
        if self.args.value("raw") or self.args.on("edit"):
            return "Backout cannot tell which object it wrote."
        if self.args.value("subresource") == "status":
            return STATUS_WRITTEN
        known = ("apply", "create", "replace", "run", "expose", "autoscale")
        if self.verb in (*known, *_ON_NODES, *_ON_EXISTING) or self.name == "auth reconcile":
            return None
        return "Backout does not know this command, so what it changed is not recorded."

    @property
    def deletes(self) -> bool:
        """Whether it deletes the objects that it names, if only to make them again."""
        return self.verb == "delete" or (
            self.verb in ("replace", "apply") and self.args.on("force")
        )

    @property
    def connection(self) -> dict[str, str]:
        given = {name: self.args.value(name) for name in self._connection}
        return given | {"as-group": ",".join(self.args.values("as-group"))}

    @property
    def field_managers(self) -> list[str]:
        """What the names start with under which the server will file this call's writes."""
        names = ["kubectl", Path(self.call.argv[0]).name, self.args.value("field-manager")]
        return list(filter(None, names))

    def plain_workloads(self, env: Mapping[str, str]) -> list[Json]:
        """Those that it changes by name, if kubectl need not be started to say which they are."""
        if self.verb not in _ON_EXISTING or self.deletes or self.args.has(*_SELECTING, "all"):
            return []
        if "KUBERNETES_SERVICE_HOST" in env or _is_script(self.call.argv[0]):
            return []  # A pod, or a wrapper, may choose the namespace.
        words = self._operands()
        if words and "/" not in words[0]:
            words = [f"{words[0]}/{name}" for name in words[1:]]
        named = [word.partition("/") for word in words]
        if not all(kind in _WORKLOADS and _NAME.fullmatch(name) for kind, _, name in named):
            return []
        return [_stub(_WORKLOADS[kind], name, "apps/v1") for kind, _, name in named]

    def touched(self, context: Context) -> NamedObjects:
        args, found = self.args, NamedObjects()
        if self.verb in _ON_NODES:
            nodes = [name if "/" in name else f"node/{name}" for name in args.words[1:]]
            found.manifests = self._get(nodes or ["nodes"], found, context)
        elif self.verb in _ON_EXISTING or self.sub == "edit-last-applied":
            found.manifests = self._get(self._operands(), found, context)
        elif self.verb == "run":
            kinds = ["Pod", "Service"] if args.on("expose") else ["Pod"]
            found.manifests = [_stub(kind, args.word(1)) for kind in kinds]
        elif self.sub in ("secret", "configmap", "cm"):
            kind, index = ("Secret", 3) if self.sub == "secret" else ("ConfigMap", 2)
            found.manifests = [_stub(kind, args.word(index))]
            if args.on("append-hash"):
                found.manifests[0]["metadata"] = {"generateName": f"{args.word(index)}-"}
        elif self.verb in ("expose", "autoscale") or (self.verb == "create" and self.sub):
            own = args.without(("dry-run", "output", "template", "v", *self._connection))
            # `create` takes no name after `--`. Elsewhere it keeps a name from becoming a flag.
            names = args.words[1:]
            rest = [*names, *own] if self.sub else [*own, "--", *names]
            found.manifests = self._rehearse(self.verb, rest, found, context)
        else:
            # Unlike `apply`, `create` prints the good manifests even when another is bad.
            files = ["--validate=false", *args.only(_MANIFESTS)]
            found.manifests = self._rehearse("create", files, found, context)
            if self.verb == "apply" and args.on("prune"):
                self._add_pruned(files, found, context)
            elif self.sub == "reconcile":
                # It makes the namespace of a role if that is missing.
                names = sorted({Ref.of(each).namespace for each in found.manifests} - {""})
                found.manifests += [_stub("Namespace", name) for name in names]
        return found

    def failure_to_connect(self, context: Context) -> subprocess.CompletedProcess[str] | None:
        found = NamedObjects()
        self._look(["get", "--raw=/api"], found, context)
        return found.failed

    def _operands(self) -> list[str]:
        """The words that name objects, without the changes that follow them."""
        words = self.args.words[2 if self.sub else 1 :]
        if self.sub in ("serviceaccount", "sa", "selector"):
            return words[:-1]
        if self.verb in ("label", "annotate", "set", "taint"):
            marks = "=:" if self.verb == "taint" else "="
            return [w for w in words if not (w.endswith("-") or any(m in w for m in marks))]
        return words

    def _add_pruned(self, files: Sequence[str], found: NamedObjects, context: Context) -> None:
        flags = ["--server-side=false", *files, *self.args.only(_PRUNING)]
        named = [Ref.of(each) for each in found.manifests]
        for each in self._rehearse("apply", flags, found, context):
            ref = Ref.of(each)
            if not any(
                (other.type, other.name) == (ref.type, ref.name)
                and other.namespace in ("", ref.namespace)
                for other in named
            ):
                found.pruned.append(each)
        if parent := self.args.value("applyset"):
            resource, _, name = parent.rpartition("/")
            kind = {"": "Secret", "secrets": "Secret", "configmaps": "ConfigMap"}.get(resource)
            get = ["get", parent, "--ignore-not-found", "--output=json"]
            found.manifests += [_stub(kind, name)] if kind else self._look(get, found, context)

    def _get(self, operands: Sequence[str], found: NamedObjects, context: Context) -> list[Json]:
        selecting = self.args.only(_SELECTING)
        argv = ["get", "--ignore-not-found", "--output=json", *selecting, "--", *operands]
        return self._look(argv, found, context)

    def _rehearse(
        self, verb: str, rest: Sequence[str], found: NamedObjects, context: Context
    ) -> list[Json]:
        return self._look([verb, "--dry-run=client", "--output=json", *rest], found, context)

    def _look(self, argv: Sequence[str], found: NamedObjects, context: Context) -> list[Json]:
        done = context.run(
            [self.call.argv[0], argv[0], *self.args.only(self._connection), *argv[1:]],
            cwd=self.call.cwd,
            stdin=self.call.read_stdin(),
        )
        if done.returncode:
            found.failed = done
        return list(_objects_in(done.stdout))


def _stub(kind: str, name: str, version: str = "v1") -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}}


def _is_script(program: str) -> bool:
    with suppress(OSError), open(program, "rb") as stream:
        return stream.read(2) == b"#!"
    return True


def _objects_in(output: str) -> Iterator[Json]:
    """kubectl prints objects and lists of them one after another, with notices in between."""
    decoder, position = json.JSONDecoder(), 0
    opening = re.compile(r"^\{", re.M)
    while match := opening.search(output, position):
        document, position = decoder.raw_decode(output, match.start())
        is_list = document.get("kind", "").endswith("List") and "items" in document
        yield from (document["items"] or []) if is_list else [document]
