"""A Docker engine of the tests' own, and the client that talks to it."""

import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest

from tests.support.isolation import eventually
from tests.support.tools import need

IMAGE = "backout-test/busybox:1"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def client_env(env):
    """`env` with the tests' `docker` first on PATH, and Compose as its plugin. Needs no engine."""
    prefix = need("docker")
    plugins = Path(env["DOCKER_CONFIG"]) / "cli-plugins"
    plugins.mkdir(parents=True, exist_ok=True)
    if not (plugins / "docker-compose").exists():
        (plugins / "docker-compose").symlink_to(prefix / "bin/docker-compose")
    return {**env, "PATH": f"{prefix / 'bin'}:{env['PATH']}"}


@dataclass
class Engine:
    host: str
    api: docker.DockerClient

    def env(self, env):
        """`client_env`, pointed at this engine."""
        return {**client_env(env), "DOCKER_HOST": self.host}


@contextmanager
def engine():
    """Start an engine that holds `IMAGE`. Skips, saying why, where none can run."""
    if os.geteuid() != 0 or not shutil.which("dockerd", path=PATH):
        pytest.skip("a Docker engine needs root and: python -m tests.support.tools docker-engine")
    folder = Path(tempfile.mkdtemp(prefix="dockerd-"))
    process = _start(folder)
    try:
        host = f"unix://{folder}/sock"
        api = docker.DockerClient(base_url=host, version="1.41")
        eventually(lambda: process.poll() is not None or _answers(api), "the Docker engine")
        if process.poll() is not None:
            pytest.skip(f"the Docker engine did not start: {(folder / 'log').read_text()[-600:]}")
        _import_image(api)
        try:
            api.containers.run(IMAGE, "true", network_mode="none", remove=True)
        except docker.errors.APIError as error:
            pytest.skip(f"the Docker engine cannot run a container here: {error}")
        try:
            yield Engine(host, api)
        finally:
            for container in api.api.containers(all=True):
                api.api.remove_container(container["Id"], force=True)
            api.close()
    finally:
        process.terminate()
        process.wait(60)
        shutil.rmtree(folder, ignore_errors=True)


def _start(folder):
    settings = {
        "data-root": f"{folder}/data",
        "exec-root": f"{folder}/run",
        "pidfile": f"{folder}/pid",
        "deprecated-key-path": f"{folder}/key.json",
        "hosts": [f"unix://{folder}/sock"],
        "iptables": False,
        "ip-forward": False,
        "bridge": "none",
        "storage-driver": "vfs",
    }
    (folder / "daemon.json").write_text(json.dumps(settings))
    # Its own network and /run keep its bridges off the machine, and it off any other containerd.
    script = 'mount -t tmpfs tmpfs /run && exec dockerd --config-file "$0"'
    with (folder / "log").open("w") as log:
        return subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", script, folder / "daemon.json"],
            env={"PATH": PATH},
            stdout=log,
            stderr=log,
        )


def _answers(api):
    try:
        return api.ping()
    except OSError:
        return False


def _import_image(api):
    """No registry is in reach, so the image is made from Debian's static busybox."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(Path("/bin/busybox").resolve(), "bin/busybox")
        for applet in ("sh", "sleep", "true", "cat", "touch"):
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    repository, _, tag = IMAGE.partition(":")
    changes = ['CMD ["sh", "-c", "trap exit TERM; sleep 3600 & wait"]', "ENV PATH=/bin"]
    api.api.import_image_from_data(archive.getvalue(), repository, tag, changes=changes)
