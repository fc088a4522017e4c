"""API Gateway, CloudFront, EKS and a VPC's connections, beyond the contract."""

import pytest
from botocore.validate import validate_parameters

from backout.compensations.aws.account import service_model
from backout.compensations.aws.api_recorder import ApiRecorder
from backout.compensations.aws.resource import Thing
from backout.compensations.aws.services import api_gateway, api_gateway_http, autoscaling, eks
from backout.compensations.recorder import Outcome
from backout.model.errors import Conflict
from tests.aws.cases.apis import API, HTTP, making
from tests.aws.cases.stacks import distribution
from tests.aws.inventory import inventory
from tests.support.aws import REGION
from tests.support.tools import need

GROUP = {"clusterName": "$eks", "nodegroupName": "$nodes"}


@pytest.mark.parametrize(
    ("call", "params", "named"),
    [
        ("apigateway DeleteRestApi", API, "REST API"),
        ("apigateway DeleteResource", {**API, "resourceId": "$pets"}, "API resource"),
        ("apigateway DeleteDeployment", {**API, "deploymentId": "$release"}, "API deployment"),
        ("apigatewayv2 DeleteApi", HTTP, "HTTP API"),
        ("apigatewayv2 DeleteIntegration", {**HTTP, "IntegrationId": "$backend"}, "integration"),
        ("cloudfront DeleteDistribution", {"Id": "$cdn", "IfMatch": "$cdn_etag"}, "distribution"),
        ("cloudfront DeleteOriginAccessControl", {"Id": "$oac"}, "origin access control"),
        ("eks DeleteCluster", {"name": "$eks"}, "cluster shop"),
        ("eks DeleteNodegroup", GROUP, "node group shop/web"),
        ("ec2 DeleteVpcPeeringConnection", {"VpcPeeringConnectionId": "$peering"}, "pcx-"),
        ("ec2 DeleteVpcEndpoints", {"VpcEndpointIds": ["$endpoint"]}, "vpce-"),
    ],
)
def test_deleting_what_cannot_come_back_waits_and_names_it(world, call, params, named):
    assert named in world.gate(call, **params)
    assert [each.reversibility for each in world.record(call, **params)] == ["irreversible"]


def test_a_resource_or_api_that_others_built_on_is_left_alone(world):
    world.names["rest"] = world.record("apigateway CreateRestApi", name="shop")[0].data["key"][
        "restApiId"
    ]
    [pets] = world.record("apigateway CreateResource", **making("pets")[1])
    world.names["pets"] = pets.data["key"]["resourceId"]
    api, [method] = world.ledger[0], world.record("apigateway PutMethod", **making("get")[1])
    assert not world.plan(pets, method).done and not world.plan(api, pets, method).done
    with pytest.raises(Conflict, match="GET /pets"):
        world.plan(pets)
    world.outside("apigateway CreateResource", **API, parentId="$pets", pathPart="cats")
    with pytest.raises(Conflict, match="/pets/cats"):
        world.plan(pets, method)
    with pytest.raises(Conflict, match="resources"):
        world.plan(api, pets, method)


def test_tags_of_a_stage_and_an_http_api_go_back(world):
    api, stage, http = world.fill(["$rest", "$prod", "$http"])
    before, arn = (
        inventory(world.moto, "apigateway", "apigatewayv2"),
        f"arn:aws:apigateway:{REGION}::",
    )
    world.record(
        "apigateway TagResource",
        resourceArn=f"{arn}/restapis/{api}/stages/{stage}",
        tags={"a": "b"},
    )
    world.record("apigatewayv2 TagResource", ResourceArn=f"{arn}/apis/{http}", Tags={"a": "b"})
    assert [each.reversibility for each in world.ledger] == ["exact", "exact"]
    world.undo()
    assert inventory(world.moto, *before) == before


def calls_back(row, now, wanted):
    """For updates that moto lacks: the calls, which botocore's model must accept."""
    thing = Thing(row, None, dict.fromkeys(row.key, "GET"))
    calls = [api for api in row.update(thing, now, wanted) if not api.waiter]
    for api in calls:
        shape = service_model(row.service).operation_model(api.operation).input_shape
        validate_parameters(api.params, shape)
    return [(a.operation, {n: v for n, v in a.params.items() if n not in row.key}) for a in calls]


def steps(row, now, wanted):
    [(_, params)] = calls_back(row, now, wanted)
    return {" ".join(step.values()) for step in params["patchOperations"]}


def test_a_method_and_a_stages_settings_are_patched_back():
    now = {"authorizationType": "NONE", "apiKeyRequired": True, "requestModels": {"text/a": "A"}}
    wanted = {
        "authorizationType": "AWS_IAM",
        "authorizationScopes": ["shop/read"],
        "requestParameters": {"method.request.path.id": False},
    }
    assert steps(api_gateway.METHOD, now, wanted) == {
        "replace /authorizationType AWS_IAM",
        "replace /apiKeyRequired false",
        "remove /requestModels/text~1a",
        "add /authorizationScopes shop/read",
        "add /requestParameters/method.request.path.id false",
    }
    now = {"/*/*": {"throttling/rateLimit": 0}, "/pets/GET": {}, "canarySettings/deploymentId": "a"}
    assert steps(api_gateway.STAGE, now, {"/*/*": {"throttling/rateLimit": 9}}) == {
        "replace /*/*/throttling/rateLimit 9",
        "remove /pets/GET",
        "remove /canarySettings",
    }


def test_an_http_stage_loses_what_it_did_not_have():
    now = {
        "DeploymentId": "new",
        "StageVariables": {"db": "new", "flag": "on"},
        "AccessLogSettings": {"Format": "x"},
        "RouteSettings": {"GET /": {"ThrottlingRateLimit": 1.0}},
    }
    wanted = {"DeploymentId": "old", "StageVariables": {"db": "old"}, "_made": True}
    assert calls_back(api_gateway_http.STAGE, now, wanted) == [
        ("DeleteAccessLogSettings", {}),
        ("DeleteRouteSettings", {"RouteKey": "GET /"}),
        ("UpdateStage", {"DeploymentId": "old", "StageVariables": {"db": "old", "flag": ""}}),
    ]
    logged = {"RouteSettings": {"GET /": {"LoggingLevel": "INFO"}}}
    limited = {"RouteSettings": {"GET /": {"LoggingLevel": "INFO", "ThrottlingRateLimit": 1.0}}}
    assert calls_back(api_gateway_http.STAGE, limited, logged) == [
        ("DeleteRouteSettings", {"RouteKey": "GET /"}),
        ("UpdateStage", logged),
    ]


def test_a_new_groups_protection_is_lifted_before_it_is_deleted():
    group = Thing(autoscaling.GROUP, None, {"AutoScalingGroupName": "web"})
    lift, delete = autoscaling.GROUP.delete(group, {"DeletionProtection": "prevent-all-deletion"})
    assert (lift.params["DeletionProtection"], delete.operation) == (
        "none",
        "DeleteAutoScalingGroup",
    )


def test_a_cluster_gets_one_kind_of_update_in_each_call():
    private = {"endpointPublicAccess": False}
    calls = calls_back(
        eks.CLUSTER,
        {"deletionProtection": False},
        {"deletionProtection": True, "endpoint access": private},
    )
    assert [params for _, params in calls] == [
        {"deletionProtection": True},
        {"resourcesVpcConfig": private},
    ]


@pytest.mark.slow
def test_a_distribution_is_disabled_before_it_is_deleted_also_by_hand(world):
    [change] = world.record("cloudfront CreateDistribution", DistributionConfig=distribution())
    disable, wait, delete = world.plan(change).data.calls
    assert disable.params["DistributionConfig"]["Enabled"] is False
    assert (wait.operation, delete.operation) == ("DistributionDeployed", "DeleteDistribution")
    world.paste(change.manual_command, need("aws2"))
    assert world.outside("cloudfront ListDistributions")["DistributionList"]["Quantity"] == 0


def test_a_node_groups_limits_go_back_around_what_an_autoscaler_chose(world):
    call = "eks UpdateNodegroupConfig"
    assert world.gate(call, **GROUP, scalingConfig={"minSize": 0, "desiredSize": 0}) is None
    world.record(call, **GROUP, scalingConfig={"maxSize": 9})
    world.outside(call, **GROUP, scalingConfig={"desiredSize": 8})
    assert "from 8 to 4" in world.plan(*world.ledger).summary
    world.undo()
    size = world.outside("eks DescribeNodegroup", **GROUP)["nodegroup"]["scalingConfig"]
    assert size == {"minSize": 2, "maxSize": 4, "desiredSize": 4}


def test_an_upgrade_is_listed_with_the_earlier_version_and_a_clusters_waits(world):
    upgrade = {"name": "$eks", "version": "1.34"}
    assert "version 1.33" in world.gate("eks UpdateClusterVersion", **upgrade)
    assert world.gate("eks UpdateNodegroupVersion", **GROUP) is None
    # moto implements neither, so the calls are recorded as never having reported back.
    [cluster] = world.record("eks UpdateClusterVersion", "never", **upgrade)
    [group] = world.record("eks UpdateNodegroupVersion", "never", **GROUP)
    release = world.outside("eks DescribeNodegroup", **GROUP)["nodegroup"]["releaseVersion"]
    assert "was 1.33" in cluster.notes[0] and release in group.notes[0]


def test_an_upgrade_that_aws_accepts_is_one_item(world, monkeypatch):
    world.fill("$nodes")
    monkeypatch.setattr(
        ApiRecorder, "perform", lambda *_: Outcome(exit_code=0, data={"update": {}})
    )
    world.record("eks UpdateClusterVersion", name="$eks", version="1.34")
    world.record("eks UpdateNodegroupVersion", **GROUP, releaseVersion="1.33.1-20261201")
    assert [change.reversibility for change in world.ledger] == ["manual", "manual"]


def test_accepting_is_listed_only_for_someone_elses_peering(world):
    accept = "ec2 AcceptVpcPeeringConnection"
    [listed] = world.record(accept, VpcPeeringConnectionId="$peering")
    assert listed.reversibility == "manual"
    third = world.outside("ec2 CreateVpc", CidrBlock="10.2.0.0/16")["Vpc"]["VpcId"]
    [made] = world.record("ec2 CreateVpcPeeringConnection", VpcId="$vpc", PeerVpcId=third)
    assert world.record(accept, **made.data["key"]) == []


def test_a_route_gets_its_key_back(world):
    world.fill("$path")
    before = inventory(world.moto, "apigatewayv2")
    world.record("apigatewayv2 UpdateRoute", **HTTP, RouteId="$path", RouteKey="GET /cats")
    assert inventory(world.moto, *before) != before
    world.undo()
    assert inventory(world.moto, *before) == before


def test_a_nat_gateways_address_and_a_repeated_dns_setting_are_no_conflict(world):
    world.fill("$subnet")
    before, vpc = inventory(world.moto, "ec2"), {"VpcId": "$vpc"}
    assert world.record("ec2 ModifyVpcAttribute", **vpc, EnableDnsSupport={"Value": True}) == []
    world.record("ec2 ModifyVpcAttribute", **vpc, EnableDnsHostnames={"Value": True})
    [address] = world.record("ec2 AllocateAddress", Domain="vpc")
    world.record("ec2 CreateNatGateway", SubnetId="$subnet", **address.data["key"])
    world.undo()
    assert inventory(world.moto, "ec2") == before
