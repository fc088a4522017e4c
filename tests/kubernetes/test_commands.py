"""Each way of writing through kubectl is recorded, and undone on the real API server."""

import json
from dataclasses import replace

import pytest

from backout.compensations.kubernetes.kubectl import KubectlCommand
from backout.compensations.kubernetes.objects import Ref
from backout.model.errors import Conflict
from tests.kubernetes.bench import config_map, definition, deployment, documents, manifest, unique
from tests.support.isolation import eventually


@pytest.mark.parametrize(
    "command",
    [
        "scale deployment web --replicas 5",
        "scale --replicas=0 deployments --all",
        "set env deployment/web -e MODE=fast A-",
        "set resources deployment web -c app --limits cpu=1",
        "set serviceaccount deployment web robot",
        "label deploy web tier=front",
        "annotate --overwrite deployment.apps/web note=a=b",
        """patch deployment web -p '{"spec": {"minReadySeconds": 9}}'""",
        """patch deploy web --type json -p '[{"op": "remove", """
        """"path": "/spec/template/spec/containers/0/env/0"}]'""",
        "rollout restart deployment/web",
        "rollout pause deployment web",
    ],
)
@pytest.mark.slow
def test_an_update_is_put_back_on_the_same_object(kube, command):
    kube.add(deployment(env=[{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}]))
    before, uid = kube.state("deployment", "web"), kube.get("deployment", "web")["metadata"]["uid"]
    (change,) = kube.record(f"kubectl {command}")
    assert kube.state("deployment", "web") != before
    kube.undo([change])
    assert kube.state("deployment", "web") == before
    assert kube.get("deployment", "web")["metadata"]["uid"] == uid


@pytest.mark.slow
def test_only_a_wrapper_of_kubectl_is_asked_which_workload_a_name_means(kube):
    kube.add(deployment(replicas=0))
    started = []
    kube.context = replace(kube.context, started=started.append)
    assert (kube.intent("kubectl scale deploy/web --replicas 1").summary, started) == (
        f"kubectl scale {Ref('apps/v1', 'Deployment', kube.namespace, 'web')}",
        [],
    )
    wrapper = kube.folder / "kubectl"
    wrapper.write_text(f'#!/bin/sh\nexec {kube.context.which("kubectl")} -n default "$@"\n')
    wrapper.chmod(0o700)
    env = {**kube.env, "PATH": f"{kube.folder}:{kube.env['PATH']}"}
    kube.context = replace(kube.context, env=env)
    assert kube.intent("kubectl scale deploy/web --replicas 1").summary == "kubectl scale"


@pytest.mark.parametrize(
    ("command", "kinds"),
    [
        ("create deployment api --image shop:1 -r 0 -- sleep --dry-run", ["deployment"]),
        ("create secret generic api --from-literal k=v", ["secret"]),
        ("create secret generic api --from-literal k=v --append-hash", ["secret"]),
        ("create rolebinding api --clusterrole view --user someone", ["rolebinding"]),
        ("run api --image shop:1 --port 80 --expose", ["pod", "service"]),
        ("expose deployment web --port 80 --name api -o name", ["service"]),
        ("autoscale deployment web --max 3", ["hpa"]),
    ],
)
@pytest.mark.slow
def test_what_a_command_creates_is_deleted(kube, command, kinds):
    kube.add(deployment(replicas=0))
    eventually(lambda: kube.get("serviceaccount", "default"))
    before = {kind: kube.names(kind) for kind in kinds}
    changes = kube.record(f"kubectl {command}")
    assert [change.effect for change in changes] == ["create"] * len(kinds)
    assert all(kube.names(kind) != before[kind] for kind in kinds)
    kube.undo(changes)
    assert {kind: kube.names(kind) for kind in kinds} == before


@pytest.mark.parametrize(
    "source", ["-f -", "-f k8s/deep/all.yaml", "-Rf k8s", "-k k8s/deep", "--server-side -f-"]
)
def test_apply_deletes_only_what_it_made_and_restores_what_was_there(kube, source):
    kube.by_hand("kubectl apply --server-side -f -", config_map("old", a="1"), config_map("same"))
    manifests = [config_map("old", a="2", b="added"), config_map("new", a="1")]
    folder = kube.folder / "k8s/deep"
    folder.mkdir(parents=True)
    (folder / "all.yaml").write_text(documents(*manifests))
    (folder / "Kustomization").write_text("resources: [all.yaml]")
    before = kube.state("configmap", "old")
    changes = kube.record(f"kubectl apply {source}", *manifests)
    assert sorted(change.effect for change in changes) == ["create", "update"]
    kube.undo(changes)
    assert kube.names("configmap") == ["old", "same"]
    assert kube.state("configmap", "old") == before


def test_an_apply_that_changes_nothing_records_nothing(kube):
    kube.by_hand("kubectl apply -f -", deployment())
    assert kube.record("kubectl apply -f -", deployment()) == []


def test_an_apply_that_fails_part_of_the_way_records_the_rest(kube):
    unknown = manifest("nowhere.example/v1", "Nothing", "x")
    changes = kube.record("kubectl apply -f -", config_map("a"), unknown, config_map("b"))
    assert kube.names("configmap") == ["a", "b"]
    kube.undo(changes)
    assert kube.names("configmap") == []


@pytest.mark.parametrize("how", ["-l app=shop --prune-allowlist=core/v1/ConfigMap", "--applyset=s"])
@pytest.mark.slow
def test_pruned_objects_come_back(kube, how):
    kube.env["KUBECTL_APPLYSET"] = "true"
    kept, pruned = (config_map(name, {"labels": {"app": "shop"}}, a=name) for name in "ab")
    command = f"kubectl apply -n {kube.namespace} -f - --prune {how}"
    kube.by_hand(command, kept, pruned)
    before = kube.state("configmap", "b")
    changes = kube.record(command, kept)
    assert kube.names("configmap") == ["a"]
    kube.undo(changes)
    assert kube.state("configmap", "b") == before


@pytest.mark.parametrize("flags", ["", "--force"])
@pytest.mark.slow
def test_replace_is_put_back(kube, flags):
    kube.add(config_map("app", a="1"))
    changes = kube.record(f"kubectl replace {flags} -f -", config_map("app", b="2"))
    assert kube.get("configmap", "app")["data"] == {"b": "2"}
    kube.undo(changes)
    assert kube.get("configmap", "app")["data"] == {"a": "1"}


@pytest.mark.parametrize("which", ["cm a b", "cm/a cm/b", "-f -", "cm,secret -l app=shop"])
def test_deleted_objects_are_recreated(kube, which):
    doomed = [config_map(name, {"labels": {"app": "shop"}}, a=name) for name in "ab"]
    kube.add(*doomed, config_map("c"))
    before = [kube.state("configmap", name) for name in "abc"]
    changes = kube.record(f"kubectl delete {which}", *doomed)
    assert (len(changes), kube.names("configmap")) == (2, ["c"])
    kube.undo(changes)
    assert [kube.state("configmap", name) for name in "abc"] == before


@pytest.mark.slow
def test_a_deleted_service_gets_its_addresses_back_or_new_ones(kube):
    kube.by_hand("kubectl create service nodeport web --tcp=80")
    before = kube.get("service", "web")["spec"]
    kube.undo(kube.record("kubectl delete service web"))
    assert kube.get("service", "web")["spec"] == before
    changes = kube.record("kubectl delete service web")
    kube.by_hand(
        f"kubectl create service clusterip rival --tcp=80 --clusterip={before['clusterIP']}"
    )
    kube.undo(changes)
    assert kube.get("service", "web")["spec"]["clusterIP"] != before["clusterIP"]


@pytest.mark.slow
def test_a_deleted_job_that_had_not_started_is_recreated(kube):
    kube.by_hand("kubectl create job migrate --image shop:1")
    kube.undo(kube.record("kubectl delete job migrate"))
    assert kube.names("job") == ["migrate"]


@pytest.mark.slow
def test_a_job_that_already_ran_is_not_run_again(kube):
    started = json.dumps({"status": {"startTime": "2024-01-01T00:00:00Z"}})
    kube.by_hand(
        "kubectl create job migrate --image shop:1\n"
        f"kubectl patch job migrate --subresource=status --type=merge -p '{started}'"
    )
    (change,) = kube.record("kubectl delete job migrate")
    assert change.reversibility == "manual"
    assert "run it again" in change.notes[0]


@pytest.mark.slow
def test_a_pod_that_its_controller_replaces_is_only_listed(kube):
    kube.add(deployment(replicas=1))
    (pod,) = eventually(lambda: kube.names("pod"))
    (change,) = kube.record(f"kubectl delete pod {pod}")
    assert change.reversibility == "irreversible"


@pytest.mark.slow
def test_rollout_undo_is_undone(kube):
    kube.add(deployment())
    kube.by_hand("kubectl set image deployment/web app=shop:2")
    eventually(lambda: kube.get("deployment", "web")["status"]["observedGeneration"] == 2)
    before = kube.state("deployment", "web")
    changes = kube.record("kubectl rollout undo deployment/web")
    assert "shop:2 → shop:1" in changes[0].label
    kube.undo(changes)
    assert kube.state("deployment", "web") == before


@pytest.mark.parametrize("command", ["cordon {}", "taint nodes {} a=b:NoSchedule", "drain {}"])
@pytest.mark.slow
def test_a_node_is_put_back(kube, command):
    name = unique("node")
    before = kube.plane.api("/api/v1/nodes", manifest("v1", "Node", name))["spec"]
    changes = kube.record(f"kubectl {command.format(name)}")
    assert kube.plane.api(f"/api/v1/nodes/{name}")["spec"] != before
    assert any(not change.reversible for change in changes) == command.startswith("drain")
    kube.undo(changes)
    assert kube.plane.api(f"/api/v1/nodes/{name}")["spec"] == before


def test_a_change_that_the_server_would_not_take_back_is_listed_with_the_old_values(kube):
    kube.add(config_map("app", colour="red"))
    (change,) = kube.record(
        "kubectl apply -f -", config_map("app", colour="blue") | {"immutable": True}
    )
    assert change.reversibility == "manual"
    assert '-    "colour": "red"' in change.data["details"]


@pytest.mark.slow
def test_auth_reconcile_is_undone(kube):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    role = manifest(
        "rbac.authorization.k8s.io/v1", "Role", "a:b", {"namespace": kube.namespace}, rules=[rule]
    )
    changes = kube.record("kubectl auth reconcile -f -", role)
    changes += kube.record("kubectl label role a:b x=y")
    assert [change.effect for change in changes] == ["create", "update"]
    kube.undo(changes)
    assert kube.by_hand("kubectl get roles -o name") == ""


@pytest.mark.slow
def test_edit_is_put_back(kube):
    kube.add(config_map("app", colour="red"))
    kube.env["KUBE_EDITOR"] = "sed -i s/red/blue/"
    changes = kube.record("kubectl edit configmap app")
    assert kube.get("configmap", "app")["data"] == {"colour": "blue"}
    kube.undo(changes)
    assert kube.get("configmap", "app")["data"] == {"colour": "red"}


@pytest.mark.slow
def test_a_generated_name_is_undone_only_when_kubectl_reported_it(kube):
    generated = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "run-"}}
    (unproven,) = kube.record("kubectl create -f -", generated, run="half")
    assert unproven.reversibility == "manual"
    earlier = kube.names("configmap")
    kube.undo(kube.record("kubectl create -f -", generated))
    assert kube.names("configmap") == earlier != []


@pytest.mark.slow
def test_custom_resources_and_their_definition(kube):
    group = f"{unique('g')}.example"
    path = f"/apis/{group}/v1/namespaces/{kube.namespace}/widgets/w"
    defined = kube.record("kubectl apply -f -", definition(group))
    kube.by_hand(f"kubectl wait --for condition=established crd/widgets.{group}")
    kube.by_hand("kubectl apply -f -", manifest(f"{group}/v1", "Widget", "w", spec={"size": 1}))
    kube.undo(
        kube.record("kubectl apply -f -", manifest(f"{group}/v1", "Widget", "w", spec={"x": 2}))
    )
    assert kube.plane.api(path)["spec"] == {"size": 1}

    with pytest.raises(Conflict, match="holds widget"):
        kube.undo(defined)
    assert "holds widget" in kube.intent(f"kubectl delete crd widgets.{group}").gate
    deleted = kube.record(f"kubectl delete crd widgets.{group}")
    assert kube.plane.api(path) is None
    kube.undo(deleted)
    assert kube.plane.api(path)["spec"] == {"size": 1}


@pytest.mark.parametrize(
    "command",
    [
        "-n kube-system get pods",
        "--context test rollout status deployment/web",
        "apply -f x --dry-run=server",
        "delete namespace default --dry-run",
        "set env deployment/web --list",
        "delete --help",
        "config view",
    ],
)
def test_reads_pass_through(kube, command):
    assert kube.intent(f"kubectl {command}") is None


@pytest.mark.parametrize(
    "command",
    [
        "exec web -- get",
        "cp a web:/b",
        "delete --raw /nothing",
        "some-plugin",
        "create token default",
    ],
)
def test_a_write_that_is_not_understood_is_listed(kube, command):
    (change,) = kube.record(f"kubectl {command}", run="never")
    assert change.reversibility == "manual"


@pytest.mark.parametrize(
    "command",
    [
        "create configmap a --from-literal",
        "create serviceaccount a --field-manager",
        "create serviceaccount a --dry-run=none",
        "apply -f - --prune --all --prune-allowlist=core/v1/ConfigMap",
    ],
)
def test_looking_at_a_command_changes_nothing(kube, command):
    kube.by_hand("kubectl apply -f -", config_map("there"))
    kube.intent(f"kubectl {command}", config_map("a"))
    assert kube.names("configmap") == ["there"]
    assert kube.get("serviceaccount", "a") is None


def test_a_mistyped_command_is_left_to_fail_by_itself(kube):
    assert kube.intent("kubectl apply -f absent.yaml").gate is None
    assert kube.record("kubectl delete no-such-type x") == []


def test_what_follows_two_dashes_is_a_name_unless_it_is_a_containers_command(kube):
    kube.add(config_map("old", a="1"), deployment(replicas=0))
    assert "did not make" in kube.intent(f"kubectl delete -- namespace {kube.namespace}").gate
    assert kube.intent("kubectl exec -f pod.yaml -- hunter2").summary == "kubectl exec"
    changes = kube.record("kubectl delete -- configmap old")
    changes += kube.record("kubectl expose --port 80 -- deployment web")
    assert (kube.get("configmap", "old"), kube.names("service")) == (None, ["web"])
    kube.undo(changes)
    assert (kube.get("configmap", "old")["data"], kube.names("service")) == ({"a": "1"}, [])


@pytest.mark.parametrize("flags", ["-n=", "-n=a", "-na=", "-n a -n b", "--namespace=a=b", "-n -h"])
def test_a_flags_value_is_the_one_that_kubectl_reads(kube, flags):
    line = f"kubectl create configmap {flags} c --dry_run=client -o json"
    command = KubectlCommand(kube.call(line))
    assert command.reads and command.args.words == ["create", "configmap", "c"]
    printed = json.loads(kube.by_hand(line))
    assert command.args.value("namespace") == printed["metadata"]["namespace"]
