"""Through the real command, shim, worker and Temporal server."""

import pytest

from tests.support.force import force_overtaken

pytestmark = pytest.mark.slow

ORDERS = "projects/shop/topics/orders"


def test_a_create_is_rolled_back_and_a_delete_of_an_older_resource_waits(backout, google_emulator):
    google_emulator.reset()
    google_emulator.resources[ORDERS] = {"name": ORDERS}
    product = backout.using(**google_emulator.env(backout.env))
    product.sh("gcloud pubsub topics create refunds")
    assert len(google_emulator.resources) == 2
    running = product.spawn("run", "--", "gcloud", "pubsub", "topics", "delete", "orders")
    try:
        product("deny", product.waiting_step()["step"])
        running.communicate(timeout=120)
    finally:
        running.kill()
    product.rollback("infra")
    assert list(google_emulator.resources) == [ORDERS]


def test_a_group_and_its_resource_are_rolled_back_together(backout, azure_emulator):
    azure_emulator.reset()
    product = backout.using(**azure_emulator.env(backout.env))
    product.sh(
        "az group create -n web -l westeurope; az identity create -g web -n app -l westeurope"
    )
    assert len(azure_emulator.resources) == 2
    product.rollback("all")
    assert azure_emulator.resources == {}


@pytest.mark.parametrize(
    ("emulator", "command", "field"),
    [
        ("google_emulator", "gcloud pubsub topics create orders", "labels"),
        ("azure_emulator", "az group create -n web -l westeurope", "tags"),
    ],
    ids=["gcloud", "az"],
)
def test_a_value_written_after_a_forced_plan_stays(backout, request, emulator, command, field):
    cloud = request.getfixturevalue(emulator)
    cloud.reset()
    product = backout.using(**cloud.env(backout.env))
    product.sh(command)
    [made] = cloud.resources.values()
    made[field] = {"team": "billing"}
    force_overtaken(product, lambda: made[field].update(team="tax"))
    assert [each[field] for each in cloud.resources.values()] == [{"team": "tax"}]
