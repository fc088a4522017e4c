"""A step changes running services, and a rollback leaves them as they were."""

import json
import sys

import pytest

from tests.aws.cases.stacks import JOBS, distribution, stack, table, template
from tests.aws.inventory import inventory
from tests.support.tools import need

pytestmark = pytest.mark.slow

SERVICES = ("cloudformation", "sqs", "sns", "dynamodb", "apigateway", "cloudfront", "eks", "ec2")
RELEASE = """
import json, sys, boto3

given = json.loads(sys.argv[1])
for update in given["updates"]:
    boto3.client("cloudformation").update_stack(**update)

gateway, api = boto3.client("apigateway"), {"restApiId": given["api"]}
method = {**api, "resourceId": given["resource"], "httpMethod": "GET"}
gateway.put_integration(**method, type="HTTP_PROXY", integrationHttpMethod="GET", uri="https://new.example.com")
deployment = gateway.create_deployment(**api)["id"]
move = {"op": "replace", "path": "/deploymentId", "value": deployment}
gateway.update_stage(**api, stageName="prod", patchOperations=[move])

cdn = boto3.client("cloudfront")
version = cdn.get_distribution_config(Id=given["cdn"])["ETag"]
cdn.update_distribution(Id=given["cdn"], IfMatch=version, DistributionConfig=given["config"])

eks, group = boto3.client("eks"), {"clusterName": "shop", "nodegroupName": "web"}
for size in ({"minSize": 0, "desiredSize": 0}, {"maxSize": 9, "desiredSize": 9}):
    eks.update_nodegroup_config(**group, scalingConfig=size)
"""
NETWORK = """
import boto3

ec2 = boto3.client("ec2")
vpc = ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.1.0/24")
gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
[main] = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [vpc]}])["RouteTables"]
everywhere = {"DestinationCidrBlock": "0.0.0.0/0", "GatewayId": gateway}
ec2.create_route(RouteTableId=main["RouteTableId"], **everywhere)
"""


def results(report):
    return {item["result"] for item in report["items"]}


def test_a_release_across_four_services_is_rolled_back(backout, world):
    world.outside("cloudformation CreateStack", **stack(Orders=table()))
    world.outside("dynamodb PutItem", TableName="orders", Item={"id": {"S": "1"}})
    world.fill(["$prod", "$nodes"])
    given = world.fill({"api": "$rest", "resource": "$pets", "cdn": "$cdn"})
    given["config"] = distribution("new.example.com")
    given["updates"] = [stack("bad", Orders=table()), stack("new", Orders=table(), Jobs=JOBS)]
    before = inventory(world.moto, *SERVICES)
    agent = backout.using(**world.moto.env)

    agent("run", "--", sys.executable, "-c", RELEASE, json.dumps(given))
    during = inventory(world.moto, *SERVICES)
    assert [name for name in SERVICES if during[name] == before[name]] == ["dynamodb", "ec2"]
    writes = len(world.moto.written)
    report = agent.rollback("all")

    assert results(report) == {"ok"}, report
    assert inventory(world.moto, *SERVICES) == before
    undone = repr(world.moto.written[writes:])
    assert (undone.count("UpdateStack"), undone.count("/update-config")) == (1, 1)


def test_deploy_is_undone_for_a_new_stack_and_for_one_that_runs(backout, world):
    world.outside("cloudformation CreateStack", **stack())
    before = inventory(world.moto, "cloudformation", "sqs", "sns")
    agent = backout.using(need("aws2"), **world.moto.env)
    (agent.workspace / "shop.json").write_text(template(Jobs=JOBS))
    (agent.workspace / "blog.json").write_text(template())
    deploy = "aws cloudformation deploy --template-file {0}.json --stack-name {0}"

    agent.sh(f"{deploy.format('shop')} && {deploy.format('blog')} --parameter-overrides Title=blog")
    assert len(world.outside("sns ListTopics")["Topics"]) == 2
    assert world.outside("sqs ListQueues")["QueueUrls"]
    report = agent.rollback("all")

    assert results(report) == {"ok"}, report
    assert inventory(world.moto, *before) == before


def test_a_kept_subnet_keeps_its_way_to_the_internet(backout, world):
    agent = backout.using(**world.moto.env)
    agent("run", "--", sys.executable, "-c", NETWORK)
    [subnet] = [each["item"] for each in agent.changes() if "created subnet" in each["label"]]
    agent("keep", subnet)
    writes = len(world.moto.written)
    report = agent.rollback("all", expect=None)
    assert world.moto.written[writes:] == [], report
