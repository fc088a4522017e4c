"""nginx in front of the cluster, doing what a secured cluster's front end does."""

import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.isolation import eventually, free_port
from tests.support.tools import need

API_KEY = "k3y-of-the-test-gateway"
_ROUTES = """
    http2 on;
    location ~ (OperatorService/|/UpdateNamespace$) { return 403; }
    location / { grpc_pass grpc://%(upstream)s; grpc_read_timeout 120s; }
"""
_CONFIGURATION = f"""
daemon off;
master_process off;
user root root; # Ignored unless it runs as root.
pid nginx.pid;
events {{}}
http {{
  access_log access.log;
  client_body_temp_path body; proxy_temp_path body; fastcgi_temp_path body;
  uwsgi_temp_path body; scgi_temp_path body;
  ssl_certificate server.crt;
  ssl_certificate_key server.key;
  server {{
    listen 127.0.0.1:%(mtls)s ssl;
    ssl_client_certificate authority.crt;
    ssl_verify_client on;
    {_ROUTES}
  }}
  server {{
    listen 127.0.0.1:%(keyed)s ssl;
    if ($http_authorization != "Bearer {API_KEY}") {{ return 401; }}
    {_ROUTES}
  }}
}}
"""


@dataclass
class Gateway:
    """Neither address lets anyone change a namespace or add a search attribute."""

    folder: Path
    mtls: str
    keyed: str


@contextmanager
def gateway(folder, upstream):
    authority = _issue(folder, "authority")
    for name in ("server", "client"):
        _issue(folder, name, authority)
    ports = {"mtls": free_port(), "keyed": free_port()}
    (folder / "nginx.conf").write_text(_CONFIGURATION % {**ports, "upstream": upstream})
    command = [need("nginx") / "sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    process = subprocess.Popen(command, env={})

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["keyed"])) == 0

    try:
        eventually(listens, "nginx")
        yield Gateway(folder, *(f"127.0.0.1:{port}" for port in ports.values()))
    finally:
        process.kill()
        process.wait()


def _issue(folder, name, issuer=None):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = issuer or (subject, key)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(loopback, critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return subject, key
