"""A connection to one API server, for objects of any type."""

import hashlib
import json
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException

from backout.compensations.context import Context
from backout.compensations.kubernetes.access import ClusterAccess, missing_credentials, resolve
from backout.compensations.kubernetes.kinds import SECRET
from backout.compensations.kubernetes.objects import Json, Ref, uid
from backout.compensations.kubernetes.ownership import MANAGER
from backout.model.change import Target
from backout.model.errors import BackoutError, TargetUnavailable
from backout.model.text import redact, shorten

_TIMEOUTS = (10, 60)
_REUSE_SECONDS = 60
"""A plugin's token is short-lived, so a connection is not kept for long."""
_NAMES_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_PEMS = ("certificate-authority", "client-certificate", "client-key")
_Client = tuple[Any, dict[str, dict[str, Json]]]
"""With the built-in types that it has discovered."""
_clients: dict[bytes, tuple[float, _Client]] = {}
"""Open connections, which calls share to save their handshakes. A token goes with each request."""


class ServerRefused(BackoutError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def unless_refused(status: int) -> Iterator[None]:
    """Leave the block, and go on after it, if the server answers with this status."""
    try:
        yield
    except ServerRefused as error:
        if error.status != status:
            raise


class Cluster:
    def __init__(self, source: Mapping[str, str], access: ClusterAccess, context: Context) -> None:
        self.source = dict(source)
        self.access = access
        server = access.cluster["server"].rstrip("/")
        self.server = server if "://" in server else f"https://{server}"
        self._client, self._built_in = _client(self.server, access, context)
        self._served = dict(self._built_in)
        self.owned: dict[str, tuple[list[Json], list[str]]] = {}
        """What `dependents` has listed in each namespace, for as long as this connection lasts."""

    @cached_property
    def target(self) -> Target:
        """The uid of `kube-system` outlives changes of address, and no rebuilt cluster has it."""
        system = None
        with unless_refused(403):
            system = self.get(Ref.of_namespace("kube-system"))
        identity = {"cluster": uid(system)} if system else self.address_identity
        name, place = self.source.get("context", ""), urlsplit(self.server).netloc
        label = f"Kubernetes cluster {f'{name} ' if name not in ('', place) else ''}at {place}"
        return Target(label=label, identity=identity, source=self.source)

    @property
    def address_identity(self) -> dict[str, str]:
        """For roles that may not read `kube-system`."""
        authority = self.access.pem("certificate-authority") or b""
        return {"server": self.server, "authority": hashlib.sha256(authority).hexdigest()}

    def whoami(self) -> str:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        try:
            path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
            return str(self.request("POST", path, review)["status"]["userInfo"]["username"])
        except ServerRefused:
            # Servers before 1.28 cannot say. Discovery still needs a login.
            self.request("GET", "/api")
            return f"the user of context {self.source.get('context', self.server)}"

    def locate(self, ref: Ref, namespace: str) -> Ref:
        """The address that a manifest means, given the namespace of the call."""
        resource = self._resource(ref)
        namespaced = resource is None or resource["namespaced"]
        return ref._replace(namespace=(ref.namespace or namespace) if namespaced else "")

    def get(self, ref: Ref) -> Json | None:
        with unless_refused(404):
            return self.request("GET", self._path(ref))
        return None

    def under_another_version(self, ref: Ref) -> Json | None:
        """The object, if the cluster has stopped serving its type under this address."""
        if self._resource(ref):
            return None
        others = (ref._replace(api_version=version) for version in self.api_versions())
        return next(filter(None, (self.get(o) for o in others if o.type == ref.type)), None)

    def every(
        self, like: Ref, *, selector: str = "", fields: str = "", names_only: bool = False
    ) -> Iterator[Json]:
        """The objects of a type, in `like`'s namespace or, if it has none, in all."""
        query = {"limit": "500", "labelSelector": selector, "fieldSelector": fields}
        while True:
            path = f"{self._path(like._replace(name=''))}?{urlencode(query)}"
            page = self.request("GET", path, headers={"Accept": _NAMES_ONLY} if names_only else {})
            for item in page.get("items") or []:
                yield item | {"apiVersion": like.api_version, "kind": like.kind}
            query["continue"] = page.get("metadata", {}).get("continue", "")
            if not query["continue"]:
                return

    def create(self, manifest: Json, *, dry: bool = False) -> Json:
        ref = Ref.of(manifest)
        return self._write("POST", ref, self._path(ref._replace(name="")), manifest, dry)

    def patch(self, live: Json, patch: Json, *, dry: bool = False) -> Json:
        """A merge patch that applies only while the object is still exactly `live`."""
        guarded = patch | {"metadata": patch.get("metadata", {}) | _guard(live)}
        return self._write("PATCH", Ref.of(live), self._path(Ref.of(live)), guarded, dry)

    def accepts(self, ref: Ref, patch: Json) -> bool:
        """Whether a dry run of the merge patch passes."""
        try:
            self._write("PATCH", ref, self._path(ref), patch, dry=True)
        except ServerRefused:
            return False
        return True

    def delete(self, live: Json, *, dry: bool = False) -> None:
        """Delete the object only while it is still exactly `live`."""
        options = {"preconditions": _guard(live), "propagationPolicy": "Background"}
        # With a body, the server ignores a dryRun in the query and really deletes.
        self.request("DELETE", self._path(Ref.of(live)), options | {"dryRun": ["All"] * dry})

    def api_versions(self) -> list[str]:
        """Every served version, each group's preferred one first."""
        versions = ["v1"]
        for group in self.request("GET", "/apis")["groups"]:
            versions += [v["groupVersion"] for v in [group["preferredVersion"], *group["versions"]]]
        return list(dict.fromkeys(versions))

    def resources(self, api_version: str) -> dict[str, Json]:
        """What the server says of each kind in an API version."""
        served: list[Json] = []
        with unless_refused(404):
            served = self.request("GET", _root(api_version)).get("resources") or []
        self._served[api_version] = {
            each["kind"]: each for each in served if "/" not in each["name"]
        }
        if api_version in ("v1", "apps/v1"):  # Nobody can change what these serve.
            self._built_in[api_version] = self._served[api_version]
        return self._served[api_version]

    def request(
        self, method: str, path: str, body: Json | None = None, headers: Json | None = None
    ) -> Json:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        sent = urllib3.HTTPHeaderDict(_credentials(self.access.user))
        sent.update({"Accept": "application/json", "Content-Type": content, **(headers or {})})
        try:
            response = self._client.call_api(
                method, self.server + path, sent, body, _request_timeout=_TIMEOUTS
            )
            raw = response.read()
        except (urllib3.exceptions.HTTPError, ApiException) as error:
            cause = redact(str(getattr(error, "reason", None) or error))
            raise TargetUnavailable(
                f"Cannot reach the Kubernetes API at {self.server}: {cause}. "
                "Try again when the cluster answers."
            ) from None
        try:
            answer: Json = json.loads(raw)
        except ValueError:
            answer = {"message": raw.decode(errors="replace").strip()}
        if response.status == 401 or (response.status == 403 and b"system:anonymous" in raw):
            raise missing_credentials("the server did not accept them.", self.source)
        if response.status >= 300:
            raise ServerRefused(response.status, _explained(answer, response.status, body))
        return answer

    def _write(self, method: str, ref: Ref, path: str, body: Json, dry: bool) -> Json:
        query = f"?fieldManager={MANAGER}" + ("&dryRun=All" if dry else "")
        try:
            return self.request(method, path + query, body)
        except ServerRefused as error:
            if ref.type == SECRET and error.status in (400, 422):
                raise ServerRefused(
                    error.status,
                    f"The server calls {ref} invalid. Its answer may quote the Secret, so it is "
                    'not kept. See what the step changed with "backout diff".',
                ) from None
            raise

    def _resource(self, ref: Ref) -> Json | None:
        # A miss is asked again, since a step or an undo may just have defined the type.
        known = self._served.get(ref.api_version, {}).get(ref.kind)
        return known or self.resources(ref.api_version).get(ref.kind)

    def _path(self, ref: Ref) -> str:
        resource = self._resource(ref)
        if resource is None:
            raise ServerRefused(404, f"The cluster does not serve {ref.kind} in {ref.api_version}.")
        scope = ["namespaces", ref.namespace] if resource["namespaced"] and ref.namespace else []
        parts = (quote(part, safe="") for part in (*scope, resource["name"], ref.name) if part)
        return "/".join([_root(ref.api_version), *parts])


def connect(source: Mapping[str, str], context: Context, token: str = "") -> Cluster:
    """Whatever cluster the source leads to now."""
    key = f"kubernetes:{sorted(source.items())}"
    opened, cluster = context.memo.get(key, (0, None))
    if cluster is None or time.monotonic() - opened > _REUSE_SECONDS:
        try:
            cluster = Cluster(source, resolve(source, context, token), context)
        except (OSError, ValueError) as error:
            raise missing_credentials(f"{error}.", source) from None
        context.memo[key] = time.monotonic(), cluster
    assert isinstance(cluster, Cluster)
    return cluster


def reach(target: Target | None, context: Context, token: str = "") -> Cluster:
    """The pinned cluster, and no other."""
    assert target is not None
    cluster = connect(target.source, context, token)
    by_uid = "cluster" in target.identity
    found = cluster.target.identity if by_uid else cluster.address_identity
    if found.keys() != target.identity.keys():
        why = "they may not read the namespace kube-system, which identifies the cluster."
        raise missing_credentials(why, target.source)
    if found != target.identity:
        raise TargetUnavailable(
            f"{cluster.server} is not the cluster that the step changed ({target.label}). "
            f"Point the context in {target.source['kubeconfig']} at that cluster again."
        )
    return cluster


def _root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


def _guard(live: Json) -> Json:
    return {"uid": uid(live), "resourceVersion": live["metadata"]["resourceVersion"]}


def _explained(answer: Json, status: int, body: Json | None) -> str:
    message = str(answer.get("message") or f"HTTP {status}")
    if body and status in (400, 422):
        # The server quotes a rejected value, which can be a whole pod template.
        causes = (answer.get("details") or {}).get("causes") or []
        reasons = [
            f"{c.get('field', '')}: {c.get('message', '').rpartition('}: ')[2]}" for c in causes
        ]
        message = "; ".join(reasons) or message
    return f"The server refused: {shorten(redact(message), 1500)}"


def _credentials(user: Json) -> list[tuple[str, str]]:
    headers = [("User-Agent", MANAGER)]
    if user.get("token"):
        headers.append(("Authorization", f"Bearer {user['token'].strip()}"))
    elif user.get("username"):
        basic = urllib3.make_headers(basic_auth=f"{user['username']}:{user.get('password', '')}")
        headers += basic.items()
    named = (("Impersonate-User", "as"), ("Impersonate-Uid", "as-uid"))
    headers += [(header, user[key]) for header, key in named if user.get(key)]
    return headers + [("Impersonate-Group", group) for group in user.get("as-groups") or []]


def _client(server: str, access: ClusterAccess, context: Context) -> _Client:
    def variable(name: str) -> str:
        return context.env.get(name.upper()) or context.env.get(name) or ""

    own_proxy = access.cluster.get("proxy-url")
    proxy = own_proxy or variable(f"{urlsplit(server).scheme}_proxy")
    no_proxy = "" if own_proxy else f"localhost,127.0.0.0/8,::1,{variable('no_proxy')}"
    pems = [access.pem(name) for name in _PEMS]
    key = hashlib.sha256(repr((server, access.cluster, proxy, no_proxy, pems)).encode()).digest()
    for each, (opened, _) in _clients.copy().items():
        if time.monotonic() - opened > _REUSE_SECONDS:
            _clients.pop(each, None)
    if known := _clients.get(key):
        return known[1]
    configuration = Configuration(host=server, proxy=proxy, no_proxy=no_proxy)
    configuration.retries = urllib3.Retry(2, allowed_methods=["GET"], redirect=False)
    configuration.tls_server_name = access.cluster.get("tls-server-name")
    configuration.verify_ssl = not access.cluster.get("insecure-skip-tls-verify")
    client = ApiClient(configuration)
    # The client takes a key only as a file. A ready TLS context lets that file go at once.
    client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = _tls(access, context)
    made: _Client = client, {}
    _clients[key] = time.monotonic(), made
    return made


def _tls(access: ClusterAccess, context: Context) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if access.cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname = False
    elif authority := access.pem("certificate-authority"):
        tls.load_verify_locations(cadata=authority.decode(errors="ignore"))
    else:
        tls.load_default_certs()
    if certificate := access.pem("client-certificate"):
        with context.scratch() as folder:
            (folder / "pair").write_bytes(certificate + b"\n" + (access.pem("client-key") or b""))
            tls.load_cert_chain(folder / "pair")
    return tls
