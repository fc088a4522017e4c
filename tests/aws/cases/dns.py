from tests.aws.cases.case import but, cases_for, op
from tests.aws.inventory import _both, _each
from tests.aws.world import FIXTURES
from tests.support.aws import REGION

ZONE = {"Name": "example.com", "CallerReference": "one"}
FIXTURES |= {
    "zone": ("route53 CreateHostedZone", ZONE, "HostedZone.Id"),
    "private_zone": (
        "route53 CreateHostedZone",
        {
            **ZONE,
            "VPC": {"VPCRegion": REGION, "VPCId": "$vpc"},
            "HostedZoneConfig": {"PrivateZone": True},
        },
        "HostedZone.Id",
    ),
    "second_vpc": ("ec2 CreateVpc", {"CidrBlock": "10.2.0.0/16"}, "Vpc.VpcId"),
}
case = cases_for("route53")
COMMENT = op("UpdateHostedZoneComment", Id="$zone", Comment="new")
VPC = {"HostedZoneId": "$private_zone", "VPC": {"VPCRegion": REGION, "VPCId": "$second_vpc"}}

CASES = [
    case(op("CreateHostedZone", **ZONE)),
    case(COMMENT, drift=but(COMMENT, Comment="theirs")),
    case(op("AssociateVPCWithHostedZone", **VPC)),
    case(op("DisassociateVPCFromHostedZone", **VPC), op("AssociateVPCWithHostedZone", **VPC)),
]
UNDONE_ONCE = {each.name for each in CASES} - {"route53-CreateHostedZone"}
# test_dns.py has them: two have no undo, and the last takes the zone's id in another form.
NOT_A_CASE = {
    ("route53", name)
    for name in ("DeleteHostedZone", "ChangeResourceRecordSets", "ChangeTagsForResource")
}
NO_SECOND_DRIFT = {"aws:route53-record"}

_ZONES = ("ListHostedZones", "HostedZones[].Id")
READERS = {
    "route53": _both(
        _each(*_ZONES, "Id", "GetHostedZone {a: HostedZone.Config, b: VPCs}"),
        _each(*_ZONES, "HostedZoneId", "ListResourceRecordSets ResourceRecordSets[?Type != 'SOA']"),
    )
}
