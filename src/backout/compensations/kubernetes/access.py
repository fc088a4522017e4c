"""From kubeconfig files and flags to a server and credentials.

The client's own loader is not used. It takes `current-context` from the last file where kubectl
takes the first, runs credential plugins in the worker's environment, and goes on anonymously
when one fails.

A source is what `Target.source` pins: `kubeconfig`, `context`, `address` (the server that they
led to), any of `OVERRIDES` that the call gave, and `PLUGIN_VARIABLES`.
"""

import base64
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from backout.compensations.context import Context
from backout.compensations.kubernetes.objects import Json
from backout.model.errors import BackoutError, TargetUnavailable
from backout.model.text import command_line, redact, shorten

_CLUSTER_KEYS = ("server", "certificate-authority", "insecure-skip-tls-verify", "tls-server-name")
_USER_KEYS = ("client-certificate", "client-key", "as", "as-uid")
OVERRIDES = ("cluster", "user", "as-group", *_CLUSTER_KEYS, *_USER_KEYS)
"""kubectl's flags that replace a part of the context. None of their values is secret."""
PLUGIN_VARIABLES = (
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_ENDPOINT_URL",
    "AWS_EC2_METADATA_DISABLED",
    "AZURE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "CLOUDSDK_ACTIVE_CONFIG_NAME",
)
"""What tells a credential plugin whom to log in as."""
HELM_FLAGS = {
    "context": "kube-context",
    "server": "kube-apiserver",
    "certificate-authority": "kube-ca-file",
    "insecure-skip-tls-verify": "kube-insecure-skip-tls-verify",
    "tls-server-name": "kube-tls-server-name",
    "as": "kube-as-user",
    "as-group": "kube-as-group",
}
"""Helm's spelling of kubectl's flags."""
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class MissingCredentials(TargetUnavailable):
    """There are none for the cluster, or it does not accept them."""


@dataclass(frozen=True, repr=False)
class ClusterAccess:
    """A kubeconfig's `cluster` and `user` entries, with any plugin's answer in its place."""

    cluster: Json
    user: Json
    namespace: str

    def pem(self, name: str) -> bytes | None:
        """A certificate or a key, whether it is inline or in a file."""
        entry = {**self.cluster, **self.user}
        if entry.get(f"{name}-data"):
            return base64.b64decode(entry[f"{name}-data"])
        return Path(entry[name]).read_bytes() if entry.get(name) else None

    def kubeconfig(self) -> str:
        """A kubeconfig that leads here and nowhere else. It holds the credentials."""
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "pinned",
                "contexts": [{"name": "pinned", "context": {"cluster": "it", "user": "it"}}],
                "clusters": [{"name": "it", "cluster": self.cluster}],
                "users": [{"name": "it", "user": self.user}],
            }
        )


def pin(given: Mapping[str, str], cwd: str, env: Mapping[str, str]) -> dict[str, str]:
    """The source of a call, from its flags under kubectl's names and from its environment."""
    source = {name: given[name] for name in OVERRIDES if given.get(name)}
    source |= {name: str(Path(cwd, source[name])) for name in _PATHS if name in source}
    source |= {name: env[name] for name in PLUGIN_VARIABLES if env.get(name)}
    if env.get("AWS_ACCESS_KEY_ID") or env.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        # Without these at undo, a plugin must fail rather than take the machine's own role.
        source["AWS_EC2_METADATA_DISABLED"] = "true"
    listed = (given.get("kubeconfig") or _default_files(env)).split(os.pathsep)
    source["kubeconfig"] = os.pathsep.join(str(Path(cwd, path)) for path in listed if path)
    if name := given.get("context") or _merged(source["kubeconfig"])["current-context"]:
        source["context"] = name
    elif "server" not in source and (host := env.get("KUBERNETES_SERVICE_HOST")):
        host = f"[{host}]" if ":" in host else host
        source["server"] = f"https://{host}:{env.get('KUBERNETES_SERVICE_PORT', '443')}"
        source["certificate-authority"] = str(_POD_ACCOUNT / "ca.crt")
        source["pod-account"] = str(_POD_ACCOUNT)
    source["address"] = _entries(source).cluster["server"]
    return source


def pin_server(server: str, origin: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """The source of a library's call, of which only the server is certain. It tries the context
    that the program loaded, the current one, and then any other."""
    others: list[dict[str, str]] = []
    with suppress(TargetUnavailable):
        others = [{"context": name} for name in _merged(_default_files(env))["contexts"]]
    for given in (origin, {}, *others):
        with suppress(TargetUnavailable, OSError):
            if _same_server((source := pin(given, "/", env))["address"], server):
                return source
    # No context has this name, so a pasted command cannot reach another cluster by mistake.
    return {
        "kubeconfig": _default_files(env),
        "context": urlsplit(server).netloc,
        "address": server,
    }


def resolve(source: Mapping[str, str], context: Context, token: str = "") -> ClusterAccess:
    """Fresh credentials for a source."""
    found = _pinned_or_equivalent(source, context.env)
    user = dict(found.user)
    plugin, provider = user.pop("exec", None), user.pop("auth-provider", None)
    if token_file := user.pop("tokenFile", None):
        user["token"] = Path(token_file).read_text().strip()
    if token:
        user["token"] = token
    elif provider and (cached := provider.get("config", {}).get("id-token")):
        user["token"] = cached
    elif plugin and not user.get("token"):
        user |= _ask_plugin(plugin, found, source, context)
    return ClusterAccess(found.cluster, user, found.namespace)


def pasteable(source: Mapping[str, str], program: str, *words: str) -> str:
    """A command against the pinned context. `program` is `kubectl` or `helm`."""
    names = {name: name for name in ("context", *OVERRIDES)} if program == "kubectl" else HELM_FLAGS
    flags = [
        f"--{flag}={value}"
        for name, flag in names.items()
        if name in source
        for value in (source[name].split(",") if name == "as-group" else [source[name]])
    ]
    return command_line(["env", f"KUBECONFIG={source['kubeconfig']}", program, *words, *flags])


def missing_credentials(why: str, source: Mapping[str, str]) -> TargetUnavailable:
    login = pasteable(source, "kubectl", "auth", "whoami")
    return MissingCredentials(f"missing credentials for {source['address']}: {why}", login)


def _same_server(one: str, other: str) -> bool:
    return one.rstrip("/") == other.rstrip("/")


def _default_files(env: Mapping[str, str]) -> str:
    return env.get("KUBECONFIG") or os.path.join(env.get("HOME", "/"), ".kube", "config")


def _pinned_or_equivalent(source: Mapping[str, str], env: Mapping[str, str]) -> ClusterAccess:
    """The pinned context. If that is gone, the present user's context for the same server."""
    try:
        return _entries(source)
    except TargetUnavailable as gone:
        for files in (source["kubeconfig"], _default_files(env)):
            with suppress(TargetUnavailable):
                config = _merged(files)
                for name, entry in config["contexts"].items():
                    cluster = config["clusters"].get(entry.get("cluster"), {})
                    if _same_server(cluster.get("server", ""), source["address"]):
                        return _entries({**source, "kubeconfig": files, "context": name})
        raise missing_credentials(str(gone), source) from None


def _entries(source: Mapping[str, str]) -> ClusterAccess:
    files = source["kubeconfig"]
    config = _merged(files)
    if "context" in source and source["context"] not in config["contexts"]:
        raise TargetUnavailable(f"{files} has no context {source['context']}. Add it again.")
    chosen = config["contexts"].get(source.get("context"), {})
    cluster = config["clusters"].get(source.get("cluster") or chosen.get("cluster"), {})
    user = config["users"].get(source.get("user") or chosen.get("user"), {})
    for entry, names in ((cluster, _CLUSTER_KEYS), (user, _USER_KEYS)):
        for name in set(names).intersection(source):
            entry.pop(f"{name}-data", None)
            entry[name] = source[name]
    if "insecure-skip-tls-verify" in source:
        cluster["insecure-skip-tls-verify"] = source["insecure-skip-tls-verify"] != "false"
    if cluster.get("insecure-skip-tls-verify"):
        cluster = {key: value for key, value in cluster.items() if "authority" not in key}
    if "as-group" in source:
        user["as-groups"] = source["as-group"].split(",")
    namespace = chosen.get("namespace") or "default"
    if account := source.get("pod-account"):
        user["tokenFile"] = f"{account}/token"
        namespace = Path(account, "namespace").read_text().strip()
    if not cluster.get("server"):
        raise TargetUnavailable(f"{files} names no cluster. Set a context, or pass one.")
    return ClusterAccess(cluster, user, namespace)


def _merged(files: str) -> Json:
    """As kubectl merges them: the first file to set a name wins."""
    merged: Json = {"current-context": "", "clusters": {}, "users": {}, "contexts": {}}
    for path in map(Path, filter(None, files.split(os.pathsep))):
        try:
            config = deepcopy(_parsed(path.read_bytes()))
            merged["current-context"] = merged["current-context"] or config.get("current-context")
            for section in ("cluster", "user", "context"):
                for named in config.get(f"{section}s") or []:
                    entry = _anchored(named.get(section) or {}, path.parent)
                    merged[f"{section}s"].setdefault(str(named["name"]), entry)
        except FileNotFoundError:
            continue
        except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError):
            # A YAML error quotes the line, which may hold a token.
            raise TargetUnavailable(
                f'{path} is not a readable kubeconfig. Check it with "kubectl config view".'
            ) from None
    return merged


@lru_cache(maxsize=4)
def _parsed(raw: bytes) -> Json:
    """One call reads its kubeconfig several times, and parsing YAML is slow."""
    return yaml.safe_load(raw) or {}


def _anchored(entry: Json, folder: Path) -> Json:
    """Relative paths are relative to the file that holds them."""
    entry = entry | {name: str(folder / entry[name]) for name in _PATHS if entry.get(name)}
    if os.sep in (entry.get("exec") or {}).get("command", ""):
        entry["exec"] = entry["exec"] | {"command": str(folder / entry["exec"]["command"])}
    return entry


def _ask_plugin(
    plugin: Json, found: ClusterAccess, source: Mapping[str, str], context: Context
) -> Json:
    spec: Json = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        extensions = {
            each["name"]: each["extension"] for each in found.cluster.get("extensions", [])
        }
        spec["cluster"] = {
            "server": found.cluster["server"],
            "certificate-authority-data": _encoded(found.pem("certificate-authority") or b""),
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    env = {**context.env, **{name: source[name] for name in PLUGIN_VARIABLES if name in source}}
    env |= {each["name"]: each["value"] for each in plugin.get("env") or []}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(request)
    name = Path(plugin["command"]).name
    try:
        done = context.run([plugin["command"], *map(str, plugin.get("args") or [])], env=env)
        if done.returncode:
            raise BackoutError(shorten(redact(done.stderr.strip(), env), 500))
        status = json.loads(done.stdout)["status"]
        if status.get("token"):
            return {"token": status["token"]}
        return {
            "client-certificate-data": _encoded(status["clientCertificateData"].encode()),
            "client-key-data": _encoded(status["clientKeyData"].encode()),
        }
    except (BackoutError, ValueError, KeyError, TypeError) as error:
        why = error if isinstance(error, BackoutError) else "it printed no credential."
        raise missing_credentials(f"the plugin {name} failed: {why}", source) from None


def _encoded(raw: bytes) -> str:
    return base64.b64encode(raw).decode()
