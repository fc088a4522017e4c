"""API Gateway."""

from tests.aws.cases.case import but, cases_for, op
from tests.aws.world import FIXTURES

API = {"restApiId": "$rest"}
GET = {**API, "resourceId": "$pets", "httpMethod": "$get"}
PROD = {**API, "stageName": "$prod"}
PROXY = {"type": "HTTP_PROXY", "integrationHttpMethod": "GET", "uri": "https://old.example.com"}
HTTP = {"ApiId": "$http"}
BACKEND = {
    "IntegrationType": "HTTP_PROXY",
    "IntegrationMethod": "GET",
    "IntegrationUri": "https://old.example.com",
}
FIXTURES |= {
    "rest": ("apigateway CreateRestApi", {"name": "shop", "description": "old"}, "id"),
    "root": ("apigateway GetRestApi", API, "rootResourceId"),
    "pets": ("apigateway CreateResource", {**API, "parentId": "$root", "pathPart": "pets"}, "id"),
    "get": (
        "apigateway PutMethod",
        {**GET, "httpMethod": "GET", "authorizationType": "NONE"},
        "'GET'",
    ),
    "wired": ("apigateway PutIntegration", {**GET, **PROXY}, "type"),
    "release": ("apigateway CreateDeployment", {**API, "description": "$wired"}, "id"),
    "release2": ("apigateway CreateDeployment", {**API, "description": "$release"}, "id"),
    "prod": (
        "apigateway CreateStage",
        {**API, "stageName": "prod", "deploymentId": "$release", "variables": {"db": "old"}},
        "'prod'",
    ),
    "http": ("apigatewayv2 CreateApi", {"Name": "shop", "ProtocolType": "HTTP"}, "ApiId"),
    "backend": ("apigatewayv2 CreateIntegration", {**HTTP, **BACKEND}, "IntegrationId"),
    "path": (
        "apigatewayv2 CreateRoute",
        {**HTTP, "RouteKey": "GET /pets", "Target": "old"},
        "RouteId",
    ),
}


def replacing(**values):
    return [
        {"op": "replace", "path": "/" + name.replace("_", "/"), "value": value}
        for name, value in values.items()
    ]


def making(name, **more):
    call, params, _ = FIXTURES[name]
    return op(call.split()[1], **{**params, **more})


case = cases_for("apigateway")
RENAME = op("UpdateRestApi", **API, patchOperations=replacing(name="new", description="new"))
RELEASE = op(
    "UpdateStage",
    **PROD,
    patchOperations=replacing(
        deploymentId="$release2",
        variables_db="new",
        variables_flag="on",
        tracingEnabled="true",
        accessLogSettings_format="$context.requestId",
    ),
)
REWIRE = making("wired", uri="https://new.example.com")
ANSWER = op("PutMethodResponse", **GET, statusCode="200")
MAPPING = op("PutIntegrationResponse", **GET, statusCode="200", selectionPattern="2..")
OPENAPI = '{"openapi": "3.0.0", "info": {"title": "shop", "description": "a"}, "paths": {}}'
CASES = [
    case(making("rest")),
    case(op("ImportRestApi", body=OPENAPI)),
    case(RENAME, drift=but(RENAME, patchOperations=replacing(name="theirs"))),
    case(making("pets")),
    case(making("get")),
    case(op("DeleteMethod", **GET), making("wired"), ANSWER, MAPPING),
    case(REWIRE, making("wired"), drift=but(REWIRE, uri="https://theirs.example.com")),
    case(op("DeleteIntegration", **GET), making("wired"), ANSWER, MAPPING),
    case(MAPPING, making("wired")),
    case(op("DeleteIntegrationResponse", **GET, statusCode="200"), making("wired"), MAPPING),
    case(ANSWER),
    case(("DeleteMethodResponse", ANSWER[1]), ANSWER),
    case(making("release", stageName="test")),
    case(making("prod")),
    case(RELEASE, drift=but(RELEASE, patchOperations=replacing(variables_db="theirs"))),
    case(op("DeleteStage", **PROD)),
]

case = cases_for("apigatewayv2")
CORS = op("UpdateApi", **HTTP, Name="new", CorsConfiguration={"AllowOrigins": ["*"]})
REPOINT = op("UpdateIntegration", **HTTP, IntegrationId="$backend", IntegrationUri="https://new")
RETARGET = op("UpdateRoute", **HTTP, RouteId="$path", Target="new")
LIVE = op("CreateStage", **HTTP, StageName="live", StageVariables={"db": "old"})
CASES += [
    case(making("http")),
    case(CORS, drift=but(CORS, Name="theirs")),
    case(op("DeleteCorsConfiguration", **HTTP), CORS),
    case(making("backend")),
    case(REPOINT, drift=but(REPOINT, IntegrationUri="https://theirs")),
    case(making("path")),
    case(RETARGET, drift=but(RETARGET, Target="theirs")),
    case(op("DeleteRoute", **HTTP, RouteId="$path")),
    case(LIVE),
    case(op("DeleteStage", **HTTP, StageName="live"), LIVE),
]

NOT_A_CASE = {
    # They cannot be undone, or need an ARN; test_edge_services.py has them.
    *(("apigateway", f"Delete{noun}") for noun in ("RestApi", "Resource", "Deployment")),
    *(("apigatewayv2", f"Delete{noun}") for noun in ("Api", "Integration")),
    *((s, f"{verb}Resource") for s in ("apigateway", "apigatewayv2") for verb in ("Tag", "Untag")),
    # moto does not implement them. test_edge_services.py checks the calls of their undos.
    *(
        ("apigateway", f"Update{noun}")
        for noun in ("Method", "MethodResponse", "Integration", "IntegrationResponse")
    ),
    *(
        ("apigatewayv2", name)
        for name in (
            "UpdateStage",
            "CreateDeployment",
            "DeleteAccessLogSettings",
            "DeleteRouteSettings",
        )
    ),
}
NO_SECOND_DRIFT = {
    # The drift of a resource needs its id; test_edge_services.py has it.
    "aws:apigateway-resource",
    "aws:apigateway-deployment",
    "aws:apigatewayv2-deployment",
    "aws:apigatewayv2-stage",
}


def _rest(get):
    def methods(api):
        return {
            each["path"]: [
                get("GetMethod", restApiId=api, resourceId=each["id"], httpMethod=method)
                for method in each.get("resourceMethods", ())
            ]
            or "no methods"
            for each in get("GetResources", "items", restApiId=api)
        }

    def stage(found):
        return {name: value for name, value in found.items() if value is not False}

    return {
        api["id"]: {
            "api": api,
            "methods": methods(api["id"]),
            "deployments": get("GetDeployments", "items[].id", restApiId=api["id"]),
            "stages": list(map(stage, get("GetStages", "item", restApiId=api["id"]))),
        }
        for api in get("GetRestApis", "items")
    }


def _http(get):
    return {
        api["ApiId"]: {
            "api": api,
            "routes": get("GetRoutes", "Items[].{a: RouteKey, b: Target}", ApiId=api["ApiId"]),
            "integrations": get("GetIntegrations", "Items", ApiId=api["ApiId"]),
            "stages": get("GetStages", "Items", ApiId=api["ApiId"]),
        }
        for api in get("GetApis", "Items")
    }


READERS = {"apigateway": _rest, "apigatewayv2": _http}
