"""S3 buckets and their settings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from botocore import xform_name

from backout.compensations.aws import expiry
from backout.compensations.aws.extras import extra
from backout.compensations.aws.parts import document, pairs, tag_list
from backout.compensations.aws.resource import ApiCall, Contents, Part, Resource, Thing, on
from backout.compensations.aws.services.s3_objects import OBJECT
from backout.compensations.aws.states import State, canonical, differences


def _read(thing: Thing) -> State | None:
    found = thing.get("GetBucketLocation")
    return None if found is None else {"LocationConstraint": found.get("LocationConstraint")}


def _create(thing: Thing, state: State) -> list[ApiCall]:
    elsewhere = state["LocationConstraint"] not in (None, "", "us-east-1")
    return [thing.api("CreateBucket", CreateBucketConfiguration=state if elsewhere else None)]


def _write_tags(thing: Thing, _now: State, wanted: State) -> list[ApiCall]:
    tags = tag_list(differences({}, wanted)[1])
    return [
        thing.api("PutBucketTagging", Tagging={"TagSet": tags})
        if tags
        else thing.api("DeleteBucketTagging")
    ]


def _read_versioning(thing: Thing) -> State:
    """A bucket can never be unversioned again, so suspended counts as off."""
    return {"Enabled": True} if thing.get("GetBucketVersioning", "Status") == "Enabled" else {}


def _write_versioning(thing: Thing, _now: State, wanted: State) -> list[ApiCall]:
    status = "Enabled" if wanted else "Suspended"
    return [thing.api("PutBucketVersioning", VersioningConfiguration={"Status": status})]


def _objects(thing: Thing) -> Iterator[tuple[str, str, ApiCall, str]]:
    path = "[Versions, DeleteMarkers][].[Key, VersionId, ETag]"
    for name, version, etag in thing.account.each("ListObjectVersions", path, **thing.key):
        shown = name if version in (None, "null") else f"{name} (version {version})"
        its_id = OBJECT.id_of(thing.account, {**thing.key, "Key": name})
        yield shown, its_id, thing.api("DeleteObject", Key=name, VersionId=version), etag


def _setting(name: str, suffix: str, parameter: str, path: str, **options: Any) -> Part:
    delete = options.pop("delete", f"Delete{suffix}")
    return document(name, (f"Get{suffix}", path), f"Put{suffix}", delete, parameter, **options)


BUCKET = Resource(
    name="s3-bucket",
    noun="bucket",
    service="s3",
    scope="global",
    key=("Bucket",),
    read=_read,
    creates=on("CreateBucket"),
    deletes=on("DeleteBucket"),
    create=_create,
    delete=lambda t, _: [t.api("DeleteBucket")],
    contents=Contents("object", _objects),
    parts=(
        # First, since it decides whether a public policy is accepted.
        _setting(
            "public access block",
            "PublicAccessBlock",
            "PublicAccessBlockConfiguration",
            "PublicAccessBlockConfiguration",
        ),
        _setting("policy", "BucketPolicy", "Policy", "Policy", normal=canonical),
        _setting("CORS", "BucketCors", "CORSConfiguration", "{CORSRules: CORSRules}"),
        replace(
            _setting(
                "lifecycle",
                "BucketLifecycleConfiguration",
                "LifecycleConfiguration",
                "{Rules: Rules}",
                delete="DeleteBucketLifecycle",
            ),
            harm=expiry.objects_lost,
            caveats=expiry.caveats,
        ),
        Part(
            "tags",
            lambda t: pairs(t.get("GetBucketTagging", "TagSet")),
            _write_tags,
            on("PutBucketTagging", "DeleteBucketTagging"),
        ),
        Part(
            "versioning",
            _read_versioning,
            _write_versioning,
            on("PutBucketVersioning"),
            lost="Versioning that was once on can only be suspended.",
        ),
    ),
    extras=(
        extra("website", "GetBucketWebsite", "@"),
        extra("notifications", "GetBucketNotificationConfiguration", "@", "Notification"),
        extra("logging", "GetBucketLogging", "LoggingEnabled"),
        extra("replication", "GetBucketReplication", "ReplicationConfiguration"),
        extra(
            "encryption",
            "GetBucketEncryption",
            "ServerSideEncryptionConfiguration.Rules"
            "[?ApplyServerSideEncryptionByDefault.SSEAlgorithm != 'AES256']",
        ),
        extra(
            "ownership controls",
            "GetBucketOwnershipControls",
            "OwnershipControls.Rules[?ObjectOwnership != 'BucketOwnerEnforced']",
        ),
        extra("ACL", "GetBucketAcl", "Grants[1] && Grants"),
        extra("object lock", "GetObjectLockConfiguration", "ObjectLockConfiguration"),
        extra("acceleration", "GetBucketAccelerateConfiguration", "Status == 'Enabled'"),
        extra("requester pays", "GetBucketRequestPayment", "Payer == 'Requester'"),
        *(
            extra(
                f"{xform_name(kind, ' ')} settings",
                f"ListBucket{kind}Configurations",
                f"{kind}ConfigurationList",
            )
            for kind in ("Inventory", "Analytics", "Metrics", "IntelligentTiering")
        ),
        extra("unfinished uploads", "ListMultipartUploads", "Uploads[].UploadId", "^$"),
    ),
    lost="Only its policy, tags, versioning, public access block, lifecycle and CORS come back.",
    patience=90,
)

RESOURCES = [BUCKET]
