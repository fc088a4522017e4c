"""Keeps tests on loopback, and away from this machine's own configuration."""

import socket
import socketserver
import threading
import time
from pathlib import Path

import psutil

GO_TUNING = {"GOGC": "400"}
"""By default kubectl, Helm and Terraform spend a quarter of their short lives collecting."""


class RefusingProxy(socketserver.ThreadingTCPServer):
    """Stands in for the internet: it refuses every request, and keeps its first line."""

    daemon_threads = True

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.requests.append(self.rfile.readline().decode(errors="replace").strip())
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


def clean_env(folder: Path, proxy: RefusingProxy, *tool_prefixes: Path):
    """An environment built from nothing, with its HOME under `folder`."""
    home = folder / "user"
    home.mkdir(parents=True, exist_ok=True)
    proxies = {"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url, "NO_PROXY": "127.0.0.1,localhost"}
    return {
        "PATH": ":".join([*(str(prefix / "bin") for prefix in tool_prefixes), "/usr/bin", "/bin"]),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        # Most homes get too few commands to repay its start. See `tests.support.forked`.
        "BACKOUT_WARM": "0",
        **proxies,
        **{name.lower(): value for name, value in proxies.items()},
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_AUTHOR_NAME": "Test",
        "GIT_AUTHOR_EMAIL": "test@example.com",
        "GIT_COMMITTER_NAME": "Test",
        "GIT_COMMITTER_EMAIL": "test@example.com",
        "AWS_CONFIG_FILE": str(home / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(home / "aws-credentials"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "KUBECONFIG": str(home / "kubeconfig"),
        "AZURE_CONFIG_DIR": str(home / "azure"),
        "AZURE_CORE_COLLECT_TELEMETRY": "false",
        "AZURE_EXTENSION_USE_DYNAMIC_INSTALL": "no",
        "CLOUDSDK_CONFIG": str(home / "gcloud"),
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "DOCKER_CONFIG": str(home / "docker"),
        "DOCKER_HOST": f"unix://{home}/no-docker.sock",
        "TF_CLI_CONFIG_FILE": str(home / "terraformrc"),
        "CHECKPOINT_DISABLE": "1",
        "TESTCONTAINERS_RYUK_DISABLED": "true",
    }


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def eventually(probe, what="the condition", timeout=90):
    """Poll until `probe` returns something true, and return that."""
    deadline = (began := time.monotonic()) + timeout
    while not (value := probe()):
        now = time.monotonic()
        assert now < deadline, f"gave up waiting for {what}"
        # A probe that starts a program would otherwise take a core from what it waits for.
        time.sleep(min(max(3 * (now - began), 0.1), 1))
        began = time.monotonic()
    return value


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
