"""What the contract does not ask of ECS, load balancers, Auto Scaling and launch templates."""

import time
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from backout.compensations.aws.services import ecs
from backout.compensations.registry import compensation_for
from backout.model.errors import Conflict, DependencyError
from tests.aws.cases import compute
from tests.aws.cases.case import but, op
from tests.aws.cases.compute import FLEET, containers, forward, path
from tests.aws.inventory import inventory
from tests.aws.world import document, trust


def record(world, service, *calls):
    return [one for name, given in calls for one in world.record(f"{service} {name}", **given)]


def outside(world, service, *calls):
    return [world.outside(f"{service} {name}", **given) for name, given in calls]


def users(world, change):
    return sorted(compensation_for(change.kind).users(change, replace(world.context, memo={})))


def fleet(world):
    [group] = world.outside("autoscaling DescribeAutoScalingGroups")["AutoScalingGroups"]
    return group["MinSize"], group["DesiredCapacity"], group["MaxSize"]


@pytest.mark.slow
def test_routine_calls_and_deleting_the_tasks_own_things_wait_for_no_one(world):
    assert world.gate("elbv2 CreateListener", **compute.LISTENER[1]) is None
    assert world.gate("autoscaling SetDesiredCapacity", **compute.EMPTY[1]) is None
    world.record("ecs CreateCluster", clusterName="fresh")
    assert world.gate("ecs DeleteCluster", cluster="fresh") is None
    record(world, "ecs", compute.DEFINITION, op("DeregisterTaskDefinition", taskDefinition="web:1"))
    record(world, "ecs", compute.DEFINITION)
    assert world.gate("ecs DeleteTaskDefinitions", taskDefinitions=["web:2"]) is None
    [made] = record(world, "elbv2", but(compute.BALANCER, Name="fresh"))
    assert world.gate("elbv2 DeleteLoadBalancer", **made.data["key"]) is None


def test_a_loss_for_good_waits_and_is_named(world):
    outside(world, "ec2", compute.VERSION)
    gate, template = world.gate, {"LaunchTemplateName": "web"}
    assert "load balancer shop/" in gate("elbv2 DeleteLoadBalancer", LoadBalancerArn="$balancer")
    assert "Its versions go with it" in gate("ec2 DeleteLaunchTemplate", **template)
    assert ":2, which" in gate("ec2 DeleteLaunchTemplateVersions", **template, Versions=["2"])
    assert "web:1" in gate("ecs DeleteTaskDefinitions", taskDefinitions=["$definition"])
    assert "its 1 instance" in gate("autoscaling DeleteAutoScalingGroup", **FLEET)
    issuer = dict.fromkeys(
        ("Issuer", "AuthorizationEndpoint", "TokenEndpoint", "UserInfoEndpoint"), "https://a.test"
    )
    oidc = {**issuer, "ClientId": "shop", "ClientSecret": "hidden"}
    sign_in = {"Type": "authenticate-oidc", "AuthenticateOidcConfig": oidc}
    world.outside("elbv2 ModifyRule", RuleArn="$api_rule", Actions=[sign_in, *forward("$blue")])
    assert "OIDC" in gate("elbv2 ModifyRule", RuleArn="$api_rule", Actions=forward("$blue"))
    assert gate("elbv2 ModifyRule", RuleArn="$api_rule", Conditions=path("/v2")) is None


def test_a_create_that_answers_with_an_existing_thing_is_no_change(world):
    world.fill("$blue")
    assert record(world, "elbv2", compute.TARGET_GROUP) == []


def test_a_service_goes_back_to_a_task_definition_that_came_back_as_a_new_revision(world):
    world.fill("$ecs_service")
    before = inventory(world.moto, "ecs")
    record(
        world,
        "ecs",
        but(compute.DEFINITION, containerDefinitions=containers("web:bad")),
        but(compute.UPDATE, taskDefinition="web:2"),
        op("DeregisterTaskDefinition", taskDefinition="web:1"),
    )
    world.undo()
    assert inventory(world.moto, "ecs") == before
    [service] = world.outside("ecs DescribeServices", cluster="shop", services=["web"])["services"]
    assert service["taskDefinition"].endswith("/web:3")


def test_an_old_revision_does_not_come_back_as_the_latest_without_force(world):
    def latest():
        found = world.outside("ecs DescribeTaskDefinition", taskDefinition="web")
        return found["taskDefinition"]["containerDefinitions"][0]["image"]

    for image in ("web:a", "web:b", "web:c"):
        outside(world, "ecs", but(compute.DEFINITION, containerDefinitions=containers(image)))
    old = world.record("ecs DeregisterTaskDefinition", taskDefinition="web:1")
    with pytest.raises(Conflict, match="over web:3"):
        world.undo(old)
    newest = record(
        world, "ecs", *(op("DeregisterTaskDefinition", taskDefinition=f"web:{n}") for n in (3, 2))
    )
    world.undo(newest)
    assert latest() == "web:c"
    world.undo(old, force=True)
    assert latest() == "web:a"


@pytest.mark.slow
def test_older_changes_follow_a_recreated_target_group_listener_and_rule(world):
    world.fill("$api_rule")
    before = inventory(world.moto, "elbv2")
    record(
        world,
        "elbv2",
        compute.HEALTH,
        compute.priority(20),
        op("DeleteListener", ListenerArn="$listener"),
        op("DeleteTargetGroup", TargetGroupArn="$blue"),
    )
    world.undo()
    assert inventory(world.moto, "elbv2") == before
    [group] = world.outside("elbv2 DescribeTargetGroups")["TargetGroups"]
    [listener] = world.outside("elbv2 DescribeListeners", LoadBalancerArn="$balancer")["Listeners"]
    assert listener["DefaultActions"][0]["TargetGroupArn"] == group["TargetGroupArn"]
    assert group["TargetGroupArn"] != world.fill("$blue")


def test_an_undo_waits_for_the_tasks_that_it_replaces(world, monkeypatch):
    record(world, "ecs", but(compute.UPDATE, taskDefinition="$definition2"))
    describe, still_running = ecs._service, [{"status": "ACTIVE"}] * 4

    def rolling(thing):
        found = describe(thing)
        if still_running and found["taskDefinition"] == world.fill("$definition"):
            found["deployments"].append(still_running.pop())
        return found

    monkeypatch.setattr(ecs, "_service", rolling)
    world.undo()
    assert still_running == []


@pytest.mark.slow
def test_what_a_script_made_and_cleaned_up_is_not_made_again(world):
    world.fill(["$balancer", "$blue", "$template"])
    [listener] = record(world, "elbv2", compute.LISTENER)
    key, group = listener.data["key"], {"AutoScalingGroupName": "fleet"}
    record(world, "elbv2", but(compute.RULE, **key), op("DeleteListener", **key))
    delete = op("DeleteAutoScalingGroup", **group, ForceDelete=True)
    record(world, "autoscaling", compute.GROUP, but(compute.POLICY, **group), delete)
    written = world.moto.written
    world.undo()
    assert world.moto.written == written


@pytest.mark.parametrize("more", [{}, {"desiredCount": 3}])
def test_a_restart_of_a_service_is_listed(world, more):
    *_, listed = record(world, "ecs", but(compute.UPDATE, forceNewDeployment=True, **more))
    assert listed.reversibility == "manual"


@pytest.mark.parametrize(("moved_to", "left"), [(3, 3), (7, 4)])
def test_a_count_that_a_policy_moved_is_left_to_it_within_the_old_limits(world, moved_to, left):
    outside(world, "autoscaling", compute.POLICY)
    world.record("autoscaling UpdateAutoScalingGroup", **FLEET, MaxSize=9, DesiredCapacity=2)
    outside(world, "autoscaling", but(compute.EMPTY, DesiredCapacity=moved_to))
    assert ("from 7 to 4" in world.plan(*world.ledger).summary) == (moved_to == 7)
    world.undo()
    assert fleet(world) == (0, left, 4)


def test_old_limits_that_would_cut_a_colleagues_count_are_a_conflict(world):
    world.record("autoscaling UpdateAutoScalingGroup", **FLEET, MaxSize=9)
    outside(world, "autoscaling", but(compute.EMPTY, DesiredCapacity=5))
    with pytest.raises(Conflict, match="DesiredCapacity"):
        world.undo()
    assert fleet(world) == (0, 5, 9)
    world.undo(force=True)
    assert fleet(world) == (0, 1, 4)


def test_a_count_that_scales_by_itself_does_not_keep_a_new_service(world):
    [made] = record(world, "ecs", compute.SERVICE)
    outside(world, "ecs", but(compute.UPDATE, service="web", desiredCount=5))
    with pytest.raises(Conflict):
        world.plan(made)
    world.outside(
        "application-autoscaling RegisterScalableTarget",
        ServiceNamespace="ecs",
        ResourceId="service/shop/web",
        ScalableDimension="ecs:service:DesiredCount",
    )
    world.undo()
    assert "services" not in inventory(world.moto, "ecs")["ecs"]["clusters"][0]


def test_a_new_group_does_not_take_an_attached_instance_with_it(world):
    world.fill("$instance")
    time.sleep(1)  # EC2 gives the time of a launch in seconds.
    record(world, "autoscaling", compute.GROUP, but(compute.POLICY, AutoScalingGroupName="fleet"))
    world.outside(
        "autoscaling AttachInstances", AutoScalingGroupName="fleet", InstanceIds=["$instance"]
    )
    with pytest.raises(Conflict, match=world.fill("$instance")):
        world.plan(*world.ledger)


@pytest.mark.slow
def test_a_live_service_is_found_for_all_that_its_tasks_need(world):
    made = [
        *world.record("iam CreateRole", RoleName="run", AssumeRolePolicyDocument=trust()),
        *world.record("secretsmanager CreateSecret", Name="app/db")[:1],
        *world.record("ssm PutParameter", Name="/app/key", Value="v", Type="String"),
        *world.record("logs CreateLogGroup", logGroupName="/ecs/web"),
        *world.record("ecr CreateRepository", repositoryName="team/web"),
        *world.record("ecs CreateCluster", clusterName="own"),
    ]
    [unused] = world.record("ssm PutParameter", Name="/app", Value="v", Type="String")
    secret = world.outside("secretsmanager DescribeSecret", SecretId="app/db")["ARN"]
    needing = containers(
        "123456789012.dkr.ecr.us-east-1.amazonaws.com/team/web:1",
        secrets=[
            {"name": "DB", "valueFrom": f"{secret}:password::"},
            {"name": "KEY", "valueFrom": "arn:aws:ssm:us-east-1:123456789012:parameter/app/key"},
        ],
        logConfiguration={"logDriver": "awslogs", "options": {"awslogs-group": "/ecs/web"}},
    )
    role = "arn:aws:iam::123456789012:role/run"
    made += record(
        world, "ecs", but(compute.DEFINITION, containerDefinitions=needing, executionRoleArn=role)
    )
    assert [users(world, change) for change in made] == [[]] * 7

    [service] = record(world, "ecs", but(compute.SERVICE, cluster="own", taskDefinition="web:1"))

    assert [users(world, change) for change in made] == [[(service.id, "ECS service own/web")]] * 7
    assert users(world, unused) == []


def test_a_live_user_has_the_id_of_the_change_that_made_it_one(world):
    world.fill(["$api_rule", "$fleet", "$profile"])
    [green] = record(world, "elbv2", but(compute.TARGET_GROUP, Name="green"))
    arn = green.data["key"]["TargetGroupArn"]
    switched = [
        *world.record("elbv2 ModifyListener", ListenerArn="$listener", DefaultActions=forward(arn)),
        *world.record("elbv2 ModifyRule", RuleArn="$api_rule", Actions=forward(arn)),
        *record(world, "autoscaling", but(compute.ATTACH, TargetGroupARNs=[arn])),
    ]
    [version] = record(world, "ec2", compute.VERSION)
    pinned = {"LaunchTemplateId": "$template", "Version": "2"}
    moved = [
        *record(world, "ec2", compute.DEFAULT),
        *world.record("autoscaling UpdateAutoScalingGroup", **FLEET, LaunchTemplate=pinned),
    ]
    [role] = world.record("iam CreateRole", RoleName="run", AssumeRolePolicyDocument=document())
    given = world.record("iam AddRoleToInstanceProfile", InstanceProfileName="web", RoleName="run")

    for used, changes in ((green, switched), (version, moved), (role, given)):
        assert {user.id for user in users(world, used)} == {change.id for change in changes}


def test_a_colleagues_route_and_group_are_users_of_a_gateway_and_an_image(world):
    [nat] = world.record("ec2 CreateNatGateway", SubnetId="$subnet", ConnectivityType="private")
    [peering] = world.record("ec2 CreateVpcPeeringConnection", VpcId="$vpc", PeerVpcId="$other_vpc")
    for change, block in ((nat, "0.0.0.0/0"), (peering, "10.1.0.0/16")):
        assert users(world, change) == []
        route = {"RouteTableId": "$routes", "DestinationCidrBlock": block, **change.data["key"]}
        world.outside("ec2 CreateRoute", **route)
        assert [name for _, name in users(world, change)] == [
            f"route table {world.fill('$routes')}"
        ]
    [image] = world.record("ec2 CreateImage", InstanceId="$instance", Name="golden")
    world.fill("$fleet")
    outside(world, "ec2", but(compute.VERSION, LaunchTemplateData=image.data["key"]))
    pinned = {"LaunchTemplateId": "$template", "Version": "2"}
    world.outside("autoscaling UpdateAutoScalingGroup", **FLEET, LaunchTemplate=pinned)
    assert len(users(world, image)) == 1


def test_without_the_right_to_list_users_none_is_found(world):
    [made] = record(world, "ecs", compute.DEFINITION)
    outside(world, "ecs", but(compute.SERVICE, taskDefinition="web:1"))
    allowed = document(["sts:*", "ecs:DescribeTaskDefinition"])
    world.outside("iam PutUserPolicy", UserName="$user", PolicyName="p", PolicyDocument=allowed)
    key = world.outside("iam CreateAccessKey", UserName="$user")["AccessKey"]
    assert len(users(world, made)) == 1
    keys = {
        "AWS_ACCESS_KEY_ID": key["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"],
    }
    world.context = replace(world.context, env={**world.env, **keys})
    with world.moto.checking_credentials():
        assert users(world, made) == []


def test_a_throttled_search_for_live_users_is_not_taken_for_none(world, monkeypatch):
    [made] = world.record("iam CreateRole", RoleName="fresh", AssumeRolePolicyDocument=trust())

    def throttled(_account, operation, _path, **_params):
        raise ClientError({"Error": {"Code": "ThrottlingException"}}, operation)

    monkeypatch.setattr("backout.compensations.aws.account.Account.each", throttled)
    with pytest.raises(DependencyError, match="could not ask what uses it"):
        compensation_for(made.kind).users(made, replace(world.context, memo={}))
