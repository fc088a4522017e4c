from tests.aws.cases.case import but, cases_for, op, tag
from tests.aws.world import document, trust

case = cases_for("iam")
NAMED = {
    "Role": {"RoleName": "$role"},
    "User": {"UserName": "$user"},
    "Group": {"GroupName": "$team"},
    "Policy": {"PolicyArn": "$policy"},
}


def attach(entity, verb="Attach"):
    return op(f"{verb}{entity}Policy", **NAMED[entity], PolicyArn="$policy")


def inline(entity, action):
    return op(
        f"Put{entity}Policy", **NAMED[entity], PolicyName="_own", PolicyDocument=document(action)
    )


def tagged(entity, word):
    return op(f"Tag{entity}", **NAMED[entity], Tags=tag(word))


def boundary(entity, policy="$policy"):
    return op(f"Put{entity}PermissionsBoundary", **NAMED[entity], PermissionsBoundary=policy)


def version(action, default=True):
    return op(
        "CreatePolicyVersion",
        **NAMED["Policy"],
        PolicyDocument=document(action),
        SetAsDefault=default,
    )


NEW_ROLE = op("CreateRole", RoleName="app", AssumeRolePolicyDocument=trust("ec2"))
TRUST = op("UpdateAssumeRolePolicy", **NAMED["Role"], PolicyDocument=trust("ec2"))
DESCRIBE = op("UpdateRole", **NAMED["Role"], Description="new", MaxSessionDuration=7200)
JOIN = op("AddUserToGroup", **NAMED["Group"], **NAMED["User"])
CARRY = op("AddRoleToInstanceProfile", InstanceProfileName="$profile", **NAMED["Role"])
NEW_POLICY = op("CreatePolicy", PolicyName="read", PolicyDocument=document("s3:*"))

CASES = [
    case(NEW_ROLE, drift=op("UpdateRole", RoleName="app", Description="theirs")),
    case(op("DeleteRole", **NAMED["Role"]), tagged("Role", "old"), drift=NEW_ROLE),
    case(TRUST, drift=but(TRUST, PolicyDocument=trust("ecs"))),
    case(DESCRIBE, drift=but(DESCRIBE, Description="theirs")),
    case(op("UpdateRoleDescription", **NAMED["Role"], Description="new")),
    case(boundary("Role"), drift=boundary("Role", "$policy2")),
    case(op("DeleteRolePermissionsBoundary", **NAMED["Role"]), boundary("Role")),
    case(op("CreateUser", UserName="fresh"), drift=op("CreateAccessKey", UserName="fresh")),
    case(
        op("DeleteUser", **NAMED["User"]),
        tagged("User", "old"),
        drift=op("CreateUser", UserName="deploy"),
    ),
    case(op("CreateGroup", GroupName="fresh")),
    case(op("DeleteGroup", **NAMED["Group"]), drift=op("CreateGroup", GroupName="ops")),
    case(op("CreateInstanceProfile", InstanceProfileName="fresh")),
    case(
        op("DeleteInstanceProfile", InstanceProfileName="$profile"),
        drift=op("CreateInstanceProfile", InstanceProfileName="web"),
    ),
    *(
        each
        for entity in ("Role", "User", "Group")
        for each in (
            case(attach(entity)),
            case(attach(entity, "Detach"), attach(entity)),
            case(inline(entity, "s3:*"), inline(entity, "ec2:*"), drift=inline(entity, "sqs:*")),
            case(
                op(f"Delete{entity}Policy", **NAMED[entity], PolicyName="_own"),
                inline(entity, "s3:*"),
            ),
        )
    ),
    *(
        each
        for entity in ("Role", "User", "Policy")
        for each in (
            case(tagged(entity, "new"), drift=tagged(entity, "theirs")),
            case(op(f"Untag{entity}", **NAMED[entity], TagKeys=["team"]), tagged(entity, "old")),
        )
    ),
    case(JOIN),
    case(("RemoveUserFromGroup", JOIN[1]), JOIN),
    case(CARRY),
    case(("RemoveRoleFromInstanceProfile", CARRY[1]), CARRY),
    case(NEW_POLICY, drift=but(version("sqs:*"), PolicyArn="$new")),
    case(op("DeletePolicy", **NAMED["Policy"]), drift=NEW_POLICY),
    case(version("s3:*"), drift=version("sqs:*")),
    case(op("DeletePolicyVersion", **NAMED["Policy"], VersionId="v1"), version("s3:*")),
    case(op("SetDefaultPolicyVersion", **NAMED["Policy"], VersionId="v2"), version("s3:*", False)),
    case(op("CreateAccessKey", **NAMED["User"])),
    case(op("UpdateAccessKey", **NAMED["User"], AccessKeyId="$key", Status="Inactive")),
]
