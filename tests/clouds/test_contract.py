import pytest

from backout.testing import Contract
from tests.clouds.conftest import Create
from tests.support.azure import SHOP

pytestmark = pytest.mark.slow


class TestGcloud(Contract):
    kinds = frozenset({"gcloud:resource"})

    @pytest.fixture
    def scenario(self, gcloud):
        def relabel():
            gcloud.resources["projects/shop/topics/orders"]["labels"] = {"team": "billing"}

        return Create(gcloud, "pubsub topics create --labels team=shop orders", relabel)


class TestAz(Contract):
    kinds = frozenset({"azure:resource"})

    @pytest.fixture
    def scenario(self, az):
        def move_in():
            az.emulator.add(
                f"/subscriptions/{SHOP}/resourceGroups/web/providers/Any.Sql/servers/db"
            )

        return Create(az, "group create -n web -l westeurope", move_in)
