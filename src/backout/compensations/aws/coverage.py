"""Prints docs/reference/aws-coverage.md: `python -m backout.compensations.aws.coverage`."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from botocore import xform_name

from backout.compensations.aws.account import service_model
from backout.compensations.aws.resource import Resource
from backout.compensations.aws.services import RESOURCES

_INTRODUCTION = """# AWS coverage

The calls that have a curated inverse. [AWS](aws.md) says what happens to all others. This page is
generated: `python -m backout.compensations.aws.coverage > docs/reference/aws-coverage.md`.

What undo does comes from the state before and after a call, not from the call's name: a `put` that
made a thing is undone by deleting it, and a `create` of one that existed changes nothing.
"""


def page() -> str:
    lines = [_INTRODUCTION]
    for service, resources in groupby(RESOURCES, lambda resource: resource.service):
        lines += [
            f"## {service_model(service).service_id}\n",
            "| Kind | Calls | Undo | Reversibility |",
            "|---|---|---|---|",
            *(row for resource in resources for row in _rows(resource)),
            "",
        ]
    return "\n".join(lines)


def _rows(resource: Resource) -> Iterator[str]:
    def row(operations: Iterable[str], undo: str, reversibility: str) -> str:
        calls = ", ".join(f"`{xform_name(name, '-')}`" for name in operations)
        return f"| `{resource.kind}` | {calls} | {undo} | {reversibility} |"

    def losing(lost: str) -> str:
        return f"lossy. {lost}" if lost else "exact"

    contents, extras = resource.contents, ", ".join(one.name for one in resource.extras)
    checked = f". Fails, unless forced, if someone else set its {extras}" if extras else ""
    if resource.creates:
        undo = f"Deletes the {resource.noun}"
        if first := [part.name for part in resource.parts if part.detach]:
            undo += f", after clearing its {', '.join(first)}"
        if contents and contents.blocks:
            undo += f". Fails while it holds any {contents.noun}, unless forced"
        yield row(resource.creates, undo + checked, "exact")
    if resource.updates:
        undo = (
            "Puts the old settings back"
            if resource.update
            else "Puts the old one back, or deletes a new one"
        )
        yield row(resource.updates, undo + checked * (not resource.creates), "exact")
    for part in resource.parts:
        if part.operations:
            yield row(part.operations, f"Restores its {part.name}", losing(part.lost))
    if resource.deletes and resource.create:
        gated = (
            f". The call waits for approval if it holds any {contents.noun}"
            if contents and resource.precious
            else ""
        )
        yield row(resource.deletes, f"Recreates it{gated}", losing(resource.lost))
    elif resource.deletes:
        yield row(
            resource.deletes, "None. The call waits for approval", f"irreversible. {resource.lost}"
        )


if __name__ == "__main__":
    print(page(), end="")
