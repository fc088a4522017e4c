"""A loopback emulator of Azure's sign-in and Resource Manager, for the real az."""

import datetime
import ipaddress
import json
import shutil
import ssl
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.gcloud import TOKEN, Emulator
from tests.support.isolation import clean_env
from tests.support.tools import need

TENANT = "99999999-9999-9999-9999-999999999999"
SHOP = "11111111-1111-1111-1111-111111111111"
OTHER = "22222222-2222-2222-2222-222222222222"


class Azure(Emulator):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.url = f"https://127.0.0.1:{self.server_port}"
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(_certificate(folder / "server.pem"))
        self.socket = tls.wrap_socket(self.socket, server_side=True)

    def env(self, env):
        """`env` with the tests' az first on PATH, signed in here."""
        shutil.copytree(self.folder / "user/azure", env["AZURE_CONFIG_DIR"], dirs_exist_ok=True)
        return self._variables(env)

    def _variables(self, env):
        return {
            **env,
            "PATH": f"{need('azure') / 'bin'}:{env['PATH']}",
            "REQUESTS_CA_BUNDLE": str(self.folder / "server.pem"),
            "AZURE_CORE_INSTANCE_DISCOVERY": "false",
            "AZURE_CORE_SURVEY_MESSAGE": "false",
        }

    def sign_in(self, proxy):
        env = self._variables(clean_env(self.folder, proxy))
        config = Path(env["AZURE_CONFIG_DIR"])
        config.mkdir()
        # Without this, the first run of az, and its help, ask the internet for its newest version.
        (core,) = need("azure").glob("lib/*/site-packages/azure_cli_core-*.dist-info")
        version = {"local": core.stem.partition("-")[2]}
        now = datetime.datetime.now().isoformat(" ", "microseconds")
        known = {"versions": {"core": version, "azure-cli": version}, "check_time": now}
        (config / "versionCheck.json").write_text(json.dumps(known))
        endpoints = ("resource-manager", "active-directory", "active-directory-resource-id")
        here = " ".join(f"--endpoint-{name} {self.url}" for name in endpoints)
        for line in (
            f"cloud register --name loopback --skip-endpoint-discovery {here}",
            "cloud set --name loopback",
            f"login --service-principal --username deployer --password unchecked --tenant {TENANT}",
        ):
            done = subprocess.run(["az", *line.split()], env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

    def answer(self, method, url, body, bearer):
        path = url.path
        if path.endswith("/openid-configuration"):
            base = f"{self.url}/{TENANT}"
            return 200, {
                "issuer": f"{base}/v2.0",
                "authorization_endpoint": f"{base}/oauth2/v2.0/authorize",
                "token_endpoint": f"{base}/oauth2/v2.0/token",
            }
        if path.endswith("/token"):
            return 200, {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 86400}
        if bearer != self.token:
            return _error(401, "ExpiredAuthenticationToken", "The access token has expired.")
        if path == "/subscriptions":
            return 200, {"value": [_subscription(SHOP, "shop"), _subscription(OTHER, "other")]}
        if method == "GET" and self.denies_reads:
            return _error(403, "AuthorizationFailed", "The client may not read this scope.")
        if path.endswith("/resources"):
            group = parse_qs(url.query)["$filter"][0].split("'")[1]
            inside = self._inside(f"{path.removesuffix('/resources')}/resourcegroups/{group}")
            return 200, {"value": list(inside.values())}
        return self._resource(method, path, body)

    def add(self, path, **body):
        """Create or replace a resource group, or a resource in one."""
        kind = "/".join(path.split("/")[6:8]) or "Microsoft.Resources/resourceGroups"
        earlier = self.resources.get(path.lower(), {}).get("properties", {})
        made = {"resourceGuid": str(uuid.uuid4())} if "/providers/" in path else {}
        self.resources[path.lower()] = {
            **body,
            "id": path.replace("/resourcegroups/", "/resourceGroups/"),
            "name": path.rpartition("/")[2],
            "type": kind,
            "properties": {**made, **earlier, "provisioningState": "Succeeded"},
        }

    def _resource(self, method, path, body):
        key = path.lower()
        if method == "PUT":
            self.add(path, **body)
        if key not in self.resources:
            return _error(404, "ResourceNotFound", f"{path} could not be found.")
        if method != "DELETE":
            return 200, self.resources[key]
        for each in [key, *self._inside(key)]:
            del self.resources[each]
        if self.fails_after_deleting:
            return _error(400, "OperationNotConfirmed", "The operation could not be confirmed.")
        return 200, None

    def _inside(self, key):
        return {k: each for k, each in self.resources.items() if k.startswith(f"{key}/")}


def _subscription(key, name):
    return {
        "id": f"/subscriptions/{key}",
        "subscriptionId": key,
        "tenantId": TENANT,
        "displayName": name,
        "state": "Enabled",
        "managedByTenants": [],
    }


def _error(status, code, message):
    return status, {"error": {"code": code, "message": message}}


def _certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "loopback")])
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = datetime.timedelta(days=1)
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = unsigned.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


@contextmanager
def azure(proxy):
    """Serve the emulator, with a configuration for az that is signed in to it."""
    need("azure")
    with tempfile.TemporaryDirectory() as folder, Azure(Path(folder)).serving() as emulator:
        emulator.sign_in(proxy)
        yield emulator
