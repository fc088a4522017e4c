import pytest

from tests.clouds.conftest import Create
from tests.support.azure import SHOP
from tests.support.contract import Contract

pytestmark = pytest.mark.slow


class TestGcloud(Contract):
    kinds = frozenset({"gcloud:resource"})

    @pytest.fixture
    def scenario(self, gcloud):
        def relabel(team="billing"):
            gcloud.resources["projects/shop/topics/orders"]["labels"] = {"team": team}

        return Create(
            gcloud,
            "pubsub topics create --labels team=shop orders",
            relabel,
            lambda: relabel("tax"),
        )


class TestAz(Contract):
    kinds = frozenset({"azure:resource"})

    @pytest.fixture
    def scenario(self, az):
        server = f"/subscriptions/{SHOP}/resourceGroups/web/providers/Any.Sql/servers/db"

        def retag():
            az.resources[server.lower()]["tags"] = {"data": "live"}

        return Create(
            az, "group create -n web -l westeurope", lambda: az.emulator.add(server), retag
        )
