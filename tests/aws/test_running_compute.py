"""Running services are changed with boto3 in a real step, and rolled back."""

import sys

import pytest

from tests.aws.cases import compute
from tests.aws.inventory import inventory
from tests.aws.world import document, trust

pytestmark = pytest.mark.slow


def run(backout, world, script, **values):
    """One step. Returns the product, as it must be called to roll that back."""
    agent = backout.using(**world.moto.env)
    given = "".join(f"{name} = {value!r}\n" for name, value in world.fill(values).items())
    agent("run", "--", sys.executable, "-c", f"import boto3\n{given}{script}")
    return agent


def rolled_back(agent, world):
    """Rolls everything back, and returns the writes that AWS saw."""
    earlier = len(world.moto.written)
    report = agent.rollback("all")
    assert {item["result"] for item in report["items"]} == {"ok"}, report
    return world.moto.written[earlier:]


DEPLOY = """
ecs, iam = boto3.client("ecs"), boto3.client("iam")
role = iam.create_role(RoleName="run", AssumeRolePolicyDocument=TRUST)["Role"]["Arn"]
iam.put_role_policy(RoleName="run", PolicyName="read", PolicyDocument=POLICY)
for image, count in (("web:bad", 0), ("web:worse", 5)):
    containers = [{"name": "app", "image": image, "memory": 128}]
    new = ecs.register_task_definition(
        family="web", taskRoleArn=role, containerDefinitions=containers
    )["taskDefinition"]["taskDefinitionArn"]
    ecs.update_service(cluster="shop", service="web", taskDefinition=new, desiredCount=count)
"""


def test_a_service_goes_back_in_one_write_before_its_new_role_is_deleted(backout, world):
    world.fill("$ecs_service")
    before = inventory(world.moto, "ecs", "iam")
    agent = run(backout, world, DEPLOY, TRUST=trust("ecs-tasks"), POLICY=document())
    deployed = inventory(world.moto, *before)

    [role] = [c["item"] for c in agent.changes() if c["label"] == "created role run"]
    [held] = [i for i in agent.rollback("--item", role, expect=1)["items"] if i["selected"]]
    assert held["result"] == "skipped" and "ECS service shop/web" in held["detail"], held
    assert inventory(world.moto, *before) == deployed

    writes = rolled_back(agent, world)
    assert writes[0] == "ecs UpdateService" and writes[0] not in writes[1:], writes
    assert writes[-1] == "iam DeleteRole"
    assert inventory(world.moto, *before) == before


SWITCH = """
elb = boto3.client("elbv2")
green = elb.create_target_group(
    Name="green", Protocol="HTTP", Port=80, VpcId=VPC, TargetType="ip"
)["TargetGroups"][0]["TargetGroupArn"]
elb.register_targets(TargetGroupArn=green, Targets=[{"Id": "10.0.12.9", "Port": 80}])
to_green = [{"Type": "forward", "TargetGroupArn": green}]
elb.create_listener(LoadBalancerArn=BALANCER, Protocol="HTTP", Port=8080, DefaultActions=to_green)
canary = [{"Field": "path-pattern", "PathPatternConfig": {"Values": ["/canary"]}}]
elb.create_rule(ListenerArn=LISTENER, Priority=5, Conditions=canary, Actions=to_green)
halves = [{"TargetGroupArn": each, "Weight": 1} for each in (BLUE, green)]
for actions in ([{"Type": "forward", "ForwardConfig": {"TargetGroups": halves}}], to_green):
    elb.modify_listener(ListenerArn=LISTENER, DefaultActions=actions)
elb.modify_rule(RuleArn=RULE, Actions=to_green)
elb.deregister_targets(TargetGroupArn=BLUE, Targets=[{"Id": "10.0.11.5", "Port": 80}])
"""


def test_a_switch_from_blue_to_green_goes_back_with_no_gap_in_traffic(backout, world):
    world.fill("$api_rule")
    world.outside("elbv2 RegisterTargets", **compute.TARGETS[1])
    before = inventory(world.moto, "elbv2")
    names = {name.upper(): f"${name}" for name in ("vpc", "balancer", "listener", "blue")}
    agent = run(backout, world, SWITCH, **names, RULE="$api_rule")

    writes = [each.split()[1] for each in rolled_back(agent, world)]

    # Blue has its target before it gets traffic, and green has none when it loses its own.
    assert writes == [
        "RegisterTargets",
        "ModifyRule",
        "ModifyListener",
        "DeleteRule",
        "DeleteListener",
        "DeregisterTargets",
        "DeleteTargetGroup",
    ]
    assert inventory(world.moto, "elbv2") == before


RESIZE = """
ec2, scaling = boto3.client("ec2"), boto3.client("autoscaling")
larger = {"ImageId": "ami-12345678", "InstanceType": "m5.large"}
ec2.create_launch_template_version(LaunchTemplateName="web", LaunchTemplateData=larger)
ec2.modify_launch_template(LaunchTemplateName="web", DefaultVersion="2")
fleet = {"AutoScalingGroupName": "fleet"}
scaling.set_desired_capacity(**fleet, DesiredCapacity=0)
scaling.update_auto_scaling_group(
    **fleet, LaunchTemplate={"LaunchTemplateName": "web", "Version": "2"}, MinSize=2, MaxSize=8
)
tracking = {"PredefinedMetricSpecification": {"PredefinedMetricType": "ASGAverageCPUUtilization"}}
scaling.put_scaling_policy(
    **fleet,
    PolicyName="cpu",
    PolicyType="TargetTrackingScaling",
    TargetTrackingConfiguration={**tracking, "TargetValue": 50},
)
"""


def test_a_group_leaves_a_new_template_version_before_that_is_deleted(backout, world):
    world.fill("$fleet")

    def observe():
        found = inventory(world.moto, "autoscaling", "ec2")
        return (
            found["autoscaling"],
            found["ec2"]["launch templates"],
            len(found["ec2"]["instances"]),
        )

    before = observe()
    agent = run(backout, world, RESIZE)

    writes = [each.split()[1] for each in rolled_back(agent, world)]

    assert writes.count("UpdateAutoScalingGroup") == 1
    assert writes[-1] == "DeleteLaunchTemplateVersions"
    assert observe() == before
