"""Two shells drive one rollback, and the second's signal lands just after the first's."""

import pytest

from backout import Refused, connect
from tests.support.team import within


@pytest.fixture
async def rollback(backout):
    with within(backout):
        async with connect() as client:
            task = await client.start()
            for name in ("one", "two"):
                await task.write(name, "text")
            yield await task.rollback("all")


def followed_by(rollback, monkeypatch, other):
    signal = rollback._handle.signal

    async def both(name, given):
        await signal(name, given)
        await signal(name, given.model_copy(update=other))

    monkeypatch.setattr(rollback._handle, "signal", both)


async def test_a_select_never_answers_with_the_other_s_plan(rollback, monkeypatch):
    followed_by(rollback, monkeypatch, {"items": ("2",)})
    with pytest.raises(Refused, match="Another selection"):
        await rollback.select(["1"])
    assert [item.item for item in (await rollback.state()).items if item.selected] == ["2.1"]


async def test_a_confirm_that_started_the_undo_is_not_called_rejected(
    backout, rollback, monkeypatch
):
    plan = (await rollback.state()).plan
    followed_by(rollback, monkeypatch, {})
    assert (await rollback.confirm(plan, "ana")).confirmed_by == ["ana"]
    assert (await rollback.wait()).counts == {"ok": 2}
    assert not list(backout.workspace.iterdir())


async def test_a_confirm_of_another_plan_is_rejected_though_the_undo_runs(rollback, monkeypatch):
    followed_by(rollback, monkeypatch, {"plan": (await rollback.state()).plan})
    with pytest.raises(Refused, match="rejected"):
        await rollback.confirm("0" * 12, "ana")
    assert (await rollback.wait()).counts == {"ok": 2}
