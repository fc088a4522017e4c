"""SSM parameters."""

from backout.compensations.aws.extras import extra
from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import ApiCall, Resource, Thing, at, on, private
from backout.compensations.aws.states import State, present


def _read(thing: Thing) -> State | None:
    found = thing.get("GetParameter", "Parameter.{Value: Value, Type: Type}", WithDecryption=True)
    if found is None:
        return None
    named = [{"Key": "Name", "Option": "Equals", "Values": [thing.first]}]
    path = (
        "Parameters[0].{Description: Description, AllowedPattern: AllowedPattern, KeyId: KeyId,"
        " _Tier: Tier, _DataType: DataType}"
    )
    return present(
        {**found, **(thing.account.get("DescribeParameters", path, ParameterFilters=named) or {})}
    )


def _put(thing: Thing, state: State) -> list[ApiCall]:
    # An overwrite keeps whatever it does not mention.
    unset = {"Description": "", "AllowedPattern": ""}
    return [private(thing.api_from("PutParameter", {**unset, **state, "Overwrite": True}))]


def _stays_advanced(before: State | None, after: State | None) -> list[str]:
    if before and after and after.get("_Tier") == "Advanced" != before.get("_Tier"):
        return ["It stays in the advanced tier, which AWS lets no parameter leave."]
    return []


def _restore(thing: Thing, now: State | None, wanted: State | None) -> list[ApiCall] | None:
    if wanted and _stays_advanced(wanted, now):
        return _put(thing, {**wanted, "_Tier": "Advanced"})
    return None


PARAMETER = Resource(
    name="ssm-parameter",
    noun="parameter",
    service="ssm",
    key=("Name",),
    read=_read,
    updates=on("PutParameter"),
    deletes={"DeleteParameter": None, "DeleteParameters": at("Name", "Names")},
    create=_put,
    restore=_restore,
    caveats=_stays_advanced,
    delete=lambda t, _: [t.api("DeleteParameter")],
    parts=(
        tags(
            ("ListTagsForResource", "TagList"),
            "AddTagsToResource",
            "RemoveTagsFromResource",
            address=lambda t: {"ResourceType": "Parameter", "ResourceId": t.first},
            locate=at("Name", "ResourceType == 'Parameter' && ResourceId"),
        ),
    ),
    extras=(
        extra("labels", "GetParameterHistory", "Parameters[].Labels[]", "LabelParameter"),
        extra(
            "policies",
            "GetParameterHistory",
            "Parameters[-1].Policies[].PolicyText",
            "PutParameter",
        ),
    ),
    unread="the values that it had before its current one, and any sharing",
    lost="Its earlier versions, labels and policies do not come back.",
    secret=True,
)

RESOURCES = [PARAMETER]
