"""What needs neither tool."""

import pytest

from backout.compensations.recorder import Call, Outcome
from backout.compensations.registry import recorder_for
from backout.compensations.shared.cloud.descriptions import differences, made_anew
from backout.testing import scratch_context


def prepare(line, tmp_path):
    tool, *args = line.split()
    call = Call(tool=tool, argv=["/nowhere/tool", *args])
    return recorder_for(tool).prepare(call, scratch_context(tmp_path, {}))


@pytest.mark.parametrize(
    "line",
    [
        "gcloud --project shop compute instances describe delete",
        "gcloud auth print-access-token",
        "gcloud config list",
        "gcloud compute instances delete --help",
        "az --debug vm list -g web",
        "az account get-access-token",
        "az rest --url /subscriptions",
    ],
)
def test_a_read_passes_through_without_running_the_tool(line, tmp_path):
    assert prepare(line, tmp_path) is None


def test_a_change_to_the_tools_settings_is_listed_without_its_value(tmp_path):
    intent = prepare("gcloud config set proxy/password hunter2", tmp_path)
    (found,) = recorder_for("gcloud").settle(intent, Outcome(), scratch_context(tmp_path, {}))
    assert (found.label, found.reversibility) == ("gcloud config set", "manual")


def test_only_settings_count_as_drift():
    then = {"id": "1", "etag": "a", "status": "STAGING", "labels": {"status": "new"}, "subnets": []}
    now = {**then, "etag": "b", "status": "RUNNING", "lastStartTimestamp": "noon"}
    assert differences(then, now) == []
    now |= {"labels": {"status": "keep"}, "subnets": [{"id": "/Net/Ours"}]}
    assert differences(then, now) == ["labels.status", "subnets.0.id"]
    assert differences(then, now, ignoring={"/net/ours"}) == ["labels.status"]
    assert not made_anew(then, now) and made_anew(then, {**then, "id": "2"})
