"""Prints docs/reference/aws-coverage.md: `python -m tests.aws.coverage`."""

from collections.abc import Iterator
from itertools import groupby

from botocore import xform_name

from backout.compensations.aws.account import service_model
from backout.compensations.aws.resource import Resource
from backout.compensations.aws.services import RESOURCES

_INTRODUCTION = """# AWS coverage

The calls that have a curated inverse. [AWS](aws.md) says what happens to all others. This page is
generated: `python -m tests.aws.coverage > docs/reference/aws-coverage.md`.

What undo does comes from the state before and after a call, not from the call's name: a `put` that
made a thing is undone by deleting it, and a `create` of one that existed changes nothing.
An undo is `exact` unless the last column says otherwise.
"""


def page() -> str:
    lines = [_INTRODUCTION]
    for service, resources in groupby(RESOURCES, lambda resource: resource.service):
        lines += [
            f"## {service_model(service).service_id}\n",
            "| Kind | Calls | Limits |",
            "|---|---|---|",
            *map(_row, resources),
            "",
        ]
    return "\n".join(lines)


def _row(resource: Resource) -> str:
    in_parts = (name for part in resource.parts for name in part.operations)
    operations = dict.fromkeys([*resource.creates, *resource.updates, *in_parts, *resource.deletes])
    calls = ", ".join(f"`{xform_name(name, '-')}`" for name in operations)
    return f"| `{resource.kind}` | {calls} | {' '.join(_limits(resource))} |"


def _limits(resource: Resource) -> Iterator[str]:
    contents = resource.contents
    if first := [part.name for part in resource.parts if part.detach and resource.creates]:
        yield f"Undoing a create first clears its {', '.join(first)}."
    if contents and contents.blocks and resource.creates:
        yield f"Undoing a create needs force while it holds any {contents.noun}."
    if extras := ", ".join(one.name for one in resource.extras):
        yield f"Deleting it needs force if someone else set its {extras}."
    if resource.updates and not resource.update:
        yield "It is put back whole, never merged."
    for part in resource.parts:
        if part.operations and part.lost:
            yield f"Restoring its {part.name} is `lossy`: {part.lost}"
    if resource.deletes and not resource.create:
        yield f"A delete is `irreversible`, and waits for approval: {resource.lost}"
    elif resource.deletes and resource.lost:
        yield f"Undoing a delete is `lossy`: {resource.lost}"
    if resource.deletes and resource.create and contents and resource.precious:
        yield f"A delete waits for approval if it holds any {contents.noun}."


if __name__ == "__main__":
    print(page(), end="")
