"""What a forced plan binds, what is read back, and which command a failure offers."""

import pytest

from backout.compensations.kubernetes.cluster import Cluster, ServerRefused
from backout.compensations.registry import compensation_for
from backout.compensations.shared.by_hand import finishing_command
from backout.compensations.shared.drift import hold_to_plan
from backout.model.errors import BackoutError, Conflict, DependencyError, FirmConflict
from backout.testing import plan_all, undo_all
from tests.kubernetes.bench import config_map, definition, deployment, manifest, unique
from tests.support.isolation import eventually


def set_key(key, value):
    return f"""kubectl patch configmap app -p '{{"data": {{"{key}": "{value}"}}}}'"""


def test_what_changes_by_itself_does_not_fail_a_forced_plan(kube):
    name = unique("made")
    changes = kube.record(f"kubectl create namespace {name}")
    kube.by_hand(f"kubectl create -n {name} -f -", deployment())

    def renew(second):
        spec = {"renewTime": f"2030-01-01T00:00:0{second}.000000Z"}
        lease = manifest("coordination.k8s.io/v1", "Lease", "leader", spec=spec)
        kube.by_hand(f"kubectl apply -n {name} -f -", lease)

    renew(1)
    plan = plan_all(changes, kube.context, force=True)
    renew(2)
    scale = f'kubectl patch deployment web -n {name} -p \'{{"spec": {{"replicas": 3}}}}\''
    kube.by_hand(f"{scale} --field-manager kube-controller-manager")
    hold_to_plan(plan[0], kube.check(changes[0], force=True), forced=True)
    kube.by_hand(f"kubectl set image deployment/web -n {name} app=shop:theirs")
    with pytest.raises(FirmConflict, match="changed after the plan"):
        undo_all(changes, kube.context, force=True, plan=plan)
    assert kube.names("deployment", name) == ["web"]


def test_forcing_several_changes_to_one_object_goes_through(kube):
    changes = kube.record("kubectl create configmap app --from-literal=a=1")
    changes += kube.record(set_key("a", "2")) + kube.record(set_key("a", "3"))
    kube.by_hand(set_key("b", "theirs"))
    undo_all(changes, kube.context, force=True, plan=plan_all(changes, kube.context, force=True))
    assert kube.names("configmap") == []


def test_a_forced_namespace_spares_a_selected_object_whose_undo_failed(kube):
    name = unique("made")
    [namespace] = kube.record(f"kubectl create namespace {name}")
    [ours] = kube.record(f"kubectl create configmap app -n {name}")
    kube.add(config_map("theirs", {"namespace": name}))
    with pytest.raises(Conflict) as caught:
        kube.check(namespace, selected=[ours])
    compensation = compensation_for(namespace.kind)
    assert finishing_command(compensation, namespace, caught.value) is None
    reversal = kube.check(namespace, force=True, selected=[ours])
    with pytest.raises(DependencyError, match=f"still holds configmap {name}/app\\."):
        compensation.dry_run(namespace, reversal, kube.context)


def test_a_recreated_object_is_compared_with_the_saved_one(kube, monkeypatch):
    kube.add(config_map("app", a="1"))
    changes, create = kube.record("kubectl delete configmap app"), Cluster.create

    def mutated(cluster, body, **options):
        return create(cluster, body | {"data": {"a": "rewritten"}}, **options)

    monkeypatch.setattr(Cluster, "create", mutated)
    with pytest.raises(BackoutError, match=r"reads back with another data\.a"):
        kube.undo(changes)


def test_an_object_whose_version_is_no_longer_served_is_not_called_gone(kube):
    group = f"{unique('shop')}.example.com"
    widgets = definition(group)
    [first] = widgets["spec"]["versions"]
    widgets["spec"]["versions"].append({**first, "name": "v2", "storage": False})
    wait = f"kubectl wait --for condition=established crd/widgets.{group}"
    kube.by_hand(f"kubectl apply -f -; {wait}", widgets)
    changes = kube.record("kubectl apply -f -", manifest(f"{group}/v1", "Widget", "w"))
    first["served"] = False
    kube.by_hand("kubectl apply -f -", widgets)
    eventually(lambda: kube.plane.api(f"/apis/{group}/v1") is None)
    with pytest.raises(FirmConflict, match=f"still exists, but as {group}/v2"):
        kube.undo(changes)


def test_the_call_that_failed_is_offered_again_only_for_lack_of_rights(kube):
    kube.add(config_map("app", a="1"))
    [change] = kube.record(set_key("a", "2"))
    compensation, reversal = compensation_for(change.kind), kube.check(change)
    invalid, forbidden = (
        ServerRefused(422, "data: immutable"),
        ServerRefused(403, '"app" is forbidden'),
    )
    assert finishing_command(compensation, change, invalid, reversal) is None
    kube.by_hand(finishing_command(compensation, change, forbidden, reversal))
    assert kube.get("configmap", "app")["data"] == {"a": "1"}
