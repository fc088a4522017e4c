"""API Gateway's REST APIs: their resources, methods, integrations, deployments and stages."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.extras import extra
from backout.compensations.aws.parts import pairs, tags
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Contents,
    Key,
    Part,
    Resource,
    Thing,
    on,
    private,
)
from backout.compensations.aws.services.api_gateway_patches import (
    METHOD_SETTINGS,
    flat,
    patch,
)
from backout.compensations.aws.states import State, canonical, differences, present, visible


def api_tags(reader: str, path: str, names: tuple[str, ...]) -> Part:
    """The tags of the thing whose ARN ends with `path`, which has a `{}` for each of `names`."""
    v2 = names[0] == "ApiId"
    parameter, member = ("ResourceArn", "Tags") if v2 else ("resourceArn", "tags")

    def address(thing: Thing) -> Key:
        account, end = thing.account, path.format(*thing.key.values())
        return {parameter: f"arn:{account.partition}:apigateway:{account.place.region}::{end}"}

    def locate(_account: Account, params: dict[str, Any]) -> list[Key]:
        found = re.fullmatch(".*::" + path.replace("{}", "([^/]+)"), params.get(parameter, ""))
        return [dict(zip(names, found.groups(), strict=True))] if found else []

    keys = (member, "TagKeys" if v2 else "tagKeys")
    part = tags((reader, member), address=address, locate=locate, names=keys, form=dict)
    return replace(part, read=lambda thing: pairs(thing.get(reader, member)))


def _read_api(thing: Thing) -> State | None:
    api = thing.get("GetRestApi")
    if api is None:
        return None
    if policy := api.get("policy"):
        # AWS gives the document as the inside of a JSON string.
        api["policy"] = canonical(json.loads(f'"{policy}"') if policy.startswith("{\\") else policy)
    names = """name description apiKeySource minimumCompressionSize disableExecuteApiEndpoint policy
        securityPolicy endpointAccessMode"""
    types = dict.fromkeys(api.get("binaryMediaTypes", ()), True)
    return flat({**api, "binaryMediaTypes": types}, f"{names} binaryMediaTypes")


def _unseen_of_api(_thing: Thing, _operation: str, params: dict[str, Any], _: State) -> str | None:
    paths = (each.get("path", "") for each in params.get("patchOperations", ()))
    moves = any(path.startswith("/endpointConfiguration") for path in paths)
    return "Backout does not record the API's endpoint configuration." if moves else None


API = Resource(
    name="apigateway-rest-api",
    noun="REST API",
    service="apigateway",
    key=("restApiId",),
    read=_read_api,
    creates={"CreateRestApi": AssignedId("id"), "ImportRestApi": AssignedId("id")},
    updates=on("UpdateRestApi"),
    deletes=on("DeleteRestApi"),
    update=lambda t, now, wanted: patch(t, "UpdateRestApi", now, wanted),
    delete=lambda t, _: [t.api("DeleteRestApi")],
    parts=(api_tags("GetRestApi", "/restapis/{}", ("restApiId",)),),
    extras=(
        extra("resources", "GetResources", "items[].path", "CreateResource|PutRestApi"),
        extra(
            "methods",
            "GetResources",
            "items[?resourceMethods].[path, sort(keys(resourceMethods))]",
            "(Put|Delete)Method$|PutRestApi",
        ),
        extra("stages", "GetStages", "item[].stageName", "CreateStage|CreateDeployment"),
        extra("authorizers", "GetAuthorizers", "items[].id", "CreateAuthorizer|PutRestApi"),
    ),
    unseen=_unseen_of_api,
    lost="Its address is gone for good, with its resources and stages.",
)


def _in_api(thing: Thing, _state: State) -> list[str]:
    return [thing.first]


def _below(thing: Thing) -> Iterator[tuple[str, str, None, Any]]:
    """The methods of a resource, and the resources under it with theirs."""
    account, own = thing.account, thing.get("GetResource", "path")
    for each in account.get("GetResources", "items", restApiId=thing.first) or ():
        key, path = {"restApiId": thing.first, "resourceId": each["id"]}, each["path"]
        if not f"{path}/".startswith(f"{own}/"):
            continue
        if path != own:
            yield path, RESOURCE.id_of(account, key), None, each["id"]
        for method in each.get("resourceMethods", ()):
            yield f"{method} {path}", METHOD.id_of(account, {**key, "httpMethod": method}), None, ""


RESOURCE: Resource = Resource(
    name="apigateway-resource",
    noun="API resource",
    service="apigateway",
    key=("restApiId", "resourceId"),
    read=lambda t: t.get("GetResource", "{parentId: parentId, pathPart: pathPart}"),
    creates={"CreateResource": AssignedId("id")},
    deletes=on("DeleteResource"),
    delete=lambda t, _: [t.api("DeleteResource")],
    contents=Contents("method or resource", _below),
    part_of=_in_api,
    lost="Its methods and the resources under it go with it.",
)


def _read_method(thing: Thing) -> State | None:
    found = thing.get("GetMethod")
    if found and not found.get("apiKeyRequired"):
        found.pop("apiKeyRequired", None)
    return found and present(thing.inputs("PutMethod", found))


def _update_method(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    def paths(state: State) -> State:
        scopes = dict.fromkeys(state.get("authorizationScopes", ()), True)
        return flat({**state, "authorizationScopes": scopes}, " ".join({**now, **wanted}))

    return patch(thing, "UpdateMethod", paths(now), paths(wanted))


def _responses(thing: Thing, operation: str, found: State | None) -> State:
    return {
        f"response {code}": {**present(thing.inputs(operation, response)), "statusCode": code}
        for code, response in (found or {}).items()
    }


def _write_responses(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    removed, changed = differences(now, wanted)
    # AWS does not overwrite one.
    for name in [*removed, *(name for name in changed if name in now)]:
        yield thing.api("DeleteMethodResponse", statusCode=now[name]["statusCode"])
    yield from (thing.api("PutMethodResponse", **each) for each in changed.values())


def _read_integration(thing: Thing) -> State:
    found = thing.get("GetMethod", "methodIntegration") or {}
    found["integrationHttpMethod"] = found.get("httpMethod")
    responses = _responses(thing, "PutIntegrationResponse", found.get("integrationResponses"))
    # One entry, since an address makes no sense with another integration's type.
    return present({"request": present(thing.inputs("PutIntegration", found))}) | responses


def _write_integration(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if "request" not in wanted:
        yield thing.api("DeleteIntegration")
        return
    removed, changed = differences(now, wanted)
    for name in removed:
        yield thing.api("DeleteIntegrationResponse", statusCode=now[name]["statusCode"])
    if "request" in changed:
        yield private(thing.api("PutIntegration", **wanted["request"]))
        # That dropped its responses.
        changed = visible(wanted)
    for name in changed.keys() - {"request"}:
        yield private(thing.api("PutIntegrationResponse", **changed[name]))


def _writes(*nouns: str) -> list[str]:
    return [verb + noun for noun in nouns for verb in ("Put", "Update", "Delete")]


METHOD: Resource = Resource(
    name="apigateway-method",
    noun="API method",
    service="apigateway",
    key=("restApiId", "resourceId", "httpMethod"),
    read=_read_method,
    creates=on("PutMethod"),
    updates=on("UpdateMethod"),
    deletes=on("DeleteMethod"),
    create=lambda t, s: [t.api_from("PutMethod", s)],
    update=_update_method,
    delete=lambda t, _: [t.api("DeleteMethod")],
    parts=(
        Part(
            "responses",
            lambda t: _responses(t, "PutMethodResponse", t.get("GetMethod", "methodResponses")),
            _write_responses,
            on(*_writes("MethodResponse")),
        ),
        Part(
            "integration",
            _read_integration,
            _write_integration,
            on(*_writes("Integration", "IntegrationResponse")),
        ),
    ),
    part_of=_in_api,
)


def _read_deployment(thing: Thing) -> State | None:
    ids = thing.account.get("GetDeployments", "items[].id", restApiId=thing.first, limit=500)
    return {"id": thing.key["deploymentId"]} if thing.key["deploymentId"] in (ids or ()) else None


DEPLOYMENT = Resource(
    name="apigateway-deployment",
    noun="API deployment",
    service="apigateway",
    key=("restApiId", "deploymentId"),
    read=_read_deployment,
    creates={"CreateDeployment": AssignedId("id")},
    deletes=on("DeleteDeployment"),
    delete=lambda t, _: [t.api("DeleteDeployment")],
    lost="It is a copy of the API as it once was, which cannot be made again.",
)


def _read_stage(thing: Thing) -> State | None:
    stage = thing.get("GetStage")
    if stage is None:
        return None
    if not stage.get("cacheClusterEnabled"):
        stage.pop("cacheClusterSize", None)
    names = """deploymentId description cacheClusterEnabled cacheClusterSize clientCertificateId
        documentationVersion tracingEnabled variables accessLogSettings canarySettings"""
    return flat(stage, names) | {
        f"/{method}": {METHOD_SETTINGS[n]: v for n, v in settings.items() if n in METHOD_SETTINGS}
        for method, settings in stage.get("methodSettings", {}).items()
    }


def _create_stage(thing: Thing, state: State) -> list[ApiCall]:
    first = {"deploymentId": state["deploymentId"]}
    return [thing.api("CreateStage", **first), *patch(thing, "UpdateStage", first, state)]


STAGE = Resource(
    name="apigateway-stage",
    noun="API stage",
    service="apigateway",
    key=("restApiId", "stageName"),
    read=_read_stage,
    creates=on("CreateStage"),
    updates=on("UpdateStage", "CreateDeployment"),
    deletes=on("DeleteStage"),
    create=_create_stage,
    update=lambda t, now, wanted: patch(t, "UpdateStage", now, wanted),
    delete=lambda t, _: [t.api("DeleteStage")],
    parts=(api_tags("GetStage", "/restapis/{}/stages/{}", ("restApiId", "stageName")),),
    part_of=_in_api,
    lost="It comes back without its web ACL, and in no usage plan.",
)

# A deployment comes before the stage that its call moves, so that the stage is undone first.
RESOURCES = [API, RESOURCE, METHOD, DEPLOYMENT, STAGE]
