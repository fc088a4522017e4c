"""EC2's snapshots and images."""

from collections.abc import Iterator

from botocore.exceptions import ClientError

from backout.compensations.aws.account import code_of
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Extra,
    Resource,
    Thing,
    call,
    noted,
    on,
)
from backout.compensations.aws.services.ec2 import INSTANCE, VOLUME, describe, ec2_tags
from backout.compensations.aws.states import State, present


def _sharing(noun: str, attribute: str, path: str) -> Extra:
    return Extra(
        "sharing",
        lambda thing: thing.get(f"Describe{noun}Attribute", path, Attribute=attribute),
        f"Modify{noun}Attribute",
    )


SNAPSHOT = Resource(
    name="ec2-snapshot",
    noun="snapshot",
    service="ec2",
    scope="region",
    key=("SnapshotId",),
    read=lambda t: describe(t, "Snapshots", "Snapshots[0].{BackupOf: VolumeId, _key: KmsKeyId}"),
    creates={
        **dict.fromkeys(("CreateSnapshot", "CopySnapshot"), AssignedId("SnapshotId")),
        "CreateSnapshots": AssignedId("Snapshots[].SnapshotId"),
    },
    deletes=on("DeleteSnapshot"),
    delete=lambda t, _: [t.api("DeleteSnapshot")],
    backup_of=lambda t, s: [VOLUME.id_of(t.account, {"VolumeId": s["BackupOf"]})],
    parts=(ec2_tags("SnapshotId", "snap".__eq__),),
    extras=(_sharing("Snapshot", "createVolumePermission", "CreateVolumePermissions"),),
    lost="The data in a deleted snapshot cannot be brought back.",
)


def _read_image(thing: Thing) -> State | None:
    path = (
        "Images[?State != 'deregistered'] | [0].{Name: Name, _state: State,"
        " BackupOf: SourceInstanceId, _snapshots: BlockDeviceMappings[].Ebs.SnapshotId}"
    )
    try:
        found = describe(thing, "Images", path)
    except ClientError as error:
        if code_of(error) != "InvalidAMIID.Unavailable":
            raise
        return None
    return found and present(found)


def _deregister(thing: Thing, state: State) -> Iterator[ApiCall]:
    """The snapshots that AWS made for it name it. A registered one's were there before it."""
    pending = state.get("_state") == "pending"
    yield noted(thing.api("DeregisterImage"), "its snapshots may stay" if pending else None)
    for snapshot in state.get("_snapshots", ()):
        about = thing.account.get(
            "DescribeSnapshots", "Snapshots[0].Description", SnapshotIds=[snapshot]
        )
        if thing.first in (about or ""):
            yield noted(call("DeleteSnapshot", SnapshotId=snapshot), f"{snapshot} goes with it")


def _source(thing: Thing, state: State) -> list[str]:
    key = present({"InstanceId": state.get("BackupOf")})
    return [INSTANCE.id_of(thing.account, key)] if key else []


IMAGE = Resource(
    name="ec2-image",
    noun="image",
    service="ec2",
    scope="region",
    key=("ImageId",),
    read=_read_image,
    creates={
        **dict.fromkeys(("CreateImage", "RegisterImage"), AssignedId("ImageId")),
        "CopyImage": AssignedId(
            "{ImageId: ImageId}",
            earlier=lambda aws, _: aws.get(
                "DescribeImages", "Images[].{ImageId: ImageId}", Owners=["self"]
            ),
        ),
    },
    deletes=on("DeregisterImage"),
    delete=_deregister,
    backup_of=_source,
    parts=(ec2_tags("ImageId", "ami".__eq__),),
    extras=(_sharing("Image", "launchPermission", "LaunchPermissions"),),
    lost="Nothing can be launched from it again, and its id does not come back.",
    patience=120,
)

RESOURCES = [SNAPSHOT, IMAGE]
