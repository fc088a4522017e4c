"""S3 objects. In a versioned bucket the undo removes the version or delete marker that the step
added. Elsewhere it puts back a copy that was taken before the step."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account, code_of, is_missing
from backout.compensations.aws.extras import extra
from backout.compensations.aws.resource import (
    ApiCall,
    Calls,
    Key,
    Locate,
    PendingWrite,
    Resource,
    Thing,
    on,
    private,
)
from backout.compensations.aws.states import State, absent, present
from backout.local.startup.aws import plain

LARGEST_COPY = 256 << 20
_FREE_SPACE = 1 << 30
_HEADERS = (
    "CacheControl",
    "ContentDisposition",
    "ContentEncoding",
    "ContentLanguage",
    "ContentType",
    "Metadata",
    "StorageClass",
    "WebsiteRedirectLocation",
)
_GRANTS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_ENCRYPTION = ("ServerSideEncryption", "SSEKMSKeyId")


def _read(thing: Thing) -> State | None:
    try:
        head = plain(thing.account.call("HeadObject", **thing.key))
    except ClientError as error:
        headers = error.response["ResponseMetadata"]["HTTPHeaders"]
        if headers.get("x-amz-delete-marker") == "true":
            return {"_absent": True, "_version": headers.get("x-amz-version-id", "null")}
        if is_missing(error):
            return None
        raise
    version = head.get("VersionId") or "null"
    return {
        **present({name: head.get(name) for name in _HEADERS}),
        "size": head["ContentLength"],
        "_born": f"{version} {head['ETag']}",
        "_version": version,
        "_etag": head["ETag"],
        "_encryption": present({name: head.get(name) for name in _ENCRYPTION}),
    }


def _keep(thing: Thing, state: State, write: PendingWrite) -> State:
    """A step leaves an older version in place, whereas an undo removes the newest."""
    blobs = thing.account.context.blobs
    if state["_version"] != "null" and not write.undo:
        return state
    if state["size"] > min(LARGEST_COPY, blobs.free_bytes() - _FREE_SPACE):
        status = thing.account.get("GetBucketVersioning", "Status", Bucket=thing.first)
        if status == "Enabled" and not write.undo:
            return state
        return {**state, "_lost": f"At {state['size']:,} bytes it is too large to keep a copy of."}
    found = thing.account.call("GetObject", **thing.key, IfMatch=state["_etag"])
    with found["Body"]:
        body = blobs.put_stream(_FullReads(found["Body"]))  # type: ignore[arg-type]
    tags = thing.get("GetObjectTagging", "TagSet") if found.get("TagCount") else []
    return {**state, "_body": body, "_tags": tags, "_acl": _grants(thing)}


class _FullReads:
    """A stream whose `read` is short only at the end, as the store expects."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def read(self, size: int) -> bytes:
        content = b""
        while len(content) < size and (more := self.stream.read(size - len(content))):
            content += more
        return content


def _grants(thing: Thing) -> State:
    """The ACL as parameters of a put, if it says more than that the owner has control."""
    try:
        grants = thing.get("GetObjectAcl", "Grants") or []
    except ClientError:
        # Many roles may not read ACLs, and many other stores have none.
        return {}
    holders: dict[str, list[str]] = {}
    for grant in grants if len(grants) > 1 else ():
        who = grant["Grantee"]
        holder = f'uri="{who["URI"]}"' if "URI" in who else f'id="{who["ID"]}"'
        holders.setdefault(grant["Permission"], []).append(holder)
    return {name: ", ".join(holders[right]) for right, name in _GRANTS.items() if right in holders}


def _beneath(thing: Thing, top: str, between: Sequence[str]) -> list[str] | None:
    """What would be current if `top` and those `between` were removed; None if `top` is not
    current. A version and a delete marker from the same second are listed apart, so both may be
    given."""
    name = thing.key["Key"]
    most = 10 + len(between)
    page = thing.account.call("ListObjectVersions", Bucket=thing.first, Prefix=name, MaxKeys=most)
    stacks = [
        [v for v in page.get(n, ()) if v["Key"] == name and v["VersionId"] not in between]
        for n in ("Versions", "DeleteMarkers")
    ]
    if top not in (each["VersionId"] for stack in stacks for each in stack if each["IsLatest"]):
        return None
    heads = [each for stack in stacks for each in [v for v in stack if not v["IsLatest"]][:1]]
    newest = max((each["LastModified"] for each in heads), default=None)
    return [each["VersionId"] for each in heads if each["LastModified"] == newest]


def _versioning(thing: Thing) -> str | None:
    """None if it was never on. Some roles may not ask, and some stores have no such thing."""
    memo, name = thing.account.context.memo, f"aws:versioning:{thing.first}"
    if name not in memo:
        try:
            memo[name] = thing.account.get("GetBucketVersioning", "Status", Bucket=thing.first)
        except ClientError as error:
            if code_of(error) not in ("AccessDenied", "NotImplemented", "MethodNotAllowed"):
                raise
            memo[name] = None
    status: str | None = memo[name]
    return status


def _restore(thing: Thing, now: State | None, wanted: State | None) -> Calls | None:
    top, goal = (now or {}).get("_version", "null"), (wanted or {}).get("_version")
    between = [each for each in dict.fromkeys((now or {}).get("_between", ())) if each != top]
    by_version = top != "null" or goal not in (None, "null")
    # Once versioning has been on, a plain delete, or a put while it is on, only hides the object.
    if not by_version and not absent(now) and (status := _versioning(thing)):
        by_version = status == "Enabled" or goal is None or bool(between)
    if by_version and (beneath := _beneath(thing, top, between)) is not None:
        # The newest goes last, so that none of the others is ever current.
        removals = [thing.api("DeleteObject", VersionId=each) for each in (*between, top)]
        if goal in beneath if goal else not beneath:
            return removals
        if wanted and "_body" in wanted and goal == "null" and goal in (*between, top):
            # The put comes last, since it may itself write the `null` version.
            return [*removals, *_put(thing, wanted)]
    if wanted is None or absent(wanted) or "_body" in wanted:
        return None
    source = {**thing.key, "VersionId": goal}
    stored = {"StorageClass": wanted.get("StorageClass"), **wanted["_encryption"]}
    return [thing.api("CopyObject", CopySource=source, **stored)]


def _put(thing: Thing, state: State) -> list[ApiCall]:
    headers = {name: value for name, value in state.items() if name in _HEADERS}
    headers |= state["_encryption"] | state["_acl"]
    tags = urlencode({tag["Key"]: tag["Value"] for tag in state["_tags"]}, quote_via=quote) or None
    return [
        private(thing.api("PutObject", Body={"$stream": state["_body"]}, Tagging=tags, **headers))
    ]


def _same_contents(one: State, other: State) -> bool:
    """An ETag is a hash of the content, except after an upload in parts, under KMS, and in a
    directory bucket."""
    hashed = all(
        "-" not in state["_etag"]
        and state["_encryption"].get("ServerSideEncryption", "AES256") == "AES256"
        and state.get("StorageClass") != "EXPRESS_ONEZONE"
        for state in (one, other)
    )
    return not hashed or bool(one["_etag"] == other["_etag"])


def _named(*, by_version: bool) -> Locate:
    def locate(_account: Account, params: dict[str, Any]) -> list[Key]:
        names = ("Key", "VersionId") if by_version else ("Key",)
        return [
            {"Bucket": params["Bucket"], **{name: each[name] for name in names}}
            for each in params.get("Delete", {}).get("Objects", [params])
            if bool(each.get("VersionId")) == by_version
        ]

    return locate


OBJECT = Resource(
    name="s3-object",
    noun="object",
    service="s3",
    scope="global",
    key=("Bucket", "Key"),
    title=lambda key: f"s3://{key['Bucket']}/{key['Key']}",
    read=_read,
    updates=on("PutObject", "CopyObject", "CompleteMultipartUpload"),
    deletes=on("DeleteObject", "DeleteObjects", locate=_named(by_version=False)),
    keep=_keep,
    extras=(
        extra("tags", "GetObjectTagging", "TagSet"),
        extra("ACL", "GetObjectAcl", "Grants[1] && Grants"),
    ),
    replaced_whole=True,
    same_contents=_same_contents,
    restore=_restore,
    create=_put,
    delete=lambda t, _: [t.api("DeleteObject")],
    lag=0,
)


def _read_version(thing: Thing) -> State | None:
    try:
        found: State | None = thing.get("HeadObject", "{size: ContentLength}")
    except ClientError as error:
        # That is how S3 answers for a delete marker.
        if code_of(error) != "405":
            raise
        return {"marker": True}
    return found


VERSION = Resource(
    name="s3-object-version",
    noun="object version",
    service="s3",
    scope="global",
    key=("Bucket", "Key", "VersionId"),
    title=lambda key: f"{OBJECT.title(key)} ({key['VersionId']})",
    read=_read_version,
    deletes=on("DeleteObject", "DeleteObjects", locate=_named(by_version=True)),
    lost="A version that is deleted by its id cannot be put back in its place.",
    lag=0,
)

RESOURCES = [OBJECT, VERSION]
