"""What the rows of load balancers and of their listeners share."""

from collections.abc import Iterator
from typing import Any

from backout.compensations.aws.parts import tags
from backout.compensations.aws.resource import ApiCall, Key, Part, Resource, Thing, at, on
from backout.compensations.aws.states import State, changed_entries, present


def arn_title(key: Key) -> str:
    """The name in an ARN, and its last id: `shop/50dc6c495c0c9188`."""
    kind, *words = next(iter(key.values())).rpartition(":")[2].split("/")
    name = words[:1] if kind == "targetgroup" else words[1:2]
    return "/".join([*name, *words[-1:]])


def describe(thing: Thing, noun: str) -> Any:
    return thing.account.get(f"Describe{noun}s", f"{noun}s[0]", **{f"{noun}Arns": [thing.first]})


def children(
    thing: Thing, resource: Resource, plural: str, shown: str
) -> Iterator[tuple[str, str, None, Any]]:
    """A balancer's listeners, or a listener's rules, as contents that go when it does."""
    for each in thing.get(f"Describe{plural}", f"{plural}[?!IsDefault]") or ():
        child = resource.thing(thing.account, each)
        yield f"{shown.lower()} {each.get(shown, 'any')}", child.id, None, each


def attributes(noun: str) -> Part:
    def read(thing: Thing) -> State:
        return present(
            dict(thing.get(f"Describe{noun}Attributes", "Attributes[].[Key, Value]") or ())
        )

    def write(thing: Thing, now: State, wanted: State) -> list[ApiCall]:
        values = [{"Key": n, "Value": wanted.get(n, "")} for n in changed_entries(now, wanted)]
        return [thing.api(f"Modify{noun}Attributes", Attributes=values)]

    return Part("attributes", read, write, on(f"Modify{noun}Attributes"))


def elb_tags(key: str, kind: str) -> Part:
    return tags(
        ("DescribeTags", "TagDescriptions[0].Tags"),
        "AddTags",
        "RemoveTags",
        address=lambda thing: {"ResourceArns": [thing.first]},
        locate=at(key, "ResourceArns", lambda arn: arn if f":{kind}/" in arn else None),
    )
