"""Naming an object, and the forms of it that are compared, recreated and shown."""

import re
from copy import deepcopy
from typing import Any, NamedTuple

from backout.compensations.kubernetes.kinds import JOB, POD, SECRET, SERVICE, VOLUME
from backout.compensations.shared.masking import Names, mask_values
from backout.model.text import REDACTED, is_secret_variable, redact

Json = dict[str, Any]

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)
_ASSIGNED_ANNOTATIONS = (
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.kubernetes.io/selected-node",
    "kubernetes.io/service-account.uid",
)
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


class Ref(NamedTuple):
    """An object's address. As JSON it is a list, in this order."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, found: Json) -> "Ref":
        meta = found.get("metadata") or {}
        return cls(
            found["apiVersion"], found["kind"], meta.get("namespace") or "", meta.get("name") or ""
        )

    @classmethod
    def of_namespace(cls, name: str) -> "Ref":
        return cls("v1", "Namespace", "", name)

    @property
    def type(self) -> tuple[str, str]:
        """Its group and kind, which stay the same across API versions."""
        return self.api_version.rpartition("/")[0], self.kind

    @property
    def resource(self) -> str:
        """The type as kubectl takes it: `deployment.apps`."""
        return f"{self.kind.lower()}.{self.type[0]}".rstrip(".")

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.path}"


def uid(found: Json) -> str:
    return str(found["metadata"].get("uid", ""))


def present(found: Json | None) -> Json | None:
    """The object, unless it is on its way out: a deletion cannot be called off."""
    return None if found is None or found["metadata"].get("deletionTimestamp") else found


def annotation(found: Json, name: str) -> str:
    return str(((found.get("metadata") or {}).get("annotations") or {}).get(name, ""))


def is_kept(found: Json) -> bool:
    """Whether Helm leaves the object in place when the release no longer has it."""
    return annotation(found, "helm.sh/resource-policy").strip().lower() == "keep"


def owners_of(found: Json) -> list[Json]:
    return list(found["metadata"].get("ownerReferences") or [])


def controller_of(found: Json) -> Json | None:
    return next((owner for owner in owners_of(found) if owner.get("controller")), None)


def ordinals(found: Json) -> range:
    first = (found["spec"].get("ordinals") or {}).get("start", 0)
    return range(first, first + found["spec"].get("replicas", 1))


def settings(found: Json) -> Json:
    """A copy without what only the server writes."""
    copy = deepcopy({key: value for key, value in found.items() if key != "status"})
    _drop(copy["metadata"], *_SERVER_METADATA)
    return copy


def portable(found: Json) -> Json:
    """A copy without what tied it to its uid, its node or its addresses."""
    copy, kind = settings(found), Ref.of(found).type
    meta, spec = copy["metadata"], copy.get("spec") or {}
    _drop(meta, "ownerReferences")
    _drop(meta.get("annotations", {}), *_ASSIGNED_ANNOTATIONS)
    if kind == SERVICE:
        if spec.get("clusterIP") != "None":
            _drop(spec, "clusterIP", "clusterIPs")
        claimed = str(found["metadata"].get("managedFields"))
        for holder in (spec, *spec.get("ports", [])):
            _drop(
                holder, *(n for n in ("nodePort", "healthCheckNodePort") if f"f:{n}" not in claimed)
            )
    elif kind == JOB and not spec.get("manualSelector"):
        _drop(spec, "selector")
        for holder in (meta, spec["template"].get("metadata", {})):
            _drop(holder.get("labels", {}), *_JOB_LABELS)
    elif kind == POD:
        _drop(spec, "nodeName", "ephemeralContainers")
    elif kind == VOLUME:
        _drop(spec.get("claimRef", {}), "uid", "resourceVersion")
    elif kind == SECRET and copy.get("type") == "kubernetes.io/service-account-token":
        _drop(copy, "data")
    return copy


def recreatable(found: Json) -> Json:
    """What to create first: `portable`, but a Service asks for its old addresses."""
    copy = portable(found)
    return copy | {"spec": found["spec"]} if Ref.of(found).type == SERVICE else copy


def masked(found: Json | None, earlier: Json | None = None) -> Json | None:
    """Fit to show. A hidden value says so when it differs from the one in `earlier`."""
    if found is None:
        return None
    copy = settings(found)
    _drop(copy["metadata"].get("annotations", {}), LAST_APPLIED)
    if Ref.of(found).type == SECRET:
        old = (earlier or {}).get("data") or {}
        copy["data"] = {
            key: REDACTED if old.get(key, value) == value else f"{REDACTED} (changed)"
            for key, value in (copy.pop("data", None) or {}).items()
        }
        # Deployment tools keep a copy of the whole Secret in an annotation.
        notes = copy["metadata"].get("annotations", {})
        notes |= {key: REDACTED for key, value in notes.items() if "data" in value.lower()}
    hidden: Json = mask_values(copy, _shown)
    return hidden


def without_objects(stderr: str) -> str:
    """Errors from kubectl and helm quote whole manifests and patches, Secrets among them."""
    return redact(re.sub(r"(?:&?\{|map\[).*[}\]]", REDACTED, stderr.strip()))


def _shown(names: Names, value: Any) -> Any:
    if not isinstance(value, str) or value.startswith(REDACTED):
        return value
    names_another_thing = names[-1] in ("key", "secretName")
    secret = is_secret_variable(names[-1], value) and not names_another_thing
    return REDACTED if secret else redact(value)


def _drop(holder: Json, *names: str) -> None:
    for name in names:
        holder.pop(name, None)
