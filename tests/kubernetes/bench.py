"""A namespace of a test's own, with recorded and unrecorded ways to change it."""

import json
import shlex
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from backout.compensations.recorder import Call
from backout.compensations.registry import compensation_for, recorder_for
from backout.model.change import Described
from backout.testing import record_call, scratch_context, undo_all
from tests.support.isolation import eventually

PATHS = {
    "deployment": "/apis/apps/v1/namespaces/{}/deployments",
    "job": "/apis/batch/v1/namespaces/{}/jobs",
    "claim": "/api/v1/namespaces/{}/persistentvolumeclaims",
    "rolebinding": "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings",
    "hpa": "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers",
}


class Bench:
    def __init__(self, plane, folder, env, *tool_prefixes):
        self.plane, self.folder = plane, folder
        self.namespace = unique("test")
        plane.api("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self.kubeconfig = Path(env["KUBECONFIG"])
        self.log_in()
        self.prefixes = (*tool_prefixes, plane.prefix)
        programs = [str(prefix / "bin") for prefix in self.prefixes]
        self.env = {
            **env,
            "PATH": ":".join([*programs, env["PATH"]]),
            "KUBECACHEDIR": str(plane.folder / "cache"),
        }
        self.ledger = []
        self.context = replace(
            scratch_context(folder, self.env),
            recorded=lambda wanted: [each for each in self.ledger if each.id == wanted],
        )

    def log_in(self, user=None):
        config = self.plane.config(namespace=self.namespace, user=user)
        self.kubeconfig.write_text(json.dumps(config))

    def call(self, command, *manifests):
        """`command` is a shell-quoted kubectl or helm line. Manifests become its input."""
        tool, *words = shlex.split(command)
        folder, stdin = Path(tempfile.mkdtemp(dir=self.folder)), None
        if manifests:
            (folder / "stdin").write_text(documents(*manifests))
            stdin = str(folder / "stdin")
        argv = [self.context.which(tool), *words]
        return Call(tool=tool, argv=argv, cwd=str(self.folder), stdin=stdin, folder=str(folder))

    def record(self, command, *manifests, run="whole"):
        found = record_call(self.call(command, *manifests), self.context, run)
        self.ledger += found
        return found

    def intent(self, command, *manifests):
        call = self.call(command, *manifests)
        return recorder_for(call.tool).prepare(call, replace(self.context, memo={}))

    def by_hand(self, script, *manifests):
        """Not recorded. `backout` is there for manual commands, with this test's store."""
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=self.folder,
            env={
                **self.env,
                "PATH": f"{self.env['PATH']}:{Path(sys.executable).parent}",
                "BACKOUT_HOME": str(self.folder),
            },
            input=documents(*manifests),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def undo(self, changes, *, force=False):
        """As the worker would, which does not have the caller's KUBECONFIG."""
        env = {name: value for name, value in self.env.items() if name != "KUBECONFIG"}
        return undo_all(changes, replace(self.context, env=env), force=force)

    def check(self, change, *, force=False, selected=()):
        context = replace(self.context, memo={}, selected=frozenset(each.id for each in selected))
        return compensation_for(change.kind).check(change, context, force=force)

    def diff(self, change):
        return compensation_for(change.kind).diff(change, self.context)

    def path(self, kind, namespace=None):
        return PATHS.get(kind, f"/api/v1/namespaces/{{}}/{kind}s").format(
            namespace or self.namespace
        )

    def get(self, kind, name="", namespace=None):
        return self.plane.api(f"{self.path(kind, namespace)}/{name}".rstrip("/"))

    def names(self, kind, namespace=None):
        return sorted(each["metadata"]["name"] for each in self.get(kind, "", namespace)["items"])

    def add(self, *manifests):
        for each in manifests:
            kind = each["kind"].lower().replace("persistentvolumeclaim", "claim")
            self.plane.api(self.path(kind, each["metadata"].get("namespace")), each)
            if kind == "deployment":
                name = each["metadata"]["name"]
                eventually(
                    lambda name=name: self.get("deployment", name)["status"].get("conditions")
                )

    def state(self, kind, name):
        """What a person would call the object's settings, or None."""
        found = self.get(kind, name)
        return found and _settings(found)

    def states(self, kind):
        return {each["metadata"]["name"]: _settings(each) for each in self.get(kind)["items"]}

    @contextmanager
    def watching(self, *kinds):
        """Afterwards it holds, by kind and name, each new state that a watch saw meanwhile."""
        seen, lists = {}, {kind: self.get(kind) for kind in kinds}
        yield seen
        since = [each["metadata"]["resourceVersion"] for each in lists.values()]
        with ThreadPoolExecutor() as pool:
            watches = pool.map(self.plane.events, map(self.path, kinds), since)
        for kind, events in zip(kinds, watches, strict=True):
            last = {each["metadata"]["name"]: _settings(each) for each in lists[kind]["items"]}
            for event in events:
                name = event["object"]["metadata"]["name"]
                state = None if event["type"] == "DELETED" else _settings(event["object"])
                if state != last.get(name):
                    last[name] = state
                    seen.setdefault((kind, name), []).append(state)


def _settings(found):
    meta, unwanted = found["metadata"], ("apiVersion", "kind", "metadata", "status")
    notes = meta.get("annotations", {})
    notes.pop("deployment.kubernetes.io/revision", None)
    body = {name: value for name, value in found.items() if name not in unwanted}
    return {**body, "labels": meta.get("labels"), "annotations": notes}


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def documents(*manifests):
    return "\n---\n".join(f"# object\n{json.dumps(each)}" for each in manifests)


def in_history(changes):
    """All that the ledger would show of these findings."""
    return json.dumps([each.model_dump(include=set(Described.model_fields)) for each in changes])


def manifest(api_version, kind, name, metadata=None, **body):
    meta = {"name": name, **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, **body}


def config_map(name, metadata=None, **data):
    return manifest("v1", "ConfigMap", name, metadata, data=data)


def claim(name, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("v1", "PersistentVolumeClaim", name, spec=spec)


def deployment(name="web", replicas=2, **container):
    labels = {"app": name}
    pod = {"containers": [{"name": "app", "image": "shop:1", **container}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec=spec)


def stateful_set(name, replicas, **retention):
    body = deployment(name, replicas) | {"kind": "StatefulSet"}
    body["spec"]["volumeClaimTemplates"] = [claim("data")]
    body["spec"]["persistentVolumeClaimRetentionPolicy"] = retention
    return body


def owned_by(*owners, controller=False):
    """The metadata of a dependent."""
    references = [
        {name: each[name] for name in ("apiVersion", "kind")}
        | {name: each["metadata"][name] for name in ("name", "uid")}
        | {"controller": controller}
        for each in owners
    ]
    return {"ownerReferences": references}


def definition(group, kind="Widget"):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    kind = "CustomResourceDefinition"
    return manifest("apiextensions.k8s.io/v1", kind, f"{plural}.{group}", spec=spec)
