"""API Gateway's HTTP and WebSocket APIs: their routes, integrations, deployments and stages."""

from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.account import Account
from backout.compensations.aws.extras import extra
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Key,
    Resource,
    Thing,
    call,
    on,
    private,
)
from backout.compensations.aws.services.api_gateway import api_tags
from backout.compensations.aws.states import State, changed_entries, present

_TEXT_MAPS = ("StageVariables", "RequestParameters", "RequestTemplates", "RequestModels")


def _settings(thing: Thing, operation: str, found: State | None) -> State | None:
    """What the update takes. A switch that is off is left out, as AWS itself may do."""
    if found is None:
        return None
    return {n: v for n, v in present(thing.inputs(operation, found)).items() if v is not False}


def _changes(now: State, wanted: State, *others: str) -> State:
    """An update keeps what it does not mention, in maps too. An empty value removes."""
    changes = {}
    for name in set(changed_entries(now, wanted)) - {*others}:
        changes[name] = wanted[name] if name in wanted else type(now[name])()
        if name in _TEXT_MAPS:
            changes[name] = dict.fromkeys(now.get(name, ()), "") | changes[name]
        elif name == "ResponseParameters":
            changes[name] = {code: {} for code in now.get(name, ())} | changes[name]
    return changes


def _update_api(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    dropped = {"CorsConfiguration"} & now.keys() - wanted.keys()
    if dropped:
        yield thing.api("DeleteCorsConfiguration")
    if changes := _changes(now, wanted, *dropped):
        yield thing.api("UpdateApi", **changes)


API = Resource(
    name="apigatewayv2-api",
    noun="HTTP API",
    service="apigatewayv2",
    key=("ApiId",),
    read=lambda t: _settings(t, "UpdateApi", t.get("GetApi")),
    creates={"CreateApi": AssignedId("ApiId")},
    updates=on("UpdateApi", "DeleteCorsConfiguration"),
    deletes=on("DeleteApi"),
    covers={
        "UpdateApi": """ApiKeySelectionExpression CorsConfiguration Description IpAddressType Name
            DisableSchemaValidation DisableExecuteApiEndpoint RouteSelectionExpression Version"""
    },
    update=_update_api,
    delete=lambda t, _: [t.api("DeleteApi")],
    parts=(api_tags("GetApi", "/apis/{}", ("ApiId",)),),
    extras=(
        extra("routes", "GetRoutes", "Items[].RouteKey", "(Create|Update)Route$|ReimportApi"),
        extra(
            "integrations",
            "GetIntegrations",
            "Items[].IntegrationId",
            "CreateIntegration$|ReimportApi",
        ),
        extra("stages", "GetStages", "Items[].StageName", "CreateStage"),
    ),
    lost="Its address is gone for good, with its routes and stages.",
)


def _in_api(thing: Thing, _state: State) -> list[str]:
    return [thing.first]


INTEGRATION = Resource(
    name="apigatewayv2-integration",
    noun="API integration",
    service="apigatewayv2",
    key=("ApiId", "IntegrationId"),
    read=lambda t: _settings(t, "UpdateIntegration", t.get("GetIntegration")),
    creates={"CreateIntegration": AssignedId("IntegrationId")},
    updates=on("UpdateIntegration"),
    deletes=on("DeleteIntegration"),
    update=lambda t, now, wanted: [
        private(
            t.api(
                "UpdateIntegration",
                # AWS wants the type in every update.
                **{"IntegrationType": wanted["IntegrationType"], **_changes(now, wanted)},
            )
        )
    ],
    delete=lambda t, _: [t.api("DeleteIntegration")],
    aliases=lambda t, _: [f"integrations/{t.key['IntegrationId']}"],
    part_of=_in_api,
    lost="Routes name it by an id that it cannot get again.",
)


def _read_route(thing: Thing) -> State | None:
    routes = thing.account.get("GetRoutes", "Items", ApiId=thing.first) or ()
    found = next((each for each in routes if each["RouteKey"] == thing.key["RouteKey"]), None)
    return found and {**(_settings(thing, "CreateRoute", found) or {}), "_id": found["RouteId"]}


def _route_keys(account: Account, params: dict[str, Any]) -> list[Key]:
    """A route is known by its key, which outlasts its id. So a change of key is left out."""
    named = {name: params.get(name) for name in ("ApiId", "RouteId")}
    key = account.get("GetRoute", "RouteKey", **named)
    stays = key and params.get("RouteKey", key) == key
    return [{"ApiId": params["ApiId"], "RouteKey": key}] if stays else []


def _update_route(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    route, asked = (
        {"ApiId": thing.first, "RouteId": now["_id"]},
        wanted.get("RequestParameters", {}),
    )
    for name in now.get("RequestParameters", {}).keys() - asked.keys():
        yield call("DeleteRouteRequestParameter", **route, RequestParameterKey=name)
    changes = _changes(now, wanted, "RequestParameters")
    yield call("UpdateRoute", **route, **changes, RequestParameters=asked or None)


ROUTE = Resource(
    name="apigatewayv2-route",
    noun="API route",
    service="apigatewayv2",
    key=("ApiId", "RouteKey"),
    read=_read_route,
    creates=on("CreateRoute"),
    updates=on("UpdateRoute", locate=_route_keys),
    deletes=on("DeleteRoute", locate=_route_keys),
    create=lambda t, s: [t.api_from("CreateRoute", s)],
    update=_update_route,
    delete=lambda t, s: [call("DeleteRoute", ApiId=t.first, RouteId=s["_id"])],
    part_of=_in_api,
    lost="It comes back with a new id, and without a WebSocket route's responses.",
)

DEPLOYMENT = Resource(
    name="apigatewayv2-deployment",
    noun="API deployment",
    service="apigatewayv2",
    key=("ApiId", "DeploymentId"),
    read=lambda t: t.get("GetDeployment", "{Description: Description}"),
    creates={"CreateDeployment": AssignedId("DeploymentId")},
    delete=lambda t, _: [t.api("DeleteDeployment")],
    lost="It is a copy of the API as it once was, which cannot be made again.",
)


def _read_stage(thing: Thing) -> State | None:
    found = thing.get("GetStage")
    if found and found.get("AutoDeploy"):
        # AWS moves such a stage by itself.
        found.pop("DeploymentId", None)
    return found and {**(_settings(thing, "UpdateStage", found) or {}), "_made": True}


def _update_stage(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    if _stage_by_hand(wanted, now):
        return
    dropped = {"AccessLogSettings", "RouteSettings", "DeploymentId"} & now.keys() - wanted.keys()
    if "AccessLogSettings" in dropped:
        yield thing.api("DeleteAccessLogSettings")
    for route, settings in now.get("RouteSettings", {}).items():
        # No update takes a limit off a route, so its settings are made anew.
        earlier = wanted.get("RouteSettings", {}).get(route)
        if earlier is None or settings.keys() - earlier.keys():
            yield thing.api("DeleteRouteSettings", RouteKey=route)
    if changes := _changes(now, wanted, *dropped):
        yield private(thing.api("UpdateStage", **changes))


def _stage_by_hand(before: State, after: State) -> str | None:
    if "_made" not in before:
        return None
    old, new = (state.get("DefaultRouteSettings", {}) for state in (before, after))
    # Leaving a limit out of an update sets it to 0, which refuses every request.
    if any(name.startswith("Throttling") for name in new.keys() - old.keys()):
        return "AWS has no call that takes a default rate limit off a stage. Set a high one."
    if "DeploymentId" in after and not before.keys() & {"DeploymentId", "AutoDeploy"}:
        return "It had no deployment, and AWS has no call that takes one off a stage."
    return None


STAGE = Resource(
    name="apigatewayv2-stage",
    noun="API stage",
    service="apigatewayv2",
    key=("ApiId", "StageName"),
    read=_read_stage,
    creates=on("CreateStage"),
    updates=on("UpdateStage", "CreateDeployment", "DeleteAccessLogSettings", "DeleteRouteSettings"),
    deletes=on("DeleteStage"),
    create=lambda t, s: [private(t.api_from("CreateStage", s))],
    update=_update_stage,
    delete=lambda t, _: [t.api("DeleteStage")],
    parts=(api_tags("GetStage", "/apis/{}/stages/{}", ("ApiId", "StageName")),),
    part_of=_in_api,
    by_hand=_stage_by_hand,
)

RESOURCES = [API, INTEGRATION, ROUTE, DEPLOYMENT, STAGE]
