from tests.aws.cases.case import but, cases_for, op
from tests.aws.inventory import _each
from tests.aws.world import code

case, FUNCTION = cases_for("lambda"), {"FunctionName": "$function"}
PUBLISH = op("PublishVersion", **FUNCTION)
CODE = op("UpdateFunctionCode", **FUNCTION, ZipFile=code("two"))
ALIAS = op("CreateAlias", **FUNCTION, Name="live", FunctionVersion="1")
TWO = (PUBLISH, ALIAS, CODE, PUBLISH)
MOVE = op("UpdateAlias", **FUNCTION, Name="live", FunctionVersion="2")
CANARY = but(MOVE, FunctionVersion="1", RoutingConfig={"AdditionalVersionWeights": {"2": 0.1}})

CASES = [
    case(PUBLISH, drift=but(ALIAS, Name="theirs")),
    case(but(CODE, Publish=True), note="publish"),
    case(ALIAS, PUBLISH, drift=but(MOVE, FunctionVersion="1", Description="theirs")),
    case(MOVE, *TWO, drift=CANARY),
    case(CANARY, *TWO, note="canary"),
    case(op("DeleteAlias", **FUNCTION, Name="live"), *TWO, CANARY),
]
UNDONE_ONCE = {each.name for each in CASES} - {"lambda-PublishVersion", "lambda-UpdateAlias"}
AGAIN = {"lambda-PublishVersion": [but(ALIAS, Name="later")]}

READERS = {
    "lambda": _each(
        "ListFunctions",
        "Functions[].FunctionName",
        "FunctionName",
        "ListVersionsByFunction Versions[].[Version, CodeSha256]",
        "ListAliases Aliases[].{a: Name, b: FunctionVersion, c: RoutingConfig, d: Description}",
    )
}
