"""A release as Helm stores it: one Secret or ConfigMap per revision, alike in Helm 3 and 4."""

import base64
import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import yaml

from backout.compensations.kubernetes.cluster import Cluster
from backout.compensations.kubernetes.objects import Json, Ref, portable, present
from backout.model.errors import BackoutError

STORAGE = {
    "": "Secret",
    "secret": "Secret",
    "secrets": "Secret",
    "configmap": "ConfigMap",
    "configmaps": "ConfigMap",
}
"""The kind that each value of HELM_DRIVER keeps revisions in."""
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(frozen=True)
class Revision:
    record: Json

    @cached_property
    def body(self) -> Json:
        raw = base64.b64decode(self.record["data"]["release"])
        raw = base64.b64decode(raw) if self.record["kind"] == "Secret" else raw
        body: Json = json.loads(gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw)
        return body

    @property
    def number(self) -> int:
        return int(self.record["metadata"]["labels"]["version"])

    @property
    def status(self) -> str:
        return str(self.body["info"]["status"])

    @property
    def chart(self) -> str:
        meta = self.body["chart"]["metadata"]
        return f"{meta['name']}-{meta['version']}"

    @property
    def content(self) -> tuple[Any, ...]:
        """What a rollback to this revision would copy."""
        return self.chart, self.body.get("manifest", ""), self.body.get("config") or {}

    @property
    def is_rollback(self) -> bool:
        return str(self.body["info"].get("description", "")).startswith("Rollback")

    def stands_for(self, other: "Revision") -> bool:
        """Whether this is `other`, or a rollback to it such as an undo makes."""
        stamps = {(each.number, each.body["info"].get("last_deployed")) for each in (self, other)}
        return self.content == other.content and (len(stamps) == 1 or self.is_rollback)

    def retired(self, status: str) -> Json:
        """A record to create, which puts this revision into the release's history."""
        body = self.body | {"info": self.body["info"] | {"status": status}}
        raw = base64.b64encode(gzip.compress(json.dumps(body).encode(), mtime=0))
        raw = base64.b64encode(raw) if self.record["kind"] == "Secret" else raw
        record: Json = portable(self.record) | {"data": {"release": raw.decode()}}
        record["metadata"]["labels"]["status"] = status
        return record


@dataclass(frozen=True)
class Release:
    """A release at one moment. It may have no revisions at all."""

    storage: str
    namespace: str
    name: str
    revisions: list[Revision]
    """Oldest first."""
    objects: list[Json]
    """The live objects of the revision in use."""

    @classmethod
    def read(cls, cluster: Cluster, storage: str, namespace: str, name: str) -> "Release":
        like = Ref("v1", storage, namespace, "")
        records = cluster.every(like, selector=f"owner=helm,name={name}")
        revisions = sorted(map(Revision, records), key=lambda each: each.number)
        release = cls(storage, namespace, name, revisions, [])
        # A failed upgrade leaves objects of both revisions.
        manifests = [
            each.body.get("manifest", "") for each in (release.in_use, release.latest) if each
        ]
        refs = dict.fromkeys(refs_in(cluster, "\n---\n".join(manifests), namespace))
        release.objects.extend(filter(None, (present(cluster.get(ref)) for ref in refs)))
        return release

    @classmethod
    def load(cls, stored: Json) -> "Release":
        revisions = [Revision(each) for each in stored["revisions"]]
        return replace(cls(**stored), revisions=revisions)

    def dump(self) -> Json:
        return vars(self) | {"revisions": [each.record for each in self.revisions]}

    def again(self, cluster: Cluster) -> "Release":
        return self.read(cluster, self.storage, self.namespace, self.name)

    @property
    def by_ref(self) -> dict[Ref, Json]:
        return {Ref.of(each): each for each in self.objects}

    @property
    def latest(self) -> Revision | None:
        """The newest revision, unless the release is uninstalled."""
        newest = self.revisions[-1] if self.revisions else None
        return newest if newest and newest.status != "uninstalled" else None

    @property
    def in_use(self) -> Revision | None:
        """The revision to return to: a failed upgrade does not replace the deployed one."""
        deployed = [each for each in self.revisions if each.status == "deployed"]
        return deployed[-1] if deployed and self.latest else self.latest

    def __str__(self) -> str:
        return f"release {self.namespace}/{self.name}"


def documents(manifest: str) -> Iterator[Json]:
    """The objects in rendered YAML. Every scalar is a string, as only names are needed."""
    try:
        parsed = list(yaml.load_all(manifest, _Loader))
    except yaml.YAMLError:
        # The parser's message may quote a Secret.
        raise BackoutError('Cannot parse the release. Check "helm get manifest".') from None
    for document in parsed:
        if isinstance(document, dict) and document.get("kind", "").endswith("List"):
            yield from document.get("items") or []
        elif isinstance(document, dict) and {"apiVersion", "kind"} <= document.keys():
            yield document


def refs_in(cluster: Cluster, manifest: str, namespace: str) -> list[Ref]:
    refs = (Ref.of(each) for each in documents(manifest))
    return [cluster.locate(ref, namespace) for ref in refs if ref.name]
