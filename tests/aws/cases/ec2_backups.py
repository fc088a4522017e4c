from tests.aws.cases.case import cases_for, op
from tests.aws.cases.ec2 import creating, tagging
from tests.aws.world import FIXTURES
from tests.support.aws import REGION

FIXTURES |= {
    "image": ("ec2 CreateImage", {"InstanceId": "$instance", "Name": "before"}, "ImageId"),
    "dhcp": (
        "ec2 CreateDhcpOptions",
        {"DhcpConfigurations": [{"Key": "domain-name", "Values": ["shop"]}]},
        "DhcpOptions.DhcpOptionsId",
    ),
}
case = cases_for("ec2")

CASES = [
    creating("snapshot"),
    case(op("CopySnapshot", SourceSnapshotId="$snapshot", SourceRegion=REGION)),
    case(op("CreateSnapshots", InstanceSpecification={"InstanceId": "$instance"})),
    creating("image"),
    case(op("CopyImage", SourceImageId="$image", SourceRegion=REGION, Name="copy")),
    case(op("RegisterImage", Name="registered")),
    *tagging("dhcp"),
]
UNDONE_ONCE = {each.name for each in CASES} - {"ec2-CreateImage"}
# They cannot be undone; test_backups.py has them.
NOT_A_CASE = {("ec2", "DeleteSnapshot"), ("ec2", "DeregisterImage")}

READERS = {
    "ec2": lambda get: {
        "snapshots": get("DescribeSnapshots", "Snapshots[].SnapshotId"),
        "images": get("DescribeImages", "Images[].[ImageId, Tags]"),
        "option tags": get("DescribeTags", "Tags[?ResourceType == 'dhcp-options']"),
    }
}
