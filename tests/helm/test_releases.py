import base64
import json

import pytest

from backout.compensations.helm import undo
from backout.model.errors import BackoutError, Conflict, TargetUnavailable
from backout.testing import plan_all, undo_all
from tests.helm.chart import summary
from tests.kubernetes.bench import (
    claim,
    config_map,
    definition,
    documents,
    in_history,
    manifest,
    owned_by,
    stateful_set,
    unique,
)
from tests.support.isolation import free_port
from tests.support.kubernetes import control_plane

INSTALL = "helm install shop ./shop"
UPGRADE = "helm upgrade shop ./shop --set colour=blue"
RED = {"shop": {"colour": "red"}}, ["shop"]
NOTHING = {}, []


@pytest.mark.slow
def test_a_releases_whole_life_is_undone_step_by_step(kube):
    states = []
    for command in (
        "helm upgrade -i shop ./shop --set web=1",
        f"{UPGRADE},web=2,extra=true",
        "kubectl scale deployment web --replicas 3",
        "helm uninstall shop",
    ):
        states.append((summary(kube), kube.state("deployment", "web")))
        assert len(kube.record(command)) == 1
    assert "checked once" in kube.check(kube.ledger[2], selected=kube.ledger).notes[0]
    with pytest.raises(Conflict, match="was uninstalled since"):
        undo_all(kube.ledger[1:3], kube.context)
    for change in reversed(kube.ledger):
        kube.undo([change])
        assert (summary(kube), kube.state("deployment", "web")) == states.pop()


def test_a_rollback_is_undone_and_its_change_says_that_data_does_not_come_back(kube):
    kube.by_hand(f"{INSTALL}; {UPGRADE}")
    (change,) = kube.record("helm rollback shop 1")
    assert summary(kube) == RED
    assert change.reversibility == "lossy"
    assert "Data does not come back" in change.notes[0]
    kube.undo([change])
    assert kube.get("configmap", "shop")["data"] == {"colour": "blue"}


def test_an_edit_by_hand_is_a_conflict_until_it_is_forced(kube):
    kube.by_hand(INSTALL)
    changes = kube.record(UPGRADE)
    kube.by_hand("""kubectl patch configmap shop -p '{"data": {"colour": "mine"}}'""")
    with pytest.raises(Conflict, match=r"edited by hand.*data\.colour"):
        kube.undo(changes)
    assert kube.get("configmap", "shop")["data"] == {"colour": "mine"}
    kube.undo(changes, force=True)
    assert summary(kube) == RED


@pytest.mark.slow
def test_the_tasks_own_later_edit_is_no_conflict_when_it_is_selected_too(kube):
    kube.by_hand(INSTALL)
    kube.record(UPGRADE)
    kube.record("kubectl label configmap shop a=b")
    with pytest.raises(Conflict):
        kube.check(kube.ledger[0])
    assert not kube.check(kube.ledger[0], selected=kube.ledger).binds
    kube.undo(kube.ledger)
    assert summary(kube) == RED


@pytest.mark.parametrize("colour", ["red", "blue"])
@pytest.mark.slow
def test_an_earlier_edit_by_hand_that_the_upgrade_overwrote_comes_back(kube, colour):
    kube.by_hand(f"{INSTALL} --set web=1; kubectl scale deployment web --replicas 9")
    force = "--force-conflicts" if kube.by_hand("helm version --short").startswith("v4") else ""
    changes = kube.record(f"helm upgrade shop ./shop --set web=1,colour={colour} {force}")
    assert kube.get("deployment", "web")["spec"]["replicas"] == 1
    kube.undo(changes)
    assert (kube.get("deployment", "web")["spec"]["replicas"], summary(kube)) == (9, RED)


@pytest.mark.slow
def test_others_custom_resources_that_go_with_a_release_are_guarded_and_saved(kube):
    group = f"{unique('g')}.example"
    (kube.folder / "shop/templates/widget.yaml").write_text(documents(definition(group)))
    path = f"/apis/{group}/v1/namespaces/{kube.namespace}/widgets/theirs"
    installed = kube.record(INSTALL)
    kube.by_hand(
        f"kubectl wait --for condition=established crd/widgets.{group}; kubectl apply -f -",
        manifest(f"{group}/v1", "Widget", "theirs"),
    )
    with pytest.raises(Conflict, match="would be deleted with widget"):
        kube.undo(installed)
    assert "holds widget" in kube.intent("helm uninstall shop").gate
    uninstalled = kube.record("helm uninstall shop --wait")
    assert kube.plane.api(path) is None
    kube.undo(uninstalled)
    assert kube.plane.api(path)


@pytest.mark.slow
def test_a_failed_upgrade_is_recorded_and_undone(kube):
    kube.by_hand(INSTALL)
    (change,) = kube.record(f"{UPGRADE},extra=true,broken=true")
    assert change.label.endswith("failed")
    kube.undo([change])
    assert summary(kube) == RED
    assert json.loads(kube.by_hand("helm status shop -o json"))["info"]["status"] == "deployed"


@pytest.mark.slow
def test_a_revision_that_the_upgrade_pruned_is_put_back_first(kube):
    kube.by_hand(INSTALL)
    changes = kube.record(UPGRADE)
    kube.by_hand("kubectl delete secret sh.helm.release.v1.shop.v1")
    kube.undo(changes)
    assert summary(kube) == RED


@pytest.mark.parametrize("flags", ["", "--keep-history"])
@pytest.mark.slow
def test_a_reinstalled_release_has_its_history_and_can_be_upgraded(kube, flags):
    kube.by_hand(f"{INSTALL}; {UPGRADE}")
    kube.undo(kube.record(f"helm uninstall shop {flags}"))
    assert kube.get("configmap", "shop")["data"] == {"colour": "blue"}
    kube.by_hand("helm upgrade shop ./shop --set colour=green; helm rollback shop 1")
    assert summary(kube) == RED


@pytest.mark.slow
def test_reinstalling_does_not_overwrite_someone_elses_object(kube):
    kube.by_hand(INSTALL)
    changes = kube.record("helm uninstall shop")
    kube.add(config_map("shop", colour="theirs"))
    with pytest.raises(Conflict, match="made by someone else"):
        kube.undo(changes)
    assert summary(kube) == ({"shop": {"colour": "theirs"}}, [])


def test_an_upgrade_that_dropped_a_kept_object_never_leaves_the_release_failed(kube):
    kube.by_hand(f"{INSTALL} --set kept=true")
    before, changes = summary(kube), kube.record(UPGRADE)
    if kube.by_hand("helm version --short").startswith("v3"):
        upgraded = summary(kube), kube.names("secret")
        with pytest.raises(Conflict, match=r"/kept exists, but is not in revision 2"):
            kube.undo(changes, force=True)
        assert (summary(kube), kube.names("secret")) == upgraded
        kube.by_hand("helm get values shop --revision 1 -o yaml | helm upgrade shop ./shop -f -")
    else:
        kube.by_hand("""kubectl patch configmap kept -p '{"data": {"a": "theirs"}}'""")
        with pytest.raises(Conflict, match="kept, which was edited"):
            kube.undo(changes)
    kube.undo(changes, force=True)
    assert summary(kube) == before


def test_an_install_that_took_over_an_object_is_never_uninstalled(kube):
    kube.add(config_map("shop", colour="red"))
    (change,) = kube.record(f"{INSTALL} --take-ownership")
    assert change.reversibility == "manual"
    assert "existed before" in change.notes[0]


@pytest.mark.slow
def test_what_uninstall_leaves_behind_goes_too(kube):
    group = f"{unique('g')}.example"
    (kube.folder / "shop/crds").mkdir()
    (kube.folder / "shop/crds/widget.yaml").write_text(documents(definition(group)))
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{group}"
    changes = kube.record(f"{INSTALL} --set hook=true")
    assert kube.plane.api(path) and kube.get("configmap", "hook")
    kube.undo(changes)
    assert (summary(kube), kube.plane.api(path)) == (NOTHING, None)


@pytest.mark.slow
def test_a_namespace_that_the_install_made_goes_too(kube):
    name = unique("made")
    changes = kube.record(f"{INSTALL} -n {name} --create-namespace --set web=1")
    assert not kube.check(changes[0], selected=changes).binds
    kube.undo(changes)
    assert kube.plane.api(f"/api/v1/namespaces/{name}") is None


@pytest.mark.slow
def test_a_generated_name_is_undone(kube):
    changes = kube.record("helm install ./shop --generate-name")
    assert summary(kube) != NOTHING
    kube.undo(changes)
    assert summary(kube) == NOTHING


@pytest.mark.slow
def test_releases_kept_in_config_maps(kube):
    kube.env["HELM_DRIVER"] = "configmap"
    kube.by_hand(INSTALL)
    changes = kube.record("helm uninstall shop")
    del kube.env["HELM_DRIVER"]
    kube.undo(changes)
    assert "sh.helm.release.v1.shop.v2" in kube.names("configmap")
    assert (kube.get("configmap", "shop")["data"], kube.names("secret")) == ({"colour": "red"}, [])


@pytest.mark.slow
def test_deleting_a_claim_that_the_task_did_not_make_waits(kube):
    kube.by_hand(f"{INSTALL}; {UPGRADE},claim=true")
    for command in ("helm uninstall shop", "helm rollback shop", UPGRADE):
        assert "persistentvolumeclaim" in kube.intent(command).gate
    assert kube.intent(f"{UPGRADE},claim=true").gate is None
    assert len(kube.names("secret")) == 2


@pytest.mark.slow
def test_uninstalling_the_tasks_own_release_does_not_wait(kube):
    (change,) = kube.record(f"{INSTALL} --set claim=true")
    assert "with the data" in change.notes[1]
    assert kube.intent("helm uninstall shop").gate is None


def test_values_stay_out_of_history_and_secrets_out_of_diffs(kube):
    kube.by_hand(f"{INSTALL} --set password=first-hunter2")
    kube.record(f"{UPGRADE},password=second-hunter2")
    kube.record("helm uninstall shop")
    shown = in_history(kube.ledger) + "".join(map(kube.diff, kube.ledger))
    assert '+    "colour": "blue"' in shown
    for value in ("first-hunter2", "second-hunter2"):
        assert value not in shown
        assert base64.b64encode(value.encode()).decode() not in shown


@pytest.mark.parametrize("command", [UPGRADE, "helm uninstall shop", "helm install more ./shop"])
@pytest.mark.slow
def test_the_manual_command_does_the_undo_when_pasted(kube, command):
    kube.by_hand(INSTALL)
    (change,) = kube.record(command)
    kube.by_hand(f"kubectl config unset current-context; unset KUBECONFIG; {change.manual_command}")
    assert summary(kube) == RED


@pytest.mark.slow
def test_after_a_context_switch_helm_acts_on_the_recorded_cluster_or_not_at_all(kube):
    changes = kube.record(INSTALL)
    ours = kube.kubeconfig.read_text()
    with control_plane() as other:
        other.api("/api/v1/namespaces", {"metadata": {"name": kube.namespace}})
        kube.kubeconfig.write_text(json.dumps(other.config(namespace=kube.namespace)))
        kube.by_hand(INSTALL)
        with pytest.raises(TargetUnavailable):
            kube.undo(changes)
        kube.kubeconfig.write_text(ours)
        kube.env |= {"KUBECONFIG": str(other.kubeconfig), "HELM_KUBEAPISERVER": other.server}
        undo_all(changes, kube.context)
        assert summary(kube) == NOTHING
        assert other.api(f"{kube.path('configmap')}/shop")


def test_reads_pass_and_unknown_writes_are_listed(kube):
    for command in ("-n x list", "template ./shop", "install a ./shop --dry-run", "repo update"):
        assert kube.intent(f"helm {command}") is None
    for command in ("test shop", "push a.tgz oci://127.0.0.1/a", "secrets upgrade a b"):
        (change,) = kube.record(f"helm {command}", run="never")
        assert change.reversibility == "manual"


def test_with_the_cluster_down_the_call_fails_with_helms_own_error(kube):
    intent = kube.intent(f"{INSTALL} --kube-apiserver https://127.0.0.1:{free_port()}")
    assert intent.gate is None
    assert "unreachable" in intent.failure[1]


def test_a_release_whose_records_are_gone_is_not_undone_while_its_objects_remain(kube):
    changes = kube.record(INSTALL)
    kube.by_hand("kubectl delete secret sh.helm.release.v1.shop.v1")
    with pytest.raises(Conflict, match=r"configmap .*/shop remains"):
        kube.undo(changes)


def test_the_read_back_is_of_the_objects_and_not_of_helms_records(kube, monkeypatch):
    kube.by_hand(INSTALL)
    changes, helm = kube.record(UPGRADE), undo._helm

    def overtaken(*arguments):
        helm(*arguments)
        if "--dry-run" not in arguments:
            kube.by_hand("""kubectl patch configmap shop -p '{"data": {"colour": "blue"}}'""")

    monkeypatch.setattr(undo, "_helm", overtaken)
    for _ in ("the undo", "a second try, which finds Helm's part done"):
        with pytest.raises(BackoutError, match=r"has another data\.colour"):
            kube.undo(changes)


def test_a_release_that_is_named_after_two_dashes_is_recorded(kube):
    kube.by_hand(INSTALL)
    changes = kube.record("helm uninstall -- shop")
    assert summary(kube) == NOTHING
    kube.undo(changes)
    assert summary(kube) == RED


@pytest.mark.slow
def test_someones_dependent_of_a_releases_object_is_a_conflict(kube):
    changes = kube.record(INSTALL)
    kube.add(config_map("bobs", owned_by(kube.get("configmap", "shop")), a="1"))
    with pytest.raises(Conflict, match=r"would take configmap .*/bobs"):
        kube.undo(changes)
    assert kube.names("configmap") == ["bobs", "shop"]
    kube.undo(kube.undo(changes, force=True))
    assert kube.get("configmap", "bobs")["data"] == {"a": "1"}


@pytest.mark.slow
def test_claims_that_would_go_with_a_releases_stateful_set_are_a_conflict(kube):
    body = stateful_set("db", "SIZE", whenDeleted="Delete", whenScaled="Delete")
    template = json.dumps(body).replace('"SIZE"', "{{ .Values.size }}")
    (kube.folder / "shop/templates/db.yaml").write_text(f"# db\n{template}\n")
    kube.add(claim("data-db-0"), claim("data-db-1"))
    installed = kube.record(f"{INSTALL} --set size=1")
    with pytest.raises(Conflict, match=r"would take .*/data-db-0"):
        kube.undo(installed)
    with pytest.raises(Conflict, match=r"would take [^,]*/data-db-1 with"):
        kube.undo(kube.record(f"{UPGRADE},size=2"))
    assert kube.by_hand("kubectl get statefulset db -o jsonpath={.spec.replicas}") == "2"


@pytest.mark.slow
def test_one_plan_forces_two_upgrades_over_an_edit_by_hand(kube):
    kube.by_hand(f"{INSTALL} --set web=1")
    changes = kube.record(f"{UPGRADE},web=1") + kube.record(f"{UPGRADE},web=2")
    kube.by_hand("kubectl set env deployment/web THEIRS=1")
    plan = plan_all(changes, kube.context, force=True)
    undo_all(changes, kube.context, force=True, plan=plan)
    assert summary(kube) == RED
