"""A real control plane on loopback: etcd, kube-apiserver and the controller manager.

There is no node, so pods stay Pending.
"""

import json
import secrets
import ssl
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.isolation import GO_TUNING, eventually, free_port
from tests.support.tools import need

CONTROLLERS = (
    "garbage-collector-controller,namespace-controller,serviceaccount-controller,"
    "deployment-controller,replicaset-controller,persistentvolumeclaim-protection-controller,"
    "persistentvolume-protection-controller"
)


@dataclass
class ControlPlane:
    """`admin` may do anything. `developer` may do nothing until a test binds a role to it."""

    folder: Path
    prefix: Path
    """The toolset, which also holds kubectl."""
    port: int = field(default_factory=free_port)
    tokens: dict = field(
        default_factory=lambda: {user: secrets.token_hex(16) for user in ("admin", "developer")}
    )
    processes: dict = field(default_factory=dict)

    @property
    def server(self):
        return f"https://127.0.0.1:{self.port}"

    @property
    def authority(self):
        return self.folder / "certs" / "apiserver.crt"

    @property
    def kubeconfig(self):
        """The administrator's, shared. A test that changes one should write its own."""
        return self.folder / "kubeconfig"

    def config(self, context="test", namespace="default", user=None):
        """A kubeconfig's content, with `user` as its user entry if that is given."""
        cluster = {"server": self.server, "certificate-authority": str(self.authority)}
        entry = {"cluster": context, "user": context, "namespace": namespace}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": context,
            "clusters": [{"name": context, "cluster": cluster}],
            "users": [{"name": context, "user": user or {"token": self.tokens["admin"]}}],
            "contexts": [{"name": context, "context": entry}],
        }

    def api(self, path, body=None):
        """A GET, or a POST of `body`, as the administrator. None if there is no such thing."""
        try:
            with self._open(path, body) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise

    def events(self, path, since):
        """What a watch on a collection sees after a resourceVersion. The server replays it."""
        with self._open(f"{path}?watch=1&resourceVersion={since}&timeoutSeconds=1") as answer:
            return [json.loads(line) for line in answer]

    def _open(self, path, body=None):
        tls = ssl.create_default_context(cafile=self.authority)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        headers = {
            "Authorization": f"Bearer {self.tokens['admin']}",
            "Content-Type": "application/json",
        }
        data = json.dumps(body).encode() if body else None
        return opener.open(urllib.request.Request(self.server + path, data, headers))

    @contextmanager
    def down(self):
        """The API server is stopped meanwhile, and comes back with its data."""
        self._stop("kube-controller-manager", "kube-apiserver")
        try:
            yield
        finally:
            self._start_kubernetes()

    def _start_etcd(self):
        self.etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )

    def _start_kubernetes(self):
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=clients.crt",
            "--authorization-mode=RBAC",
            "--service-account-key-file=signing.key",
            "--service-account-signing-key-file=signing.key",
            f"--service-account-issuer={self.server}",
            "--service-cluster-ip-range=10.96.0.0/24",
        )
        eventually(lambda: self._has("/api/v1/namespaces/default/services/kubernetes"), "the API")
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            f"--controllers={CONTROLLERS}",
        )
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        eventually(lambda: self._has(account), "the controller manager")

    def _has(self, path):
        for name, process in self.processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
        try:
            return self.api(path)
        except OSError:
            return None

    def _spawn(self, name, *flags):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [self.prefix / "bin" / name, *flags],
                cwd=self.folder,
                env={"HOME": str(self.folder), "ETCD_UNSUPPORTED_ARCH": "arm64", **GO_TUNING},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _stop(self, *names):
        for name in names:
            if process := self.processes.pop(name, None):
                process.kill()
                process.wait()

    def _write_credentials(self):
        """Also `clients.crt`, which with `signing.key` logs in as the administrator `certified`."""
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM
        plain = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        (self.folder / "signing.key").write_bytes(key.private_bytes(pem, *plain))
        name = x509.Name.from_rfc4514_string("CN=certified,O=system:masters")
        now, day = datetime.now(UTC), timedelta(days=1)
        unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        certificate = unsigned.sign(key, hashes.SHA256())
        (self.folder / "clients.crt").write_bytes(certificate.public_bytes(pem))
        (self.folder / "tokens.csv").write_text(
            f"{self.tokens['admin']},admin,1,system:masters\n"
            f"{self.tokens['developer']},developer,2,developers\n"
        )
        self.kubeconfig.write_text(json.dumps(self.config()))


@contextmanager
def control_plane():
    with tempfile.TemporaryDirectory(prefix="backout-kube-") as folder:
        plane = ControlPlane(Path(folder), need("kubernetes"))
        try:
            plane._write_credentials()
            plane._start_etcd()
            plane._start_kubernetes()
            yield plane
        finally:
            plane._stop("kube-controller-manager", "kube-apiserver", "etcd")


_SHARED = pytest.StashKey[ControlPlane]()


def shared_plane(config):
    """One control plane for the whole pytest run. Do not stop it, and work in a new namespace."""
    if _SHARED not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_SHARED] = stack.enter_context(control_plane())
    return config.stash[_SHARED]
