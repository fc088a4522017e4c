"""Through the shim, the worker and Temporal."""

import pytest

from tests.support.force import force_overtaken


@pytest.mark.slow
@pytest.mark.parametrize("kube", ["helm4"], indirect=True)
def test_a_value_written_after_a_forced_plan_stays(product, kube):
    def paint(colour):
        kube.by_hand(f"""kubectl patch configmap shop -p '{{"data": {{"colour": "{colour}"}}}}'""")

    kube.by_hand("helm install shop ./shop")
    product.sh(f"helm upgrade shop {kube.folder}/shop --set colour=blue")
    paint("theirs")
    force_overtaken(product, lambda: paint("newer"))
    assert kube.get("configmap", "shop")["data"] == {"colour": "newer"}
