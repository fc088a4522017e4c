from dataclasses import replace

import pytest

from backout.model.errors import Conflict, TargetUnavailable

pytestmark = pytest.mark.slow

ORDERS = "projects/shop/topics/orders"


def test_undo_keeps_to_the_recorded_project_and_zone_after_the_user_switches(gcloud):
    theirs = [
        "projects/shop/zones/europe-west1-b/disks/data",
        "projects/other/zones/us-east1-b/disks/data",
    ]
    gcloud.resources.update({name: {"name": "data"} for name in theirs})
    (made,) = gcloud.step("compute disks create --size 200GB data --zone us-east1-b")
    assert len(gcloud.resources) == 3
    gcloud.emulator.env(gcloud.env, project="other")
    gcloud.undo()
    assert list(gcloud.resources) == theirs

    gcloud.resources["projects/shop/zones/us-east1-b/disks/data"] = {
        **made.data["after"],
        "id": "7",
    }
    with pytest.raises(Conflict, match="made again"):
        gcloud.undo()
    gcloud.by_hand(made.manual_command, gcloud.scrubbed())
    assert list(gcloud.resources) == theirs


def test_creates_in_a_row_share_their_settings_until_those_change(gcloud):
    def target():
        return gcloud.prepare("pubsub topics create orders").saved["target"]["identity"]

    started = []
    assert target() == {"project": "shop"}
    gcloud.context = replace(gcloud.context, started=started.append)
    assert (target(), len(started)) == ({"project": "shop"}, 1)
    gcloud.emulator.env(gcloud.env, project="other")
    assert target() == {"project": "other"}


def test_a_create_of_something_that_existed_or_that_a_colleague_won_is_never_deleted(gcloud):
    gcloud.resources[ORDERS] = {"name": ORDERS}
    line = "pubsub topics create orders refunds"
    intent = gcloud.prepare(line)
    gcloud.resources["projects/shop/topics/refunds"] = {"name": "projects/shop/topics/refunds"}
    code, (found,) = gcloud.finish(line, intent)
    assert (code, found.reversibility) == (1, "manual")
    assert found.label == "may have created pubsub topics refunds"


def test_an_update_keeps_the_earlier_description_and_the_tasks_own_is_no_conflict(gcloud):
    gcloud.step("pubsub topics create orders --labels=tier=gold")
    (updated,) = gcloud.step("pubsub topics update orders --update-labels tier=tin")
    assert updated.reversibility == "manual"
    assert '-    "tier": "gold"' in updated.data["details"]
    assert gcloud.prepare("pubsub topics delete orders").gate is None
    gcloud.undo()
    assert gcloud.resources == {}


def test_a_delete_of_an_older_resource_waits_and_is_recorded_though_it_exits_1(gcloud):
    gcloud.resources[ORDERS] = {"name": ORDERS, "labels": {"tier": "gold"}}
    gcloud.emulator.fails_after_deleting = True
    line = "--quiet pubsub topics delete orders"
    intent = gcloud.prepare(line)
    assert "pubsub topics orders, which this task did not make" in intent.gate
    code, (found,) = gcloud.finish(line, intent)
    assert (code, found.label) == (1, "deleted pubsub topics orders")
    assert found.reversibility == "irreversible" and "gold" in found.data["details"]


def test_a_refused_read_proves_nothing_and_bad_credentials_skip_the_target(gcloud):
    gcloud.step("pubsub topics create orders")
    gcloud.emulator.denies_reads = True
    intent = gcloud.prepare("pubsub topics create refunds")
    assert intent.gate is None and "could not read" in intent.saved["why"]
    gcloud.emulator.token = "a newer one"
    with pytest.raises(TargetUnavailable, match=r"^missing credentials") as caught:
        gcloud.undo()
    assert "gcloud auth login" in caught.value.login_command
    assert gcloud.names() == ["orders"]


def test_help_tells_a_verb_from_a_name_and_an_unreadable_delete_waits(gcloud):
    assert gcloud.prepare("pubsub topics list-subscriptions delete") is None
    assert "deletes gs://assets" in gcloud.prepare("storage rm -r gs://assets").gate
