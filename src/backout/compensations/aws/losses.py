"""The calls with no row that destroy something for good, and so wait for a person."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from backout.compensations.aws.spelling import parts_of
from backout.compensations.shared.masking import strings_in

_DELETES = re.compile(r"(?:Batch|Admin|Force)?(?:Delete|Terminate|Destroy|Purge)|ScheduleKeyDel")
_ROUTINE = re.compile(r"DeleteMessage(?:Batch)?$|Tag(?:s|ging)|TerminateSession$|DeleteChangeSet$")


class Loss(NamedTuple):
    noun: str
    """The type of the thing that suffers it, as the service spells it."""
    what: str
    """A sentence, with a place for the thing."""
    only_with: str = ""
    """The parameter without which nothing is lost."""


_RELEASES = "It releases {}, and the same address cannot be had again."
_REVOKES = "It revokes {}, which can never be made valid again."
_REWINDS = "It discards the newer data of {}."
_LOSSES = {
    "ec2 CancelSpotFleetRequests": Loss(
        "SpotFleetRequest", "It terminates the instances of {}.", "TerminateInstances"
    ),
    "ec2 CreateReplaceRootVolumeTask": Loss(
        "Instance", "It deletes the root volume of {}.", "DeleteReplacedRootVolume"
    ),
    "lightsail ReleaseStaticIp": Loss("StaticIp", _RELEASES),
    "connect ReleasePhoneNumber": Loss("PhoneNumber", _RELEASES),
    "pinpoint-sms-voice-v2 ReleasePhoneNumber": Loss("PhoneNumber", _RELEASES),
    "acm RevokeCertificate": Loss("Certificate", _REVOKES),
    "acm-pca RevokeCertificate": Loss("CertificateAuthority", "It revokes a certificate of {}."),
    "signer RevokeSigningProfile": Loss("SigningProfile", _REVOKES),
    "signer RevokeSignature": Loss("Job", "It revokes the signature of {} for good."),
    "organizations CloseAccount": Loss("Account", "It closes {}, with all that is in it."),
    "organizations RemoveAccountFromOrganization": Loss(
        "Account", "It removes {}, with its cost history, and only its owner can bring it back."
    ),
    "backup DisassociateRecoveryPoint": Loss("RecoveryPoint", "It deletes {}."),
    "kinesis DecreaseStreamRetentionPeriod": Loss("Stream", "It drops the older records of {}."),
    "ds RestoreFromSnapshot": Loss("Directory", _REWINDS),
    "fsx RestoreVolumeFromSnapshot": Loss("Volume", _REWINDS),
    "workspaces RestoreWorkspace": Loss("Workspace", _REWINDS),
    "workspaces RebuildWorkspaces": Loss("Workspace", _REWINDS),
    "elasticbeanstalk RebuildEnvironment": Loss(
        "Environment", "It deletes and remakes every resource of {}, any database included."
    ),
    "macie2 DisableMacie": Loss("Macie", "It deletes every finding and setting of {}."),
    "securityhub DisableSecurityHub": Loss("Hub", "It deletes every finding and setting of {}."),
}
_RESETS = re.compile(r"Reset(\w*ParameterGroup)")

_STATEMENTS = {
    "dynamodb": "Statement|Statements|TransactStatements",
    "rds-data": "sql",
    "redshift-data": "Sql|Sqls",
    "athena": "QueryString",
}
_NOT_WORDS = re.compile(r"""("(?:[^"]|"")*")|'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/""", re.S)
_ERASES = re.compile(
    r"(?:^|[;()])\s*(?:delete\s+from|truncate(?:\s+table)?"
    r"|(drop)\s+(?:table|database|schema)(?:\s+if\s+exists)?)"
    r"""\s*("(?:[^"]|"")*"|[\w.`-]+)""",
    re.I,
)


def loss_of(service: str, operation: str, params: Mapping[str, Any]) -> Loss | None:
    if loss := _LOSSES.get(f"{service} {operation}"):
        return loss if not loss.only_with or params.get(loss.only_with) else None
    if group := _RESETS.fullmatch(operation):
        return Loss(group[1], "It discards the values that were set in {}.")
    if deletes(operation):
        verb = "empties" if "Purge" in operation else "deletes"
        return Loss(parts_of(operation)[2], f"It {verb} {{}}.")
    return None


def deletes(operation: str) -> bool:
    return bool(_DELETES.match(operation) and not _ROUTINE.search(operation))


def only_selects(service: str, params: Mapping[str, Any]) -> bool:
    """In PartiQL, unlike SQL, a SELECT can write nothing."""
    found = list(_statements(service, params)) if service == "dynamodb" else []
    return bool(found) and all(re.match(r"\s*select\b", each, re.I) for each in found)


def erased_tables(service: str, params: Mapping[str, Any]) -> list[str]:
    """The tables, or databases, that the call's statements delete from or drop."""
    found = (match for each in _statements(service, params) for match in _ERASES.finditer(each))
    # Athena's DROP leaves the data where it is.
    names = (each[2].strip('"`') for each in found if not (each[1] and service == "athena"))
    return list(dict.fromkeys(names))


def _statements(service: str, params: Mapping[str, Any]) -> Iterator[str]:
    """Without their comments and string values."""
    for name, value in params.items():
        if re.fullmatch(_STATEMENTS.get(service, ""), name):
            for each in value if isinstance(value, list) else [value]:
                for text in strings_in(each.get("Statement") if isinstance(each, dict) else each):
                    yield _NOT_WORDS.sub(lambda found: found[1] or " ", text)
