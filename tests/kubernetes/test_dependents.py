"""Kubernetes' own deletions after an undo take nothing that holds data or is someone else's."""

import json

import pytest

from backout.compensations.registry import compensation_for
from backout.compensations.shared.by_hand import finishing_command
from backout.model.errors import Conflict, FirmConflict
from backout.testing import plan_all, undo_all
from tests.kubernetes.bench import (
    claim,
    config_map,
    deployment,
    manifest,
    owned_by,
    stateful_set,
    unique,
)
from tests.support.isolation import eventually

pytestmark = pytest.mark.slow


def refused(kube, change, why):
    """It is a conflict, and no command is offered that would do the same harm."""
    with pytest.raises(Conflict, match=why) as caught:
        kube.undo([change])
    assert finishing_command(compensation_for(change.kind), change, caught.value) is None


@pytest.mark.parametrize("controller", [False, True])
def test_someones_dependent_is_a_conflict_that_force_binds_and_saves(kube, controller):
    (change,) = kube.record("kubectl create configmap parent")
    parent = kube.get("configmap", "parent")
    kube.add(config_map("bobs", owned_by(parent, controller=controller), a="1"))
    refused(kube, change, "configmap .*/bobs")
    plan = plan_all([change], kube.context, force=True)
    kube.add(config_map("late", owned_by(kube.get("configmap", "bobs"))))
    with pytest.raises(FirmConflict):
        undo_all([change], kube.context, force=True, plan=plan)
    assert kube.names("configmap") == ["bobs", "late", "parent"]
    redo = kube.undo([change], force=True)
    eventually(lambda: kube.names("configmap") == [])
    assert kube.context.blobs.get_json(redo[0].data["before"])["data"] == {"a": "1"}


def test_a_dependent_of_a_cluster_wide_object_is_a_conflict(kube):
    name = unique("role")
    (change,) = kube.record(f"kubectl create clusterrole {name} --verb get --resource pods")
    role = kube.plane.api(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{name}")
    kube.add(config_map("bobs", owned_by(role)))
    refused(kube, change, "bobs")
    assert kube.names("configmap") == ["bobs"]


def test_a_dependent_that_has_another_owner_or_is_undone_too_is_no_conflict(kube):
    kube.add(config_map("other"))
    kube.record("kubectl create configmap parent")
    parent, other = (kube.get("configmap", name) for name in ("parent", "other"))
    kube.add(config_map("shared", owned_by(parent, other)))
    kube.record("kubectl create -f -", config_map("ours", owned_by(parent)))
    assert kube.check(kube.ledger[0], selected=kube.ledger).notes == ()
    kube.undo(kube.ledger)
    assert kube.names("configmap") == ["other", "shared"]


def test_a_controllers_own_pods_go_but_not_a_pod_that_it_adopted(kube):
    (own,) = kube.record("kubectl create -f -", deployment())
    eventually(lambda: len(kube.names("pod")) == 2)
    kube.undo([own])
    eventually(lambda: kube.names("pod") == [])
    kube.by_hand("kubectl run bobs --image shop:1 --labels app=web")
    (adopting,) = kube.record(
        "kubectl create -f -", deployment(replicas=1) | {"kind": "ReplicaSet"}
    )
    eventually(lambda: kube.get("pod", "bobs")["metadata"].get("ownerReferences"))
    refused(kube, adopting, "pod .*/bobs")
    assert kube.names("pod") == ["bobs"]


def test_a_stateful_sets_claims_are_a_conflict_only_if_they_would_go(kube):
    kube.add(claim("data-drops-0"), claim("data-keeps-0"), claim("data-drops-not"))
    (drops,) = kube.record("kubectl create -f -", stateful_set("drops", 1, whenDeleted="Delete"))
    (keeps,) = kube.record("kubectl create -f -", stateful_set("keeps", 1, whenScaled="Delete"))
    refused(kube, drops, "holds persistentvolumeclaim [^ ]*/data-drops-0, which")
    kube.undo([keeps])
    assert kube.by_hand("kubectl get statefulsets -o name") == "statefulset.apps/drops\n"


def test_the_claims_that_scaling_back_down_would_delete_are_a_conflict(kube):
    claims = (claim(f"data-db-{number}") for number in range(2))
    kube.by_hand("kubectl create -f -", stateful_set("db", 1, whenScaled="Delete"), *claims)
    (change,) = kube.record("kubectl scale statefulset db --replicas 3")
    refused(kube, change, "delete persistentvolumeclaim [^ ]*/data-db-1, with the data")
    replicas = "kubectl get statefulset db -o jsonpath={.spec.replicas}"
    assert kube.by_hand(replicas) == "3"
    kube.undo([change], force=True)
    assert kube.by_hand(replicas) == "1"


def test_an_object_is_not_given_back_to_an_owner_that_is_gone(kube):
    kube.add(config_map("parent"))
    kube.add(config_map("child", owned_by(kube.get("configmap", "parent"))))
    free = json.dumps({"metadata": {"ownerReferences": None}})
    (change,) = kube.record(f"kubectl patch configmap child --type merge -p '{free}'")
    assert kube.check(change).notes == ()
    kube.by_hand("kubectl delete configmap parent")
    refused(kube, change, "earlier owner")
    assert "ownerReferences" not in kube.get("configmap", "child")["metadata"]


def test_a_role_that_may_not_list_every_type_undoes_and_is_told(kube):
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}
    kube.by_hand(
        "kubectl create -f -; kubectl create rolebinding maps --role maps --user developer",
        manifest("rbac.authorization.k8s.io/v1", "Role", "maps", rules=[rule]),
    )
    kube.log_in({"token": kube.plane.tokens["developer"]})
    (change,) = kube.record("kubectl create configmap ours")
    assert "Backout may not list those" in kube.check(change).notes[0]
    kube.undo([change])
    assert kube.names("configmap") == []
