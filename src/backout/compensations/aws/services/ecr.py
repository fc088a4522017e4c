"""ECR repositories."""

from collections.abc import Iterator

from backout.compensations.aws.parts import document, tags
from backout.compensations.aws.resource import ApiCall, Contents, Resource, Thing, at, on
from backout.compensations.aws.states import State, canonical, differences, present

_SETTERS = {
    "imageTagMutability": "PutImageTagMutability",
    "imageScanningConfiguration": "PutImageScanningConfiguration",
}


def _read(thing: Thing) -> State | None:
    found = thing.account.get(
        "DescribeRepositories", "repositories[0]", repositoryNames=[thing.first]
    )
    names = (*_SETTERS, "imageTagMutabilityExclusionFilters", "encryptionConfiguration")
    return found and present({"_born": found["createdAt"], **{n: found.get(n) for n in names}})


def _update(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
    removed, changed = differences(now, wanted)
    names = " ".join([*removed, *changed])
    return [thing.api_from(setter, wanted) for name, setter in _SETTERS.items() if name in names]


def _images(thing: Thing) -> Iterator[tuple[str, str, ApiCall, str]]:
    for image in thing.account.each("ListImages", "imageIds", **thing.key):
        name = image.get("imageTag") or image["imageDigest"]
        yield name, "", thing.api("BatchDeleteImage", imageIds=[image]), image["imageDigest"]


_NAMED = at("repositoryName", "resourceArn", lambda arn: arn.partition(":repository/")[2])

REPOSITORY = Resource(
    name="ecr-repository",
    noun="repository",
    service="ecr",
    key=("repositoryName",),
    read=_read,
    creates=on("CreateRepository"),
    updates=on(*_SETTERS.values()),
    deletes=on("DeleteRepository"),
    create=lambda t, s: [t.api_from("CreateRepository", s)],
    update=_update,
    delete=lambda t, _: [t.api("DeleteRepository")],
    contents=Contents("image", _images),
    parts=(
        document(
            "policy",
            ("GetRepositoryPolicy", "policyText"),
            "SetRepositoryPolicy",
            "DeleteRepositoryPolicy",
            "policyText",
            normal=canonical,
        ),
        document(
            "lifecycle",
            ("GetLifecyclePolicy", "lifecyclePolicyText"),
            "PutLifecyclePolicy",
            "DeleteLifecyclePolicy",
            "lifecyclePolicyText",
            normal=canonical,
        ),
        tags(
            ("ListTagsForResource", "tags"),
            address=lambda t: {"resourceArn": t.account.arn("ecr", f"repository/{t.first}")},
            locate=_NAMED,
            names=("tags", "tagKeys"),
        ),
    ),
    lost="Its images do not come back.",
    precious=True,
)

RESOURCES = [REPOSITORY]
