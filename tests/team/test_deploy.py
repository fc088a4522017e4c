"""deploy/, as far as it can be checked without pulling an image."""

import json
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from backout.cli.commands.worker import command as worker_command
from backout.model.settings import Settings
from tests.support.docker import client_env
from tests.support.kubernetes import control_plane

DEPLOY = Path(__file__).parents[2] / "deploy"
ACCOUNT = "system:serviceaccount:backout:backout"


def run(env, *command, stdin=None, expect=0):
    done = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True)
    assert expect in (None, done.returncode), done.stdout + done.stderr
    return done


def worker_options(words, folder):
    """What `backout worker` makes of a command line. It refuses any option that it lacks."""
    given = [word.replace("/var/lib/backout/work", str(folder)) for word in words]
    return worker_command.make_context("worker", given[given.index("worker") + 1 :]).params


def entrypoint():
    return json.loads(re.search(r"^ENTRYPOINT (.*)", (DEPLOY / "Dockerfile").read_text(), re.M)[1])


def shutdown_seconds(text):
    return Settings.model_validate(tomllib.loads(text)).worker.shutdown_seconds


@pytest.mark.slow
def test_compose_accepts_the_file_and_opens_loopback_only(env, tmp_path):
    config = ("docker", "compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json")
    assert "choose a password" in run(client_env(env), *config, expect=1).stderr
    done = run({**client_env(env), "POSTGRES_PASSWORD": "x"}, *config)
    assert done.stderr == ""
    services = json.loads(done.stdout)["services"]
    bound = {port["host_ip"] for service in services.values() for port in service.get("ports", ())}
    assert bound == {"127.0.0.1"}
    worker = services["worker"]
    assert Path(worker["build"]["context"], worker["build"]["dockerfile"]).exists()
    assert worker_options([*entrypoint(), *worker["command"]], tmp_path)["accept_tasks"]
    assert worker["stop_grace_period"] == "5m30s"
    assert shutdown_seconds((DEPLOY / "settings.toml").read_text()) < 330


def test_the_unit_starts_a_worker_that_listens_on_loopback(tmp_path):
    line = re.search(r"^ExecStart=(.*)", (DEPLOY / "backout-worker.service").read_text(), re.M)[1]
    options = worker_options(shlex.split(line), tmp_path)
    assert (options["health"], options["accept_tasks"]) == ("127.0.0.1:8080", None)


@pytest.fixture(scope="module")
def plane():
    with control_plane() as started:
        yield started


@pytest.fixture
def kubectl(plane, env):
    def call(*args, **options):
        program = plane.prefix / "bin/kubectl"
        return run({**env, "KUBECONFIG": str(plane.kubeconfig)}, program, *args, **options)

    call("apply", "-f", DEPLOY / "kubernetes/namespaces.yaml")
    return call


@pytest.mark.slow
def test_the_api_server_accepts_the_manifests_and_their_pod_is_restricted(kubectl, tmp_path):
    strictly = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors")
    done = kubectl(*strictly, "-k", DEPLOY / "kubernetes", "-o", "yaml")
    objects = {each["kind"]: each for each in yaml.safe_load(done.stdout)["items"]}
    spec = objects["StatefulSet"]["spec"]["template"]["spec"]
    container = spec["containers"][0]
    options = worker_options([*entrypoint(), *container["args"]], tmp_path)
    ports = {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    assert ports == {name: options[name] for name in ("health", "metrics")}
    settings = objects["ConfigMap"]["data"]["settings.toml"]
    assert shutdown_seconds(settings) < spec["terminationGracePeriodSeconds"]

    # Only a pod is held to the namespace's security standard.
    kubectl("apply", "-f", DEPLOY / "kubernetes/rbac.yaml")
    spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    metadata = {"name": "backout-0", "namespace": "backout"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    kubectl(*strictly, "-f", "-", stdin=json.dumps(pod))
    del container["securityContext"]
    assert "PodSecurity" in kubectl(*strictly, "-f", "-", stdin=json.dumps(pod), expect=1).stderr


@pytest.mark.slow
def test_the_role_is_enough_to_record_and_undo_and_allows_little_else(kubectl, plane, backout):
    kubectl("apply", "-f", DEPLOY / "kubernetes/rbac.yaml")
    for denied in (
        "get secrets -n backout-apps",
        "get secrets -n backout",
        "patch statefulsets -n backout",
        "create rolebindings -n backout-apps",
        "create deployments -n default",
        "list namespaces",
    ):
        assert kubectl("auth", "can-i", *denied.split(), "--as", ACCOUNT, expect=1).stdout == "no\n"

    token = kubectl("create", "token", "backout", "-n", "backout").stdout.strip()
    config = plane.config(namespace="backout-apps", user={"token": token})
    Path(backout.env["KUBECONFIG"]).write_text(json.dumps(config))
    kubectl("create", "configmap", "flags", "--from-literal=retry=1", "-n", "backout-apps")
    as_the_pod = backout.using(plane.prefix)
    as_the_pod.sh("kubectl create deployment web --image=web; kubectl delete configmap flags")
    assert as_the_pod.rollback("all")["counts"] == {"ok": 2}
    assert plane.api("/api/v1/namespaces/backout-apps/configmaps/flags")["data"] == {"retry": "1"}
    assert plane.api("/apis/apps/v1/namespaces/backout-apps/deployments/web") is None
