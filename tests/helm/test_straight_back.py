"""A release goes back in one rollback, or none, as a watch on the API server sees it."""

import os
import random
from dataclasses import replace

import pytest

from backout.compensations.context import Chosen
from backout.compensations.registry import compensation_for
from backout.model.errors import Conflict
from tests.helm.chart import summary
from tests.kubernetes.bench import deployment
from tests.kubernetes.test_straight_back import KINDS, everything, one_write_each

INSTALL = "helm install shop ./shop"
RED = {"shop": {"colour": "red"}}, ["shop"]
helm_4_only = pytest.mark.parametrize("kube", ["helm4"], indirect=True)


def paint(colour):
    return f"helm upgrade shop ./shop --set colour={colour}"


def random_script(rng, kube, edits, force):
    """Upgrades, and if there are `edits`, kubectl calls on the release's Deployment among them."""
    steps = ["helm"] * 3 + ["kubectl"] * 3 * edits
    rng.shuffle(steps)
    for tool in steps:
        colour, size = rng.choice(["red", "BAD", "worse"]), rng.randrange(1, 4)
        values = f"colour={colour},web={size},extra={rng.choice(['true', 'false'])}"
        calls = [
            f"set image deployment/web app=shop:{colour}-hotfix",
            f"scale deployment web --replicas {size * 3 - 3}",
            f"set env deployment/web MODE={colour}",
        ]
        upgrade = f"upgrade shop {kube.folder}/shop {force} --set {values}"
        yield f"{tool} {upgrade if tool == 'helm' else rng.choice(calls)}"


def fields(state):
    (container,) = state["spec"]["template"]["spec"]["containers"]
    return state["spec"]["replicas"], container["image"], container.get("env")


@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("SEEDS", 1))))
def test_a_random_chain_goes_straight_back_and_so_does_its_redo(product, kube, seed):
    helm_4 = kube.by_hand("helm version --short").startswith("v4")
    rng, edits = random.Random(seed), seed % 2 == helm_4
    script, install = (
        [*random_script(rng, kube, edits, "--force-conflicts" * helm_4)],
        f"helm install shop {kube.folder}/shop --set web=1",
    )
    if rng.random() < 0.2:
        script.insert(0, install)
    else:
        kube.by_hand(install)
    script += ["helm uninstall shop"] * (rng.random() < 0.2)
    before = everything(kube)
    product.sh("\n".join(script))
    after, scope = everything(kube), ["all"]
    for start, end in ((after, before), (before, after)):
        with kube.watching(*KINDS) as seen:
            scope = ["--item", product.rollback(*scope)["step"]]
        expected, web = one_write_each(start, end), ("deployment", "web")
        if edits and len(seen.get(web, ())) > 1:
            # Helm writes the chart's fields, and a second write has those of kubectl.
            assert len(seen[web]) == 2 and web in end
            between = fields(seen[web].pop(0))
            allowed = zip(fields(start.get(web, end[web])), fields(end[web]), strict=True)
            assert start is before or all(map(tuple.__contains__, allowed, between))
        assert seen == expected
        if start == end:
            break


def test_fields_that_helms_rollback_leaves_are_removed(kube):
    kube.by_hand(f"{INSTALL} --set web=1,key=old")
    before = kube.state("deployment", "web"), kube.state("secret", "keys")
    kube.undo(kube.record(f"{paint('red')},web=1,key=new,account=true"))
    assert (kube.state("deployment", "web"), kube.state("secret", "keys")) == before


@pytest.mark.slow
def test_a_field_that_an_upgrade_left_behind_is_no_conflict_after_a_redo(kube):
    kube.by_hand(INSTALL)
    changes = kube.record(f"{paint('BAD')},web=1,account=true")
    changes += kube.record(f"{paint('fixed')},web=1")
    after = kube.state("deployment", "web")
    kube.undo(kube.undo(changes))
    assert kube.state("deployment", "web") == after
    kube.undo(changes)
    assert (summary(kube), kube.names("deployment")) == (RED, [])


@helm_4_only
def test_the_plan_for_a_release_that_was_deleted_with_kubectl_warns_and_has_no_conflict(kube):
    kube.by_hand(INSTALL)
    (upgrade,) = kube.record(paint("BAD"))
    (deletion,) = kube.record("kubectl delete configmap shop")
    kube.record("kubectl delete secret -l owner=helm")
    assert not kube.check(upgrade, selected=kube.ledger).done
    context = replace(kube.context, chosen={upgrade.id: [Chosen(upgrade, False)]}.get)
    (note,) = compensation_for(deletion.kind).check(deletion, context, force=False).notes
    assert "the later data.colour" in note
    with pytest.raises(Conflict, match="was uninstalled since"):
        kube.undo([upgrade])
    kube.undo(kube.ledger)
    assert summary(kube) == RED


@helm_4_only
def test_upgrades_that_cancel_out_make_no_revision(kube):
    kube.by_hand(f"{INSTALL} --set colour=red")
    changes = kube.record(paint("BAD")) + kube.record(paint("red"))
    kube.undo(changes)
    assert (summary(kube), len(kube.names("secret"))) == (RED, 3)


@helm_4_only
@pytest.mark.parametrize(
    "theirs",
    [
        paint("theirs"),
        """kubectl patch cm shop -p '{"data": {"colour": "theirs"}}'""",
    ],
)
def test_a_colleagues_change_between_two_upgrades_is_a_conflict(kube, theirs):
    kube.by_hand(INSTALL)
    kube.record(paint("blue"))
    kube.by_hand(theirs)
    kube.record(f"{paint('green')} --force-conflicts")
    with pytest.raises(Conflict):
        kube.undo(kube.ledger)
    assert kube.get("configmap", "shop")["data"] == {"colour": "theirs"}


@helm_4_only
def test_what_a_failed_upgrade_made_helm_forget_is_deleted_too(kube):
    kube.by_hand(INSTALL)
    kube.undo(kube.record(f"{paint('blue')},extra=true") + kube.record(f"{paint('x')},broken=true"))
    assert summary(kube) == RED


@helm_4_only
def test_a_release_that_came_and_went_is_not_deployed_and_frees_its_name(kube):
    changes = kube.record(INSTALL) + kube.record("helm uninstall shop --keep-history")
    with kube.watching("configmap") as seen:
        kube.undo(changes)
    assert (seen, kube.names("secret")) == ({}, [])


@helm_4_only
def test_a_release_is_held_back_while_another_workload_uses_its_config_map(product, kube):
    product.sh(f"helm install shop {kube.folder}/shop; kubectl label configmap shop hot=fix")
    kube.add(deployment("theirs", envFrom=[{"configMapRef": {"name": "shop"}}]))
    edit, release = product.rollback("all", expect=1)["items"]
    user, used = f"deployment {kube.namespace}/theirs", f"configmap {kube.namespace}/shop"
    assert f"held back: {user} (through {used}) uses it" in release["detail"]
    assert "held back" in edit["detail"] and "hot" in kube.state("configmap", "shop")["labels"]
    assert summary(kube) == RED
