"""Changes to one object go back in one write, or none, as a watch on the API server sees it."""

import json
import os
import random
import shlex

import pytest

from backout.model.errors import Conflict, DependencyError
from tests.kubernetes.bench import config_map, deployment, manifest, unique

KINDS = ("deployment", "configmap")


def random_script(rng):
    """Ten calls on a Deployment and a ConfigMap that exist, and on one of each that does not."""
    exists = {("deployment", "web"), ("configmap", "app")}
    things = sorted({*exists, ("deployment", "new"), ("configmap", "new")})
    for kind, name in rng.choices(things, weights=(2, 1, 1, 3), k=10):
        value, size = rng.choice(["1", "BAD", "worse"]), rng.randrange(3)
        body = config_map(name, mode=value)
        edits = [f"patch configmap {name} -p '{json.dumps({'data': {rng.choice('ab'): value}})}'"]
        if kind == "deployment":
            body = deployment(name, size, image=f"shop:{value}")
            edits = [
                f"set image deployment/{name} app=shop:{value}",
                f"scale deployment {name} --replicas {size}",
                f"set env deployment/{name} MODE={value}",
            ]
        piped = f"-f - <<< {shlex.quote(json.dumps(body))}"
        edits += [f"label {kind} {name} --overwrite tier={value}", f"apply {piped}"]
        edits += [f"replace --force {piped}", f"delete {kind} {name}"]
        call = rng.choice(edits) if (kind, name) in exists else f"create {piped}"
        exists = exists - {(kind, name)} if call.startswith("delete") else exists | {(kind, name)}
        yield f"kubectl {call}"


def everything(kube):
    return {(kind, name): each for kind in KINDS for name, each in kube.states(kind).items()}


def one_write_each(start, end):
    return {key: [end.get(key)] for key in start | end if start.get(key) != end.get(key)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 2))))
def test_a_random_chain_goes_straight_back_and_so_does_its_redo(product, kube, seed):
    kube.add(deployment(), config_map("app", mode="1"))
    before = everything(kube)
    product.sh("\n".join(random_script(random.Random(seed))))
    after = everything(kube)
    with kube.watching(*KINDS) as seen:
        report = product.rollback("all")
    assert seen == one_write_each(after, before)
    with kube.watching(*KINDS) as seen:
        product.rollback("--item", report["step"])
    assert seen == one_write_each(before, after)


def test_changes_that_cancel_out_write_no_value_but_give_the_fields_back(kube):
    apply = "kubectl apply --server-side --field-manager=pipeline -f -"
    kube.by_hand(apply, deployment(replicas=1))
    for image, replicas in (("BAD", 0), ("1", 1)):
        kube.record(f"kubectl set image deployment/web app=shop:{image}")
        kube.record(f"kubectl scale deployment web --replicas {replicas}")
    with kube.watching("deployment") as seen:
        kube.undo(kube.ledger)
    assert seen == {}
    kube.by_hand(apply, deployment(replicas=4, image="shop:2"))


def write(**data):
    return f"kubectl patch configmap app -p '{json.dumps({'data': data})}'"


@pytest.mark.parametrize("last", [write(a="2", b="ours"), "kubectl delete configmap app"])
def test_a_colleagues_change_to_another_field_in_between_survives(kube, last):
    kube.add(config_map("app", a="0", b="0"))
    kube.record(write(a="1"))
    kube.by_hand(write(b="theirs"))
    kube.record(last)
    with kube.watching("configmap") as seen:
        kube.undo(kube.ledger)
    assert [each["data"] for each in seen["configmap", "app"]] == [{"a": "0", "b": "theirs"}]


@pytest.mark.parametrize("existed", [True, False])
@pytest.mark.parametrize("last", [write(a="2"), "kubectl delete configmap app"])
def test_a_colleagues_change_to_the_same_field_in_between_is_a_conflict(kube, existed, last):
    if existed:
        kube.add(config_map("app", a="0"))
    kube.record("kubectl apply -f -", config_map("app", a="1"))
    kube.by_hand(write(a="theirs"))
    kube.record(last)
    with pytest.raises(Conflict):
        kube.undo(kube.ledger)
    assert kube.get("configmap", "app")["data"] == {"a": "theirs"}


def test_force_joins_over_a_colleagues_change_and_says_so(product, kube):
    kube.add(config_map("app", a="0"))
    product.sh(write(a="1"))
    kube.by_hand(write(a="theirs"))
    product.sh(write(a="2"))
    with kube.watching("configmap") as seen:
        report = product.rollback("all", "--force", "1.1")
    assert [each["data"] for each in seen["configmap", "app"]] == [{"a": "0"}]
    assert "changed between the steps (data.a)" in json.dumps(report)


@pytest.mark.parametrize("immutable", [False, True])
def test_a_replaced_object_goes_back_in_place_if_the_server_allows(kube, immutable):
    made = kube.record("kubectl create -f -", config_map("app", a="0"))
    replacement = config_map("app", a="1") | {"immutable": immutable}
    replaced = kube.record("kubectl replace --force -f -", replacement)
    with kube.watching("configmap") as seen:
        kube.undo(replaced)
    states = [each and each["data"] for each in seen["configmap", "app"]]
    assert states == [None] * immutable + [{"a": "0"}]
    kube.undo(made)
    assert kube.names("configmap") == []


@pytest.mark.parametrize("owner", ["ours", "theirs"])
def test_a_namespace_that_came_and_went_returns_only_for_what_others_had_in_it(kube, owner):
    name = unique("made")
    kube.record("kubectl create -f -", manifest("v1", "Namespace", name))
    make = kube.record if owner == "ours" else kube.by_hand
    make("kubectl create -f -", config_map("app", {"namespace": name}))
    kube.record(f"kubectl delete namespace {name} --wait=false")
    if owner == "ours":
        assert kube.undo(kube.ledger) == []
    else:
        with pytest.raises(DependencyError, match="holds configmap"):
            kube.undo(kube.ledger)
        assert kube.names("configmap", name) == ["app"]
