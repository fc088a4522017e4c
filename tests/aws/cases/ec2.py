from tests.aws.cases.case import but, cases_for, op, tag
from tests.aws.world import FIXTURES

case = cases_for("ec2")
TAGGED = op("CreateTags", Resources=["$new"], Tags=tag("theirs"))
PUBLIC_KEY = b"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"


def creating(name):
    call, params, _ = FIXTURES[name]
    return case(op(call.split()[1], **params), drift=TAGGED)


def tagging(name):
    ours = op("CreateTags", Resources=[f"${name}"], Tags=tag("ours"))
    old = but(ours, Tags=tag("old"))
    return [
        case(ours, old, drift=TAGGED, note=name),
        case(("DeleteTags", ours[1]), ours, drift=TAGGED, note=name),
    ]


def rule(verb, direction, description="", port=22):
    peer = {"CidrIp": "10.0.0.0/8", **({"Description": description} if description else {})}
    permission = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "IpRanges": [peer]}
    name = f"{verb}SecurityGroup{'RuleDescriptions' * (verb == 'Update')}{direction}"
    return op(name, GroupId="$group", IpPermissions=[permission])


RESIZE = op("ModifyInstanceAttribute", InstanceId="$instance", InstanceType={"Value": "t3.large"})
STOP = op("StopInstances", InstanceIds=["$instance"])
ATTACH = op("AttachVolume", VolumeId="$volume", InstanceId="$instance", Device="/dev/sdf")
IMPORT = op("ImportKeyPair", KeyName="deploy", PublicKeyMaterial=PUBLIC_KEY)
PLUG = op("AttachInternetGateway", InternetGatewayId="$gateway", VpcId="$vpc")
TO_ALL = {"RouteTableId": "$routes", "DestinationCidrBlock": "0.0.0.0/0"}
ROUTE = op("CreateRoute", **TO_ALL, GatewayId="$gateway")
REROUTE = op("ReplaceRoute", **TO_ALL, NatGatewayId="$nat")
HOSTNAMES = op("ModifyVpcAttribute", VpcId="$vpc", EnableDnsHostnames={"Value": True})
PUBLIC = op("ModifySubnetAttribute", SubnetId="$subnet", MapPublicIpOnLaunch={"Value": True})
TAGGABLE = ["instance", "volume", "address", "vpc", "subnet", "group", "gateway", "nat", "routes"]

CASES = [
    *map(creating, TAGGABLE),
    *(each for name in [*TAGGABLE, "snapshot"] for each in tagging(name)),
    case(RESIZE, STOP, drift=but(RESIZE, InstanceType={"Value": "t3.small"})),
    case(
        op(
            "ModifyInstanceAttribute", InstanceId="$instance", DisableApiTermination={"Value": True}
        ),
        note="protection",
    ),
    case(STOP),
    case(op("StartInstances", InstanceIds=["$instance"]), STOP),
    case(ATTACH),
    case(("DetachVolume", ATTACH[1]), ATTACH, drift=but(ATTACH, Device="/dev/sdg")),
    case(op("CreateKeyPair", KeyName="deploy")),
    case(IMPORT),
    case(
        op("DeleteKeyPair", KeyName="deploy"), IMPORT, drift=op("CreateKeyPair", KeyName="deploy")
    ),
    case(op("ReleaseAddress", AllocationId="$address")),
    case(op("AssociateAddress", AllocationId="$address", InstanceId="$instance")),
    case(op("DisassociateAddress", AssociationId="$held")),
    case(HOSTNAMES),
    case(op("DeleteVpc", VpcId="$vpc"), HOSTNAMES, but(TAGGED, Resources=["$vpc"])),
    case(PUBLIC),
    case(op("DeleteSubnet", SubnetId="$subnet"), PUBLIC),
    case(op("DeleteSecurityGroup", GroupId="$group"), rule("Authorize", "Ingress")),
    *(
        each
        for way in ("Ingress", "Egress")
        for each in (
            case(rule("Authorize", way), rule("Authorize", way, port=80)),
            case(
                rule("Revoke", way), rule("Authorize", way), drift=rule("Authorize", way, "theirs")
            ),
            case(rule("Update", way, "new"), rule("Authorize", way, "old")),
        )
    ),
    case(op("DeleteInternetGateway", InternetGatewayId="$gateway")),
    case(PLUG),
    case(("DetachInternetGateway", PLUG[1]), PLUG),
    case(op("DeleteNatGateway", NatGatewayId="$nat")),
    case(op("DeleteRouteTable", RouteTableId="$routes"), PLUG, ROUTE),
    case(ROUTE, PLUG, drift=REROUTE),
    case(REROUTE, PLUG, ROUTE),
    case(op("DeleteRoute", **TO_ALL), PLUG, ROUTE),
    case(op("AssociateRouteTable", RouteTableId="$routes", SubnetId="$subnet")),
    case(op("DisassociateRouteTable", AssociationId="$associated")),
]
