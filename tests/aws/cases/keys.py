from tests.aws.cases.case import but, cases_for, op
from tests.aws.inventory import _both
from tests.aws.world import FIXTURES, document

FIXTURES |= {
    name: ("kms CreateKey", {"Description": name}, "KeyMetadata.KeyId")
    for name in ("kms_key", "kms_key2", "kms_key3")
}
case, KEY = cases_for("kms"), {"KeyId": "$kms_key"}
DESCRIBE = op("UpdateKeyDescription", **KEY, Description="new")
SCHEDULE = op("ScheduleKeyDeletion", **KEY, PendingWindowInDays=7)
DISABLE, ROTATE = op("DisableKey", **KEY), op("EnableKeyRotation", **KEY)
POLICY = op("PutKeyPolicy", **KEY, PolicyName="default", Policy=document("kms:*", Principal="*"))
TAG = op("TagResource", **KEY, Tags=[{"TagKey": "team", "TagValue": "shop"}])
ALIAS = op("CreateAlias", AliasName="alias/app", TargetKeyId="$kms_key")
MOVE = op("UpdateAlias", AliasName="alias/app", TargetKeyId="$kms_key2")

CASES = [
    case(
        op("CreateKey", Description="new"), drift=but(DESCRIBE, KeyId="$new", Description="theirs")
    ),
    case(DESCRIBE, drift=but(DESCRIBE, Description="other")),
    case(DISABLE),
    case(op("EnableKey", **KEY), DISABLE),
    case(SCHEDULE, ROTATE, TAG),
    case(SCHEDULE, DISABLE, note="disabled"),
    case(op("CancelKeyDeletion", **KEY), SCHEDULE),
    case(POLICY, drift=but(POLICY, Policy=document("kms:*", Principal="*", Sid="other"))),
    case(ROTATE),
    case(op("DisableKeyRotation", **KEY), ROTATE),
    case(TAG),
    case(op("UntagResource", **KEY, TagKeys=["team"]), TAG),
    case(ALIAS),
    case(MOVE, ALIAS, drift=but(MOVE, TargetKeyId="$kms_key3")),
    case(op("DeleteAlias", AliasName="alias/app"), ALIAS),
]
UNDONE_ONCE = {each.name for each in CASES} - {"kms-CreateKey", "kms-ScheduleKeyDeletion"}
# An alias holds only a key's id, so no word marks a second drift.
NO_SECOND_DRIFT = {"aws:kms-alias"}


def _keys(get):
    """A key that is scheduled for deletion is as near to gone as KMS allows."""
    return {
        key: [
            get("DescribeKey", "KeyMetadata.[KeyState, Description]", KeyId=key),
            get("GetKeyPolicy", "Policy", KeyId=key, PolicyName="default"),
            get("GetKeyRotationStatus", "KeyRotationEnabled", KeyId=key),
            get("ListResourceTags", "Tags", KeyId=key),
        ]
        for key in get("ListKeys", "Keys[].KeyId")
        if get("DescribeKey", "KeyMetadata.KeyState", KeyId=key) != "PendingDeletion"
    }


READERS = {
    "kms": _both(_keys, lambda get: get("ListAliases", "Aliases[].[AliasName, TargetKeyId]"))
}
