"""EC2 launch templates and their versions."""

from collections.abc import Iterator
from typing import Any

import jmespath

from backout.compensations.aws.account import Account
from backout.compensations.aws.resource import (
    ApiCall,
    AssignedId,
    Contents,
    Key,
    Part,
    Resource,
    Thing,
    call,
)
from backout.compensations.aws.services.ec2 import describe, ec2_tags, lookup
from backout.compensations.aws.states import State, present

_NAMED = lookup(
    "LaunchTemplateId",
    "LaunchTemplateName",
    lambda account, name: account.get(
        "DescribeLaunchTemplates", "LaunchTemplates[0].LaunchTemplateId", LaunchTemplateNames=[name]
    ),
)
_VERSION_OF = "join(':', [LaunchTemplateId, to_string(VersionNumber)])"
"""The JMESPath of a version's key, as in `lt-0abc:2`."""

NEEDS = (
    "{profiles: IamInstanceProfile.[Name, Arn][], keys: [KeyName][], ImageId: ImageId,"
    " groups: [SecurityGroupIds, NetworkInterfaces[].Groups[]][]}"
)
"""What a version names, without which its instances do not start."""


def version_data(account: Account, template: str, version: str) -> State | None:
    found: State | None = account.get(
        "DescribeLaunchTemplateVersions",
        "LaunchTemplateVersions[0]",
        LaunchTemplateId=template,
        Versions=[version],
    )
    return found


def _needs(found: State | None) -> State:
    """A version never changes. Its user data, which may hold secrets, is not kept."""
    data = (found or {}).get("LaunchTemplateData", {})
    return present({"InstanceType": data.get("InstanceType"), **jmespath.search(NEEDS, data)})


def _read_version(thing: Thing) -> State | None:
    template, _, number = thing.first.partition(":")
    found = version_data(thing.account, template, number)
    return found and {"LaunchTemplateId": template, **_needs(found)}


def _versions(account: Account, template: Key) -> list[Key]:
    path = f"LaunchTemplateVersions[].{{Version: {_VERSION_OF}}}"
    return account.get("DescribeLaunchTemplateVersions", path, **template) or []


def _retried(account: Account, params: dict[str, Any]) -> list[Key]:
    templates = _NAMED(account, params) if "ClientToken" in params else ()
    return [version for template in templates for version in _versions(account, template)]


def _named_versions(account: Account, params: dict[str, Any]) -> Iterator[Key]:
    for template in _NAMED(account, params):
        for version in params.get("Versions", ()):
            # It may be given as `$Latest`.
            if found := version_data(account, template["LaunchTemplateId"], version):
                yield {"Version": jmespath.search(_VERSION_OF, found)}


def _delete_version(thing: Thing, _state: State) -> list[ApiCall]:
    template, _, number = thing.first.partition(":")
    return [call("DeleteLaunchTemplateVersions", LaunchTemplateId=template, Versions=[number])]


VERSION = Resource(
    name="ec2-launch-template-version",
    noun="launch template version",
    service="ec2",
    scope="region",
    key=("Version",),
    read=_read_version,
    creates={
        "CreateLaunchTemplateVersion": AssignedId(
            f"LaunchTemplateVersion | {_VERSION_OF}", earlier=_retried
        )
    },
    deletes={"DeleteLaunchTemplateVersions": _named_versions},
    delete=_delete_version,
    part_of=lambda _, s: [s["LaunchTemplateId"]],
    lost="AWS never gives its number to another version.",
)


def _read_template(thing: Thing) -> State | None:
    name = describe(thing, "LaunchTemplates", "LaunchTemplates[0].LaunchTemplateName")
    first = name and version_data(thing.account, thing.first, "1")
    return name and {"LaunchTemplateName": name, **_needs(first)}


def _read_default(thing: Thing) -> State:
    number = describe(thing, "LaunchTemplates", "LaunchTemplates[0].DefaultVersionNumber")
    return {"Version": f"{thing.first}:{number}"} if number and number != 1 else {}


def _set_default(thing: Thing, _now: State, wanted: State) -> list[ApiCall]:
    number = wanted.get("Version", "1").rpartition(":")[2]
    return [thing.api("ModifyLaunchTemplate", DefaultVersion=number)]


def _later_versions(thing: Thing) -> Iterator[tuple[str, str, None, str]]:
    for key in _versions(thing.account, thing.key):
        if (number := key["Version"].rpartition(":")[2]) != "1":
            yield number, VERSION.id_of(thing.account, key), None, number


TEMPLATE = Resource(
    name="ec2-launch-template",
    noun="launch template",
    service="ec2",
    scope="region",
    key=("LaunchTemplateId",),
    read=_read_template,
    creates={"CreateLaunchTemplate": AssignedId("LaunchTemplate.LaunchTemplateId", earlier=_NAMED)},
    deletes={"DeleteLaunchTemplate": _NAMED},
    delete=lambda t, _: [t.api("DeleteLaunchTemplate")],
    contents=Contents("version", _later_versions),
    parts=(
        Part("default version", _read_default, _set_default, {"ModifyLaunchTemplate": _NAMED}),
        ec2_tags("LaunchTemplateId", "lt".__eq__),
    ),
    aliases=lambda _, s: [s["LaunchTemplateName"]],
    lost="Its versions go with it, and the groups that name its id could not use a new one.",
)

RESOURCES = [TEMPLATE, VERSION]
