"""Lambda functions."""

import base64
import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jmespath
from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError
from botocore.httpsession import URLLib3Session

from backout.compensations.aws.account import proxies_for
from backout.compensations.aws.extras import extra
from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import ApiCall, Key, Part, Resource, Thing, at, on, private
from backout.compensations.aws.services.cloudwatch import LOG_GROUP
from backout.compensations.aws.states import State, differences, entry, present

_SETTINGS = (
    "Role Runtime Handler Description Timeout MemorySize Environment Layers VpcConfig "
    "DeadLetterConfig KMSKeyArn TracingConfig EphemeralStorage"
)
_UNSET = {
    "Description": "",
    "Environment": {"Variables": {}},
    "Layers": [],
    "VpcConfig": {"SubnetIds": [], "SecurityGroupIds": []},
    "DeadLetterConfig": {"TargetArn": ""},
    "KMSKeyArn": "",
}


def _read(thing: Thing) -> State | None:
    found = thing.get("GetFunctionConfiguration")
    if found is None:
        return None
    if "Error" in found.get("Environment", {}):
        raise PermissionError(f"AWS cannot decrypt the environment of function {thing.name}")
    found["Layers"] = [layer["Arn"] for layer in found.get("Layers", ())]
    for name in ("Environment", "VpcConfig"):
        found[name] = present({inner: found.get(name, {}).get(inner) for inner in _UNSET[name]})
    return present({name: found.get(name) for name in _SETTINGS.split()})


def _update(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    unset = {name: _UNSET[name] for name in removed if name in _UNSET}
    yield thing.wait("FunctionUpdated")
    yield private(thing.api("UpdateFunctionConfiguration", **unset, **changed))
    yield thing.wait("FunctionUpdated")


def _read_code(thing: Thing) -> State:
    path = "{CodeSha256: CodeSha256, Architectures: Architectures}"
    return present(thing.get("GetFunctionConfiguration", path))


def _keep_code(thing: Thing, state: State) -> State:
    found, place = thing.get("GetFunction"), thing.account.place
    code, settings = found.get("Code", {}), found["Configuration"]
    state = {**state, "_Architectures": settings.get("Architectures")}
    if image := code.get("ResolvedImageUri"):
        return {**state, "_code": {"ImageUri": image}, "_PackageType": "Image"}
    url = code.get("Location", "")
    http = URLLib3Session(place.verify, dict(proxies_for(url, thing.account.context.env)), 120)
    content = http.send(AWSRequest("GET", url).prepare()).content if url else b""
    digest = hashlib.sha256(content)
    if settings["CodeSha256"] not in (
        base64.b64encode(digest.digest()).decode(),
        digest.hexdigest(),
    ):
        return {**state, "_lost": "Its code could not be downloaded."}
    return {**state, "_code": {"ZipFile": {"$blob": thing.account.context.blobs.put(content)}}}


def _write_code(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if now:
        yield thing.wait("FunctionUpdated")
        yield thing.api(
            "UpdateFunctionCode", **wanted["_code"], Architectures=wanted["_Architectures"]
        )
        yield thing.wait("FunctionUpdated")


def read_permissions(thing: Thing) -> State:
    statements = json.loads(thing.get("GetPolicy", "Policy") or "{}").get("Statement", ())
    path = (
        "{Action: Action, Principal: Principal.Service || Principal.AWS || Principal,"
        ' SourceArn: Condition.ArnLike."AWS:SourceArn",'
        ' SourceAccount: Condition.StringEquals."AWS:SourceAccount",'
        ' PrincipalOrgID: Condition.StringEquals."aws:PrincipalOrgID",'
        ' EventSourceToken: Condition.StringEquals."lambda:EventSourceToken",'
        ' FunctionUrlAuthType: Condition.StringEquals."lambda:FunctionUrlAuthType",'
        ' InvokedViaFunctionUrl: Condition.Bool."lambda:InvokedViaFunctionUrl" && `true`}'
    )
    return {entry(each["Sid"]): present(jmespath.search(path, each)) for each in statements}


def write_permissions(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    for name in [*removed, *(name for name in changed if entry(name) in now)]:
        yield thing.api("RemovePermission", StatementId=name)
    for name, statement in changed.items():
        yield thing.api("AddPermission", StatementId=name, **statement)


def log_group_of(thing: Thing) -> Thing:
    """Lambda makes it when the function first runs."""
    return LOG_GROUP.thing(thing.account.at("logs"), {"logGroupName": f"/aws/lambda/{thing.first}"})


def _log_group(thing: Thing, _state: State) -> list[str]:
    """A role need not be allowed to see it. A later run may have made the task's own anew."""
    group = log_group_of(thing)
    known = (change.data.get("after") or {} for change in thing.account.context.recorded(group.id))
    with suppress(ClientError):
        state = LOG_GROUP.read(group)
        if state and not (
            thing.account.context.made(group.id)
            and state["_born"] in (each.get("_born", state["_born"]) for each in known)
        ):
            return [f"log group {group.first}"]
    return []


def _unqualified(name_or_arn: str) -> str | None:
    """None for a version or an alias, which have their own rows."""
    name = name_or_arn.rpartition("function:")[2]
    return None if ":" in name else name


def qualified(params: dict[str, Any]) -> list[Key]:
    """The version or the alias that a call names, if it names one."""
    name, _, qualifier = params["FunctionName"].rpartition("function:")[2].partition(":")
    qualifier = params.get("Qualifier") or qualifier
    return [{"FunctionName": name, "Qualifier": qualifier}] if qualifier else []


_NAMED = at("FunctionName", "!Qualifier && FunctionName", _unqualified)

FUNCTION = Resource(
    name="lambda-function",
    noun="function",
    service="lambda",
    key=("FunctionName",),
    read=_read,
    creates=on("CreateFunction", locate=_NAMED),
    updates=on("UpdateFunctionConfiguration", locate=_NAMED),
    deletes=on("DeleteFunction", locate=_NAMED),
    covers={
        "UpdateFunctionConfiguration": f"{_SETTINGS} RevisionId",
        "UpdateFunctionCode": "ZipFile S3Bucket S3Key S3ObjectVersion ImageUri "
        "Architectures RevisionId Publish",
    },
    keep=lambda t, s, write: _keep_code(t, s) if write.deletes else s,
    create=lambda t, s: [private(t.api_from("CreateFunction", {**s, "Code": s["_code"]}))],
    update=_update,
    delete=lambda t, _: [t.api("DeleteFunction")],
    leaves=_log_group,
    parts=(
        Part(
            "code",
            _read_code,
            _write_code,
            on("UpdateFunctionCode", locate=_NAMED),
            keep=_keep_code,
        ),
        Part(
            "permissions",
            read_permissions,
            write_permissions,
            on("AddPermission", "RemovePermission", locate=_NAMED),
        ),
        tags(
            ("ListTags", "Tags"),
            address=lambda t: {"Resource": t.account.arn("lambda", f"function:{t.first}")},
            locate=at("FunctionName", "Resource", _unqualified),
            form=dict,
        ),
    ),
    extras=(
        extra(
            "versions",
            "ListVersionsByFunction",
            "Versions[?Version != '$LATEST'].[Version, CodeSha256]",
            "PublishVersion|UpdateFunctionCode",
        ),
        extra(
            "aliases", "ListAliases", "Aliases[].[Name, FunctionVersion, RoutingConfig]", "Alias"
        ),
        extra("URL", "GetFunctionUrlConfig", "FunctionUrl && [[FunctionUrl, AuthType, Cors]]"),
        extra("concurrency", "GetFunctionConcurrency", "values(@)[].[@]"),
        extra("invoke settings", "ListFunctionEventInvokeConfigs", "FunctionEventInvokeConfigs"),
        extra("code signing", "GetFunctionCodeSigningConfig", "CodeSigningConfigArn"),
        extra("event sources", "ListEventSourceMappings", "EventSourceMappings[].UUID"),
        extra(
            "logging, file system or SnapStart settings",
            "GetFunctionConfiguration",
            "[LoggingConfig, FileSystemConfigs, SnapStart.ApplyOn]",
        ),
    ),
    lost="Its published versions, aliases, URL, concurrency and logging settings do not come back.",
    secret=True,
    patience=300,
)

RESOURCES = [FUNCTION]
