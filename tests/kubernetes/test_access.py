"""Which cluster an undo reaches, as whom, and what it keeps to itself."""

import base64
import json
import subprocess
from dataclasses import replace

import pytest

from backout.compensations.registry import compensation_for, recorder_for
from backout.model.errors import BackoutError, TargetUnavailable
from backout.testing import undo_all
from tests.kubernetes.bench import config_map, deployment, in_history, manifest
from tests.support.isolation import free_port
from tests.support.kubernetes import control_plane

CREATE = "kubectl create configmap app"


def who(kube, change, **variables):
    context = replace(kube.context, env={**kube.env, **variables}, memo={})
    return compensation_for(change.kind).preflight(change.target, context)


def test_after_a_context_switch_undo_acts_on_the_recorded_cluster_or_not_at_all(kube):
    changes = kube.record(CREATE)
    ours = json.loads(kube.kubeconfig.read_text())
    with control_plane() as other:
        other.api("/api/v1/namespaces", {"metadata": {"name": kube.namespace}})
        other.api(kube.path("configmap"), config_map("app"))

        kube.kubeconfig.write_text(json.dumps(other.config(context="test")))
        with pytest.raises(TargetUnavailable, match="not the cluster that the step changed"):
            undo_all(changes, kube.context)
        assert kube.names("configmap") == ["app"]

        both = other.config(context="other")
        for section in ("clusters", "users", "contexts"):
            both[section] += ours[section]
        kube.kubeconfig.write_text(json.dumps(both))
        undo_all(changes, kube.context)
        assert kube.names("configmap") == []
        assert other.api(f"{kube.path('configmap')}/app")


@pytest.mark.slow
def test_a_renamed_context_for_the_same_cluster_serves(kube):
    changes = kube.record(CREATE)
    kube.by_hand("kubectl config rename-context test renamed")
    kube.undo(changes)
    assert kube.names("configmap") == []


def test_the_first_kubeconfig_file_chooses_the_context_as_in_kubectl(kube):
    second = kube.folder / "second"
    second.write_text(json.dumps(kube.plane.config(context="second", namespace="kube-public")))
    kube.env["KUBECONFIG"] += f":{second}"
    (change,) = kube.record(CREATE)
    assert change.label == f"created configmap {kube.namespace}/app"


@pytest.mark.parametrize("damage", ["revoked", "deleted", "garbled"])
def test_bad_credentials_make_the_target_unavailable(kube, damage):
    changes = kube.record(CREATE)
    kube.log_in({"token": "revoked"})
    if damage == "deleted":
        kube.kubeconfig.unlink()
    elif damage == "garbled":
        kube.kubeconfig.write_text("token: [hunter2-hunter2")
    with pytest.raises(TargetUnavailable, match=r"^missing credentials") as caught:
        kube.undo(changes)
    assert "hunter2" not in str(caught.value)
    assert kube.names("configmap") == ["app"]


def test_a_credential_plugin_runs_in_the_callers_environment(kube, monkeypatch):
    plugin = kube.kubeconfig.parent / "plugin"
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    answer["status"] = {"token": "%s"}
    plugin.write_text(
        '#!/bin/sh\n[ "$AWS_PROFILE" = prod -a -n "$LOGIN" ] || { echo expired >&2; exit 1; }\n'
        f"""printf '{json.dumps(answer)}' "$LOGIN"\n"""
    )
    plugin.chmod(0o755)
    entry = {"apiVersion": answer["apiVersion"], "command": "./plugin", "interactiveMode": "Never"}
    kube.log_in({"exec": entry})
    token = kube.plane.tokens["admin"]
    kube.env |= {"LOGIN": token, "AWS_PROFILE": "prod"}
    (change,) = kube.record(CREATE)
    assert who(kube, change, AWS_PROFILE="switched-since") == "admin"
    monkeypatch.setenv("LOGIN", token)
    with pytest.raises(TargetUnavailable, match=r"^missing credentials.*expired"):
        who(kube, change, LOGIN="")


def test_a_step_that_had_its_own_keys_never_lets_a_plugin_ask_the_metadata_service(kube):
    del kube.env["AWS_EC2_METADATA_DISABLED"]
    kube.env["AWS_ACCESS_KEY_ID"] = "the-callers"
    (change,) = kube.record(CREATE)
    script = 'echo "metadata off: $AWS_EC2_METADATA_DISABLED" >&2; exit 1'
    kube.log_in({"exec": {"command": "sh", "args": ["-c", script]}})
    with pytest.raises(TargetUnavailable, match="metadata off: true"):
        who(kube, change, AWS_ACCESS_KEY_ID="")


def test_an_inline_client_certificate_logs_in_and_leaves_no_key_behind(kube):
    files = {"client-certificate-data": "clients.crt", "client-key-data": "signing.key"}
    read = {key: (kube.plane.folder / name).read_bytes() for key, name in files.items()}
    kube.log_in({key: base64.b64encode(raw).decode() for key, raw in read.items()})
    (change,) = kube.record(CREATE)
    assert who(kube, change) == "certified"
    assert list(kube.context.blobs.temporary.iterdir()) == []


def test_a_token_flag_records_the_call_and_is_not_kept(kube):
    kube.log_in({"token": "revoked"})
    token = kube.plane.tokens["admin"]
    assert token not in kube.intent(f"{CREATE} --token {token}").model_dump_json()
    (change,) = kube.record(f"{CREATE} --token {token}")
    assert change.effect == "create"
    assert token not in change.model_dump_json()


def grant(kube, verbs):
    kube.by_hand(
        f"kubectl create role some --resource=configmaps --verb={verbs}\n"
        "kubectl create rolebinding some --role=some --user=developer"
    )


@pytest.mark.slow
def test_a_role_bound_to_one_namespace_can_record_and_undo_under_impersonation(kube):
    grant(kube, "get,create,delete")
    (change,) = kube.record(f"{CREATE} --as developer")
    assert who(kube, change) == "developer"
    assert change.target.identity["server"] == kube.plane.server
    kube.undo([change])
    assert kube.names("configmap") == []


@pytest.mark.parametrize("command", [CREATE, "kubectl delete configmap app"])
@pytest.mark.slow
def test_a_role_that_may_write_but_not_read_cannot_be_recorded(kube, command):
    grant(kube, "create,delete")
    kube.log_in({"token": kube.plane.tokens["developer"]})
    with pytest.raises(BackoutError, match="forbidden"):
        kube.intent(command)


def test_with_the_cluster_down_the_call_fails_with_kubectls_own_error(kube):
    intent = kube.intent(f"{CREATE} --server https://127.0.0.1:{free_port()}")
    assert intent.gate is None
    assert "refused" in intent.failure[1]
    assert recorder_for("kubectl").settle(intent, None, kube.context) == []


def test_secret_values_stay_out_of_history_diffs_and_backouts_own_commands(kube, monkeypatch):
    values = ["first-hunter2", "second-hunter2", "third-hunter2", "fourth-hunter2"]
    started, start = [], subprocess.Popen._execute_child
    monkeypatch.setattr(
        subprocess.Popen,
        "_execute_child",
        lambda process, argv, *how: started.append(argv) or start(process, argv, *how),
    )
    patch = json.dumps({"stringData": {"k": values[2]}})
    kube.add(deployment())
    steps = [
        (f"kubectl create secret generic db --from-literal=k={values[0]}",),
        ("kubectl apply -f -", manifest("v1", "Secret", "db", stringData={"k": values[1]})),
        (f"kubectl patch secret db -p '{patch}'",),
        ("kubectl delete secret db",),
        (f"kubectl set env deployment/web DB_PASSWORD={values[3]}",),
    ]
    shown = []
    for step in steps:
        shown.append(kube.intent(*step).summary)
        kube.record(*step)
        started.remove(kube.call(*step).argv)
    redo = kube.undo(kube.ledger[1:])
    assert base64.b64decode(kube.get("secret", "db")["data"]["k"]).decode() == values[0]
    diffs = [kube.diff(change) for change in kube.ledger + redo]
    assert '+    "k": "[redacted] (changed)"' in diffs[2]
    everything = "".join([*shown, *diffs, in_history(kube.ledger + redo), str(started)])
    for value in values:
        assert value not in everything
        assert base64.b64encode(value.encode()).decode() not in everything


@pytest.mark.parametrize(
    "command",
    [
        "scale deployment web --replicas 5",
        "set env deployment/web A=1",
        "delete deployment web",
        "create configmap app",
    ],
)
@pytest.mark.slow
def test_the_manual_command_does_the_undo_when_pasted(kube, command):
    kube.add(deployment())
    before = kube.state("deployment", "web"), kube.names("configmap")
    (change,) = kube.record(f"kubectl {command}")
    kube.by_hand(f"kubectl config unset current-context; unset KUBECONFIG; {change.manual_command}")
    assert (kube.state("deployment", "web"), kube.names("configmap")) == before
