"""Counts the updates in botocore's models that get a reader and a reverse.

Run it with `python -m tests.aws.update_census`.
"""

from collections import Counter

from backout.compensations.aws.account import (
    isolated_session,
    members_of,
    required_of,
    service_model,
)
from backout.compensations.aws.derived import recipe_for
from backout.compensations.aws.derived_tags import tags_for
from backout.compensations.aws.readers import reader_for
from backout.compensations.aws.spelling import is_own, parts_of
from backout.compensations.aws.updates import update_for
from backout.compensations.aws.watching import ROWS

VERBS = ("Update", "Modify", "Set", "Put", "Change", "Enable", "Disable", "Tag", "Untag")


def _blank(shape):
    if shape.type_name == "structure":
        return {name: _blank(shape.members[name]) for name in shape.required_members}
    return {"list": ["x"], "map": {"x": "x"}}.get(shape.type_name, "x")


def _reverses(service, operation, params):
    if tags_for(service, operation, params) or recipe_for(service, operation, params):
        return True
    reader = reader_for(service, operation, params)
    return bool(reader and update_for(service, operation, params, reader))


def judge(service, operation):
    """Each call has the required parameters, one name of the thing, and at most one setting."""
    blanks = {name: _blank(shape) for name, shape in members_of(service, operation).items()}
    needed = required_of(service, operation)
    own = [name for name in blanks if is_own(name, parts_of(operation)[2])]
    base = {name: blanks[name] for name in needed + own[: not set(own) & set(needed)]}
    calls = [base, *({**base, name: blanks[name]} for name in blanks if name not in base)]
    reverses = any(_reverses(service, operation, params) for params in calls)
    reads = reverses or bool(reader_for(service, operation, base))
    return Counter(operations=1, reader=reads, reverse=reverses)


if __name__ == "__main__":
    counts = {verb: Counter() for verb in VERBS}
    services = isolated_session().get_available_services()
    for service in services:
        for operation in service_model(service).operation_names:
            if parts_of(operation)[1] in VERBS and (service, operation) not in ROWS:
                counts[parts_of(operation)[1]] += judge(service, operation)
    print(len(services), "services")
    for verb, found in {**counts, "All": sum(counts.values(), Counter())}.items():
        print(verb, dict(found))
