"""`ask_without_undo`: at chosen targets, a call with no undo waits before it runs."""

import sys

import pytest

from backout.model.spec import Limits
from backout.planning.policy import guards
from tests.aws.conftest import moto, world  # noqa: F401
from tests.kubernetes.bench import config_map
from tests.kubernetes.conftest import kube  # noqa: F401
from tests.support.aws import ACCOUNT
from tests.support.tools import need

SCRIPT = """
import boto3
for region in ("eu-west-1", "us-east-1"):
    kinesis = boto3.client("kinesis", region_name=region)
    kinesis.create_stream(StreamName="clicks", ShardCount=1)
    kinesis.add_tags_to_stream(StreamName="clicks", Tags={"team": "shop"})
    kinesis.increase_stream_retention_period(StreamName="clicks", RetentionPeriodHours=48)
    open(region, "w")
"""


def denied(agent, pattern, *command):
    """The question that the command raised."""
    (agent.workspace / ".backout.yaml").write_text(f'ask_without_undo: ["{pattern}"]\n')
    process = agent.spawn("run", "--", *command)
    try:
        step = agent.waiting_step()
        agent("deny", step["step"])
        process.communicate()
    finally:
        process.kill()
    assert process.returncode != 0
    return step["detail"]


@pytest.mark.slow
def test_only_the_chosen_accounts_calls_with_no_undo_wait(backout, world):  # noqa: F811
    agent = backout.using(**world.moto.env)
    asked = denied(agent, f"AWS account {ACCOUNT}, us-east-1*", sys.executable, "-c", SCRIPT)
    assert "increase-stream-retention-period clicks" in asked and ACCOUNT in asked
    assert (agent.workspace / "eu-west-1").exists()
    stream = world.outside("kinesis DescribeStream", StreamName="clicks")["StreamDescription"]
    assert stream["RetentionPeriodHours"] == 24
    assert world.outside("kinesis ListTagsForStream", StreamName="clicks")["Tags"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["kubectl exec web -- true", "helm test web"])
def test_a_clusters_calls_with_no_undo_wait(backout, kube, command):  # noqa: F811
    kube.add(config_map("app"))
    agent = backout.using(kube.plane.prefix, need("helm4"), KUBECACHEDIR=kube.env["KUBECACHEDIR"])
    script = f"kubectl label configmap app tier=web && {command}"
    asked = denied(agent, "Kubernetes cluster * at 127.0.0.1:*", "sh", "-c", script)
    assert command.split()[1] in asked and "Kubernetes cluster" in asked
    assert kube.get("configmap", "app")["metadata"]["labels"] == {"tier": "web"}


@pytest.mark.parametrize(
    ("pattern", "waits"), [("AWS account 1*", True), ("*prod*", True), ("Kubernetes *", False)]
)
def test_a_target_that_cannot_be_told_waits_if_it_might_be_chosen(pattern, waits):
    assert guards([Limits(ask_without_undo=[pattern])], "AWS", whole=False) == waits
