"""The real AWS provider against moto. Each run of the provider takes several seconds."""

import pytest

from backout.compensations.registry import compensation_for
from backout.model.errors import Conflict, TargetUnavailable
from tests.support.aws import moto_server
from tests.support.terraform import AWS_ON_MOTO, offline
from tests.terraform.conftest import Project, labels

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NETWORK = """
resource "aws_vpc" "main" { cidr_block = "10.9.0.0/16" }
resource "aws_subnet" "a" {
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.9.1.0/24"
}
"""


def parameter(value):
    return f"""resource "aws_ssm_parameter" "p" {{
      name  = "/app/db"
      type  = "SecureString"
      value = "{value}"
      tags  = {{ team = "a" }}
    }}"""


@pytest.fixture
def moto(env):
    with moto_server(env) as server:
        yield server


@pytest.fixture
def project(tmp_path, env, moto):
    project = Project(tmp_path, offline(env, aws=True) | moto.env)
    project.write(AWS_ON_MOTO, "provider.tf")
    project.by_hand("init")
    return project


def value(moto):
    found = moto.client("ssm").get_parameter(Name="/app/db", WithDecryption=True)
    return found["Parameter"]["Value"]


def test_the_account_goes_back_to_what_it_held(project, moto):
    def networks():
        ec2 = moto.client("ec2")
        found = ec2.describe_vpcs()["Vpcs"] + ec2.describe_subnets()["Subnets"]
        return sorted(each["CidrBlock"] for each in found)

    project.apply(parameter("hunter-one"))
    before = networks()
    changes = project.apply(parameter("hunter-two") + "\n" + NETWORK)
    assert labels(changes) == [
        "created aws_vpc.main",
        "created aws_subnet.a",
        "updated aws_ssm_parameter.p (value)",
    ]
    shown = [compensation_for(each.kind).diff(each, project.context) for each in changes]
    shown += [each.model_dump_json(exclude={"data"}) for each in changes]
    assert "hunter" not in "".join(shown) and moto.env["AWS_SECRET_ACCESS_KEY"] not in str(shown)

    project.paste("rm *.tf")
    recorded = project.env
    project.env = {name: each for name, each in recorded.items() if name not in moto.env}
    with pytest.raises(TargetUnavailable, match=r"^missing credentials"):
        project.undo(changes)
    assert value(moto) == "hunter-two" and networks() != before

    project.env = recorded | {"AWS_DEFAULT_REGION": "eu-west-1", "AWS_PROFILE": "absent"}
    project.undo(changes, everything=True)
    assert (value(moto), networks()) == ("hunter-one", before)


def test_another_account_or_a_live_edit_stops_the_undo_and_stripped_settings_are_shown(
    project, moto
):
    created = project.apply(parameter("one"))
    recorded = project.env
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    project.env = recorded | dict(zip(names, moto.keys_of("222222222222"), strict=True))
    with pytest.raises(Conflict, match="another account"):
        project.undo(created)
    assert list(project.resources()) == ["aws_ssm_parameter.p"]

    project.env = recorded
    moto.client("ssm").add_tags_to_resource(
        ResourceType="Parameter", ResourceId="/app/db", Tags=[{"Key": "backup", "Value": "daily"}]
    )
    with pytest.raises(Conflict, match="changed since the step"):
        project.undo(created)
    assert value(moto) == "one"

    [stripped] = project.record()
    assert stripped.reversibility == "manual"
    assert 'tags: {"backup": "daily", "team": "a"} → {"team": "a"}' in stripped.notes


def test_a_resource_that_a_destroy_would_only_forget_is_not_called_destroyed(project, moto):
    group = 'resource "aws_cloudwatch_log_group" "g" {\n name = "app"\n skip_destroy = true\n}'
    with pytest.raises(Conflict, match="has skip_destroy set"):
        project.undo(project.apply(group))
    assert list(project.resources()) == ["aws_cloudwatch_log_group.g"]
    assert len(moto.client("logs").describe_log_groups()["logGroups"]) == 1
