"""The real AWS provider against moto. Each run of it takes seconds, so the tests share applies."""

import pytest

from backout.compensations.registry import compensation_for
from backout.model.errors import Conflict, TargetUnavailable
from tests.support.aws import moto_server
from tests.support.terraform import AWS_ON_MOTO, commands, offline
from tests.terraform.conftest import Project, labels

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NETWORK = """
resource "aws_vpc" "main" { cidr_block = "10.9.0.0/16" }
resource "aws_subnet" "a" {
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.9.1.0/24"
}
resource "aws_s3_bucket" "b" { bucket = "logs" }
"""
OTHERS = """
resource "aws_ssm_parameter" "tagged" {
  name  = "/app/tagged"
  type  = "String"
  value = "one"
  tags  = { team = "a" }
}
resource "aws_cloudwatch_log_group" "g" {
  name         = "app"
  skip_destroy = true
}
"""


def parameter(value):
    return f"""resource "aws_ssm_parameter" "p" {{
      name  = "/app/db"
      type  = "SecureString"
      value = "{value}"
    }}"""


@pytest.fixture
def moto(env):
    with moto_server(env) as server:
        yield server


@pytest.fixture
def project(tmp_path, env, moto):
    project = Project(tmp_path, offline(env, aws=True) | moto.env)
    project.write(AWS_ON_MOTO, "provider.tf")
    project.watch()
    project.by_hand("init")
    return project


def value(moto, name="/app/db"):
    return moto.client("ssm").get_parameter(Name=name, WithDecryption=True)["Parameter"]["Value"]


def networks(moto):
    ec2 = moto.client("ec2")
    found = ec2.describe_vpcs()["Vpcs"] + ec2.describe_subnets()["Subnets"]
    return sorted(each["CidrBlock"] for each in found)


def test_the_account_goes_back_to_what_it_held_unless_that_is_unsafe(project, moto):
    group, _, tagged = project.apply(parameter("hunter-one") + OTHERS)
    what_a_destroy_would_only_forget_is_not_called_destroyed(project, moto, group)
    another_account_or_a_live_edit_stops_the_undo(project, moto, tagged)

    before = networks(moto)
    changes = project.apply(parameter("hunter-two") + OTHERS + NETWORK)
    assert labels(changes) == [
        "created aws_s3_bucket.b",
        "created aws_vpc.main",
        "created aws_subnet.a",
        "updated aws_ssm_parameter.p (value)",
        "updated aws_ssm_parameter.tagged",
    ]
    assert [each.touches for each in changes[:2]] == [("s3://logs",), ()]
    stripped = changes.pop()
    assert stripped.reversibility == "manual"
    assert 'tags: {"backup": "daily", "team": "a"} → {"team": "a"}' in stripped.notes
    shown = [compensation_for(each.kind).diff(each, project.context) for each in changes]
    shown += [each.model_dump_json(exclude={"data"}) for each in changes]
    assert "hunter" not in "".join(shown) and moto.env["AWS_SECRET_ACCESS_KEY"] not in str(shown)

    project.paste("rm *.tf")
    recorded = project.env
    project.env = {name: each for name, each in recorded.items() if name not in moto.env}
    with pytest.raises(TargetUnavailable, match=r"^missing credentials"):
        project.undo(changes)
    assert value(moto) == "hunter-two" and networks(moto) != before

    project.env = recorded | {"AWS_DEFAULT_REGION": "eu-west-1", "AWS_PROFILE": "absent"}
    commands(project.log)
    project.undo(changes, everything=True)
    assert (value(moto), networks(moto)) == ("hunter-one", before)
    assert [each for each in commands(project.log) if each != "show"] == ["plan", "apply", "plan"]


DEFAULT_ACL = """
resource "aws_vpc" "main" { cidr_block = "10.9.0.0/16" }
resource "aws_default_network_acl" "all" {
  default_network_acl_id = aws_vpc.main.default_network_acl_id
  lifecycle { ignore_changes = [subnet_ids] }
}
resource "aws_subnet" "a" {
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.9.1.0/24"
  depends_on = [aws_default_network_acl.all]
}
"""


def test_a_list_that_gained_only_the_steps_own_things_is_no_conflict(project, moto):
    before = networks(moto)
    project.roll_back(project.apply(DEFAULT_ACL))
    assert (networks(moto), project.resources()) == (before, {})

    changes = project.apply(DEFAULT_ACL)
    vpc = project.resources()["aws_vpc.main"]["id"]
    moto.client("ec2").create_subnet(VpcId=vpc, CidrBlock="10.9.2.0/24")
    with pytest.raises(Conflict, match="subnet_ids"):
        project.roll_back(changes)


def what_a_destroy_would_only_forget_is_not_called_destroyed(project, moto, created):
    with pytest.raises(Conflict, match="has skip_destroy set"):
        project.undo([created])
    assert "aws_cloudwatch_log_group.g" in project.resources()
    assert len(moto.client("logs").describe_log_groups()["logGroups"]) == 1


def another_account_or_a_live_edit_stops_the_undo(project, moto, created):
    recorded = project.env
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    project.env = recorded | dict(zip(names, moto.keys_of("222222222222"), strict=True))
    with pytest.raises(Conflict, match="another account"):
        project.undo([created])
    assert "aws_ssm_parameter.tagged" in project.resources()

    project.env = recorded
    tags = [{"Key": "backup", "Value": "daily"}]
    moto.client("ssm").add_tags_to_resource(
        ResourceType="Parameter", ResourceId="/app/tagged", Tags=tags
    )
    with pytest.raises(Conflict, match="changed since the step"):
        project.undo([created])
    assert value(moto, "/app/tagged") == "one"
