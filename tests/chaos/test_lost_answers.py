"""A service carries an undo out, and its answer never arrives."""

import pytest

from tests.support.tools import need
from tests.support.tripwire import tripwire


@pytest.mark.slow
def test_the_item_is_in_doubt_and_keeps_its_redo(backout, moto):
    moto.reset()
    ssm, cut = moto.client("ssm"), []

    def cut_off(operation):
        if operation == "DeleteParameter":
            cut.append(operation)
            raise ConnectionError

    with tripwire(moto.url) as wire:
        settings = {"AWS_ENDPOINT_URL": wire.url, "AWS_MAX_ATTEMPTS": "1"}
        agent = backout.using(need("aws2"), **moto.env | settings)
        agent.sh("aws ssm put-parameter --name /only --value copy --type String")
        wire.passed, wire.blocks = cut_off, lambda _operation: bool(cut)
        report = agent.rollback("all", expect=1)
        assert report["counts"] == {"in_doubt": 1}
        assert ssm.get_parameters(Names=["/only"])["Parameters"] == []
        cut.clear()
        agent.rollback("--item", str(report["step"]))
    assert ssm.get_parameter(Name="/only")["Parameter"]["Value"] == "copy"
