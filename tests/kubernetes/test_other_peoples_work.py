"""Undo touches only what the step did, and says so when it cannot."""

import json

import pytest

from backout.compensations.kubernetes import writes
from backout.compensations.recorder import Outcome
from backout.compensations.registry import compensation_for, recorder_for
from backout.model.errors import Conflict, DependencyError, StoreError
from tests.kubernetes.bench import claim, config_map, deployment, manifest, unique
from tests.support.isolation import eventually


def container(kube):
    return kube.get("deployment", "web")["spec"]["template"]["spec"]["containers"][0]


def test_a_colleagues_changes_to_other_fields_stay(kube):
    kube.add(deployment())
    changes = kube.record("kubectl set env deployment/web OURS=1")
    changes += kube.record("kubectl label deployment web ours=1")
    kube.by_hand(
        "kubectl set env deployment/web THEIRS=1; kubectl label deployment web theirs=1\n"
        "kubectl scale deployment web --replicas 7"
    )
    assert "spec.replicas" in kube.check(changes[0]).notes[0]
    kube.undo(changes)
    found = kube.get("deployment", "web")
    assert container(kube)["env"] == [{"name": "THEIRS", "value": "1"}]
    assert (found["metadata"]["labels"], found["spec"]["replicas"]) == ({"theirs": "1"}, 7)


def test_what_a_controller_writes_during_the_call_is_not_the_steps(kube):
    kube.add(config_map("app", a="1"))
    intent = kube.intent("kubectl label configmap app ours=1")
    kube.by_hand(
        "kubectl label configmap app ours=1\n"
        "kubectl label configmap app theirs=1 --field-manager=operator"
    )
    kube.undo(recorder_for("kubectl").settle(intent, Outcome(exit_code=0), kube.context))
    assert kube.get("configmap", "app")["metadata"]["labels"] == {"theirs": "1"}


def test_force_overwrites_a_clash_and_that_can_be_undone(kube):
    kube.add(deployment())
    changes = kube.record("kubectl scale deployment web --replicas 3")
    kube.by_hand("kubectl scale deployment web --replicas 7")
    with pytest.raises(Conflict, match=r"spec\.replicas"):
        kube.undo(changes)
    assert kube.check(changes[0], force=True).binds
    redo = kube.undo(changes, force=True)
    assert kube.get("deployment", "web")["spec"]["replicas"] == 2
    kube.undo(redo)
    assert kube.get("deployment", "web")["spec"]["replicas"] == 7


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.slow
def test_another_object_of_the_same_name_is_left_alone(kube, existed):
    if existed:
        kube.add(config_map("app", a="0"))
    changes = kube.record("kubectl apply -f -", config_map("app", a="1"))
    kube.by_hand("kubectl delete cm app; kubectl apply -f -", config_map("app", a="1"))
    with pytest.raises(Conflict, match="deleted and made again"):
        kube.undo(changes)
    assert kube.get("configmap", "app")["data"] == {"a": "1"}


@pytest.mark.parametrize("existed", [False, True])
def test_a_write_between_the_check_and_the_undo_is_not_overwritten(kube, existed):
    if existed:
        kube.add(config_map("app", a="0"))
    (change,) = kube.record("kubectl apply -f -", config_map("app", a="1"))
    reversal = kube.check(change)
    kube.by_hand("kubectl apply -f -", config_map("app", a="theirs"))
    with pytest.raises(Conflict):
        compensation_for(change.kind).undo(change, reversal, kube.context)
    assert kube.get("configmap", "app")["data"] == {"a": "theirs"}


def test_a_dry_run_changes_nothing(kube):
    kube.add(config_map("edited", a="0"), config_map("deleted"))
    changes = kube.record("kubectl apply -f -", config_map("edited", a="1"), config_map("new"))
    changes += kube.record("kubectl delete configmap deleted")
    before = kube.get("configmap")["items"]
    for change in changes:
        compensation_for(change.kind).dry_run(change, kube.check(change), kube.context)
    assert (len(changes), kube.get("configmap")["items"]) == (3, before)


@pytest.mark.slow
def test_older_changes_follow_an_object_that_undo_recreated(kube):
    kube.record("kubectl apply -f -", deployment())
    kube.record("kubectl scale deployment web --replicas 3")
    kube.record("kubectl delete deployment web")
    kube.undo(kube.ledger[1:])
    assert kube.get("deployment", "web")["spec"]["replicas"] == 2
    kube.undo(kube.ledger[:1])
    assert kube.get("deployment", "web") is None


@pytest.mark.parametrize("command", ["scale deployment web --replicas 5", "delete deployment web"])
@pytest.mark.slow
def test_the_owners_next_server_side_apply_meets_no_conflict(kube, command):
    apply = "kubectl apply --server-side --field-manager=pipeline -f -"
    kube.by_hand(apply, deployment())
    kube.undo(kube.record(f"kubectl {command}"))
    kube.by_hand(apply, deployment(replicas=4))
    assert kube.get("deployment", "web")["spec"]["replicas"] == 4


def test_settings_that_an_apply_strips_are_saved_shown_and_put_back(kube):
    tuned = deployment(env=[{"name": "POOL", "value": "40"}], resources={"limits": {"cpu": "3"}})
    kube.by_hand("kubectl apply -f -", tuned)
    before = kube.state("deployment", "web")
    (change,) = kube.record("kubectl apply -f -", deployment())
    assert "env" not in container(kube)
    assert "env[POOL]" in change.notes[0] and "limits.cpu" in change.notes[0]
    removed = [line[1:].strip() for line in kube.diff(change).splitlines() if line.startswith("-")]
    assert {'"value": "40"', '"cpu": "3"'} <= set(removed)
    kube.undo([change])
    assert kube.state("deployment", "web") == before


def test_a_delete_that_exits_1_but_took_effect_is_recorded(kube):
    kube.add(config_map("app", a="1"))
    recorder, call = recorder_for("kubectl"), kube.call("kubectl delete configmap app absent")
    intent = recorder.prepare(call, kube.context)
    outcome = recorder.perform(call, intent, kube.context)
    assert (outcome.exit_code, kube.names("configmap")) == (1, [])
    kube.undo(recorder.settle(intent, outcome, kube.context))
    assert kube.get("configmap", "app")["data"] == {"a": "1"}


def test_a_deletion_held_by_a_finalizer_is_recorded_and_waited_for(kube, monkeypatch):
    monkeypatch.setattr(writes, "PATIENCE", 0.2)
    kube.add(config_map("app", {"finalizers": ["example.com/hold"]}, a="1"))
    changes = kube.record("kubectl delete configmap app --wait=false")
    with pytest.raises(DependencyError, match=r"example\.com/hold"):
        kube.undo(changes)
    release = json.dumps({"metadata": {"finalizers": None}})
    kube.by_hand(f"kubectl patch configmap app --type merge -p '{release}'")
    kube.undo(changes)
    assert "deletionTimestamp" not in kube.get("configmap", "app")["metadata"]


def test_a_lost_copy_fails_the_item_and_touches_nothing(kube):
    kube.add(config_map("app", a="0"))
    (change,) = kube.record("kubectl apply -f -", config_map("app", a="1"))
    kube.context.blobs.database.execute("DELETE FROM blobs WHERE ref = ?", change.data["before"])
    with pytest.raises(StoreError):
        kube.undo([change])
    assert kube.get("configmap", "app")["data"] == {"a": "1"}


def test_deleting_what_holds_data_waits_unless_the_task_made_it(kube):
    kube.by_hand("kubectl apply -f -", claim("theirs"), config_map("plain"))
    kube.record("kubectl create -f -", claim("ours"))
    prune = "apply -f - --prune --all --prune-allowlist=core/v1/PersistentVolumeClaim"
    for command in ("delete pvc --all", f"delete ns {kube.namespace}", prune):
        assert "did not make" in kube.intent(f"kubectl {command}", config_map("plain")).gate
    assert "did not make" in kube.intent("kubectl replace --force -f -", claim("theirs")).gate
    assert kube.intent("kubectl delete pvc/ours cm/plain").gate is None


def test_deleting_a_stateful_set_waits_if_its_claims_go_with_it(kube):
    for name, policy in (("keeps", "Retain"), ("drops", "Delete")):
        body = deployment(name, replicas=0) | {"kind": "StatefulSet"}
        body["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": policy}
        kube.plane.api(f"/apis/apps/v1/namespaces/{kube.namespace}/statefulsets", body)
    gate = kube.intent("kubectl delete statefulsets --all").gate
    assert "drops" in gate and "keeps" not in gate


def test_an_empty_claim_is_never_offered_for_one_that_had_a_volume(kube):
    kube.add(claim("data", volumeName="disk-1"))
    (change,) = kube.record("kubectl delete pvc data")
    assert change.reversibility == "manual"
    assert "would be empty" in change.notes[0]


@pytest.fixture
def made(kube):
    """The name of a namespace that the task made, with one object in it."""
    name = unique("made")
    ours = config_map("ours", {"namespace": name})
    kube.record("kubectl apply -f -", manifest("v1", "Namespace", name), ours)
    return name


def test_a_created_namespace_that_holds_others_objects_is_a_conflict(kube, made):
    assert kube.intent(f"kubectl delete namespace {made}").gate is None
    kube.add(config_map("theirs", {"namespace": made}))
    with pytest.raises(Conflict, match=f"holds configmap {made}/theirs"):
        kube.undo(kube.ledger)
    assert kube.names("configmap", made) == ["theirs"]
    assert "theirs" in kube.intent(f"kubectl delete namespace {made}").gate


def test_a_namespace_does_not_take_a_selected_object_whose_own_undo_failed(kube, made):
    namespace = kube.ledger[0]
    reversal = kube.check(namespace, selected=kube.ledger)
    with pytest.raises(DependencyError, match="still holds"):
        compensation_for(namespace.kind).dry_run(namespace, reversal, kube.context)
    assert kube.names("configmap", made) == ["ours"]


@pytest.mark.slow
def test_a_forced_namespace_goes_with_its_contents_and_they_can_come_back(kube, made):
    kube.add(config_map("theirs", {"namespace": made}, a="1"))
    redo = kube.undo(kube.ledger, force=True)
    assert kube.plane.api(f"/api/v1/namespaces/{made}") is None
    kube.undo(redo)
    assert kube.names("configmap", made) == ["ours", "theirs"]


@pytest.mark.slow
def test_a_deleted_namespace_comes_back_with_its_objects(kube):
    kube.add(deployment(), config_map("app", a="1"))
    kube.by_hand("kubectl create secret generic db --from-literal=a=b")
    eventually(lambda: kube.get("serviceaccount", "default"))
    kube.by_hand("""kubectl patch sa default -p '{"imagePullSecrets": [{"name": "db"}]}'""")
    things = [("deployment", "web"), ("configmap", "app"), ("secret", "db")]
    things.append(("serviceaccount", "default"))
    before = [kube.state(*thing) for thing in things]
    changes = kube.record(f"kubectl delete namespace {kube.namespace} --wait=false")
    assert len(changes) == 5
    kube.undo(changes[-1:])
    eventually(lambda: kube.get("serviceaccount", "default"), "the controller's new one")
    kube.undo(changes)
    assert [kube.state(*thing) for thing in things] == before


def test_a_certificate_that_an_injector_writes_is_no_conflict(kube):
    name, kind = unique("hooks"), "ValidatingWebhookConfiguration"
    path = f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s/{name}"

    def hooks(*names):
        """With no rules, so that nothing calls them."""
        hook = {"sideEffects": "None", "admissionReviewVersions": ["v1"]}
        hook["clientConfig"] = {"service": {"namespace": kube.namespace, "name": "none"}}
        every = [hook | {"name": f"{each}.example.com"} for each in names]
        return manifest("admissionregistration.k8s.io/v1", kind, name, webhooks=every)

    def inject(bundle, manager="cainjector"):
        found = kube.plane.api(path)
        for each in found["webhooks"]:
            each["clientConfig"]["caBundle"] = bundle
        kube.by_hand(f"kubectl replace --field-manager {manager} -f -", found)

    made = kube.record("kubectl create -f -", hooks("a"))
    inject("b2xk")
    changed = kube.record("kubectl replace -f -", hooks("a", "b"))
    inject("bmV3")
    kube.undo(changed)
    assert [each["clientConfig"]["caBundle"] for each in kube.plane.api(path)["webhooks"]] == [
        "bmV3"
    ]
    rotate = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "b3Vycw=="}]
    patch = f"kubectl patch {kind} {name} --field-manager script --type json"
    kube.undo(kube.record(f"{patch} -p '{json.dumps(rotate)}'"))
    assert kube.plane.api(path)["webhooks"][0]["clientConfig"]["caBundle"] == "bmV3"
    inject("bWluZQ==", manager="kubectl-edit")
    with pytest.raises(Conflict, match="caBundle"):
        kube.undo(made)
    inject("bmV3")
    kube.undo(made)
    assert kube.plane.api(path) is None
