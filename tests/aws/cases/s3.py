from tests.aws.cases.case import but, cases_for, op, tag
from tests.aws.world import document

case = cases_for("s3")
BUCKET = {"Bucket": "$bucket"}
PUT = op("PutObject", **BUCKET, Key="a b/ü.txt", Body="new")
OLD = but(
    PUT,
    Body="old",
    ContentType="text/x-old",
    Metadata={"by": "me"},
    Tagging="a=b%20c",
    ACL="public-read",
)
THEIRS = but(PUT, Body="theirs")
DELETE = op("DeleteObject", **BUCKET, Key=PUT[1]["Key"])
VERSIONING = op("PutBucketVersioning", **BUCKET, VersioningConfiguration={"Status": "Enabled"})


def policy(word):
    return op("PutBucketPolicy", **BUCKET, Policy=document(Sid=word, Principal="*"))


def tags(word):
    return op("PutBucketTagging", **BUCKET, Tagging={"TagSet": tag(word)})


def cors(word):
    rules = [{"AllowedMethods": ["GET"], "AllowedOrigins": [word]}]
    return op("PutBucketCors", **BUCKET, CORSConfiguration={"CORSRules": rules})


def lifecycle(word):
    rule = {"ID": word, "Status": "Enabled", "Filter": {"Prefix": word}, "Expiration": {"Days": 9}}
    return op("PutBucketLifecycleConfiguration", **BUCKET, LifecycleConfiguration={"Rules": [rule]})


def block(word):
    flags = {"BlockPublicAcls": word == "new", "IgnorePublicAcls": word == "old"}
    others = {"BlockPublicPolicy": False, "RestrictPublicBuckets": False}
    return op("PutPublicAccessBlock", **BUCKET, PublicAccessBlockConfiguration=flags | others)


SETTINGS = {
    "DeleteBucketPolicy": policy,
    "DeleteBucketTagging": tags,
    "DeleteBucketCors": cors,
    "DeleteBucketLifecycle": lifecycle,
    "DeletePublicAccessBlock": block,
}

CASES = [
    case(op("CreateBucket", Bucket="fresh"), drift=but(THEIRS, Bucket="fresh")),
    case(op("DeleteBucket", **BUCKET), VERSIONING, *(put("old") for put in SETTINGS.values())),
    *(case(put("new"), put("old"), drift=put("theirs")) for put in SETTINGS.values()),
    *(case(op(name, **BUCKET), put("old"), drift=put("theirs")) for name, put in SETTINGS.items()),
    case(policy("new"), drift=policy("theirs"), note="first"),
    case(VERSIONING),
    case(PUT, OLD, drift=THEIRS),
    case(PUT, drift=THEIRS, note="new"),
    case(DELETE, OLD, drift=THEIRS),
    case(PUT, VERSIONING, OLD, drift=THEIRS, note="versioned"),
    case(PUT, OLD, VERSIONING, drift=THEIRS, note="versioned-since"),
    case(PUT, VERSIONING, drift=THEIRS, note="versioned-new"),
    case(PUT, VERSIONING, OLD, DELETE, drift=THEIRS, note="over-a-marker"),
    case(DELETE, VERSIONING, OLD, drift=THEIRS, note="versioned"),
    case(op("CopyObject", **DELETE[1], CopySource="logs/other"), OLD, but(PUT, Key="other")),
    case(
        op(
            "DeleteObjects",
            **BUCKET,
            Delete={"Objects": [{"Key": "x"}, {"Key": "y"}, {"Key": "z"}]},
        ),
        but(OLD, Key="x"),
        but(OLD, Key="y"),
    ),
]
