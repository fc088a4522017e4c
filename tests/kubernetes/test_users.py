"""An undo deletes nothing that an object which stays still names."""

from dataclasses import replace

import pytest

from backout.compensations.registry import compensation_for
from tests.kubernetes.bench import claim, config_map, definition, deployment, documents, manifest
from tests.support.isolation import eventually

RBAC = "rbac.authorization.k8s.io"
USES_APP = {"envFrom": [{"configMapRef": {"name": "app"}}]}


def users(kube, change):
    found = compensation_for(change.kind).users(change, replace(kube.context, memo={}))
    return [each.title.replace(f"{kube.namespace}/", "") for each in found]


def test_each_kind_of_user_is_found_but_no_pod_or_old_replica_set(kube):
    port = {"ports": [{"port": 80}]}
    changes = kube.record(
        "kubectl create -f -",
        *(config_map(name) for name in ("app", "unused")),
        *(manifest("v1", kind, "app") for kind in ("Secret", "ServiceAccount")),
        claim("app"),
        manifest("v1", "Service", "app", spec=port),
        manifest(f"{RBAC}/v1", "Role", "app"),
    )
    web = deployment(replicas=1, **USES_APP)
    web["spec"]["template"]["spec"] |= {
        "serviceAccountName": "app",
        "imagePullSecrets": [{"name": "app"}],
        "volumes": [{"name": "unused", "persistentVolumeClaim": {"claimName": "app"}}],
    }
    kube.add(web)
    kube.by_hand(
        "kubectl create ingress door --rule=/=app:80; kubectl create rolebinding may --role app"
    )
    eventually(lambda: kube.names("pod"))
    workload = ["deployment web"]
    expected = [workload, [], workload, workload, workload, ["ingress door"], ["rolebinding may"]]
    assert [users(kube, change) for change in changes] == expected
    kube.by_hand("kubectl replace -f -", deployment(replicas=1))
    assert [users(kube, change) for change in changes[:5]] == [[]] * 5


@pytest.mark.parametrize("whose", ["a colleague's", "kept", "selected"])
def test_a_config_map_goes_only_after_its_user_has_let_go(product, kube, whose):
    kube.add(deployment())
    product.sh("kubectl create configmap app --from-literal A=1")
    use = "kubectl set env deployment/web --from configmap/app"
    (kube.by_hand if whose == "a colleague's" else product.sh)(use)
    if whose == "selected":
        product.sh("kubectl label configmap app newest=yes")
        since = kube.get("configmap")["metadata"]["resourceVersion"]
        product.rollback("all")
        (deletion,) = kube.plane.events(kube.path("configmap"), since)
        freed = next(
            each["object"]
            for each in kube.plane.events(kube.path("deployment"), since)
            if "configMapKeyRef" not in str(each["object"]["spec"])
        )
        first, second = (int(o["metadata"]["resourceVersion"]) for o in (freed, deletion["object"]))
        assert first < second
        return
    if whose == "kept":
        product("keep", "2.1")
    report = product.rollback("--item", "1.1", expect=1)
    (item,) = (each for each in report["items"] if each["selected"])
    assert "held back" in item["detail"] and f"deployment {kube.namespace}/web" in item["detail"]
    assert ("2.1" in item["detail"], kube.names("configmap")) == (whose == "kept", ["app"])
    product.rollback("--item", "1.1", "--force", "1.1")
    assert kube.names("configmap") == []


def test_a_key_is_used_only_by_what_requires_it(kube):
    def variable(key, **more):
        source = {"configMapKeyRef": {"name": "app", "key": key, **more}}
        return [{"name": "A", "valueFrom": source}]

    mounts = deployment("mounts", 0)
    volume = {"name": "v", "configMap": {"name": "app", "items": [{"key": "new", "path": "p"}]}}
    mounts["spec"]["template"]["spec"]["volumes"] = [volume]
    kube.add(config_map("app", old="1"), mounts, deployment("needs", 0, env=variable("new")))
    kube.add(deployment("other", 0, env=variable("old")))
    kube.add(deployment("optional", 0, env=variable("new", optional=True)))
    (change,) = kube.record("""kubectl patch cm app -p '{"data": {"new": "1"}}'""")
    assert change.reverse.startswith("remove data.new of")
    through = "(through key new of configmap app)"
    assert users(kube, change) == [f"deployment {name} {through}" for name in ("mounts", "needs")]


def test_the_plan_warns_of_a_reference_to_what_is_gone(kube):
    kube.add(config_map("app", A="1"), deployment(replicas=0, **USES_APP))
    (change,) = kube.record("kubectl replace -f -", deployment(replicas=0))
    assert kube.check(change).notes == ()
    deletion = kube.record("kubectl delete configmap app")
    assert f"missing now: configmap {kube.namespace}/app" in kube.check(change).notes[0]
    assert kube.check(change, selected=deletion).notes == ()


def test_a_snapshot_is_a_backup_and_starts_unticked(product, kube):
    group = "snapshot.storage.k8s.io"
    types = definition(group, "VolumeSnapshot")
    types["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    kube.by_hand(
        f"kubectl apply -f -; kubectl wait --for condition=established crd/volumesnapshots.{group}",
        types,
    )
    source = {"source": {"persistentVolumeClaimName": "data"}}
    snapshot = manifest(f"{group}/v1", "VolumeSnapshot", "safe", spec=source)
    (product.workspace / "all.yaml").write_text(documents(snapshot, config_map("app")))
    product.sh("kubectl create -f all.yaml")
    product.rollback("infra")
    path = f"/apis/{group}/v1/namespaces/{kube.namespace}/volumesnapshots/safe"
    assert kube.plane.api(path) and kube.names("configmap") == []
    kube.add(claim("data"))
    (made,) = kube.record("kubectl create -f -", snapshot | {"metadata": {"name": "other"}})
    (deleted,) = kube.record("kubectl delete pvc data --wait=false")
    assert made.ties.backup_of == (deleted.id,)
