"""The names by which a task is found."""

import json

import pytest

from backout.model.change import Change
from backout.planning.search import fitted, resources_of


def change(id, **more):
    texts = {"label": "", "reverse": "", "reversibility": "exact"}
    return Change(item="1.1", kind="any", id=id, effect="update", **texts, **more)


@pytest.mark.parametrize(
    ("made", "names"),
    [
        (change("aws:s3-bucket:logs:tags"), ["s3://logs"]),
        (change("aws:s3-object:s3://a.b/c:d"), ["s3://a.b"]),
        (change("aws:s3-objects:s3://:12ab", touches=("s3://a", "s3://b")), ["s3://a", "s3://b"]),
        (change("aws:sqs-queue:q:us-gov-west-1:123456789012"), ["aws:sqs-queue:q"]),
        (
            change("aws:iam-role:r:123456789012:tags", depends_on=("aws:iam-role:r:123456789012",)),
            ["aws:iam-role:r"],
        ),
        (
            change("kubernetes:deployment.apps:shop/web:1a2b"),
            ["kubernetes:deployment.apps:shop/web"],
        ),
        (change("file:/app/src/a.py"), ["file:/app"]),
        (change("file:/application"), ["file:/application"]),
        (change("manual:0123456789ab"), []),
    ],
)
def test_a_name_has_only_what_a_person_knows(made, names):
    assert resources_of([made], "/app") == names


def test_too_many_names_leave_a_mark_and_spare_the_other_families():
    many = [f"aws:ssm-parameter:/é/{n}" for n in range(5000)]
    kept = fitted([*many, "s3://logs", "file:/" + "x" * 300])
    assert {"aws:*", many[0], "s3://logs", "file:*"} <= set(kept)
    assert len(json.dumps(kept, separators=(",", ":"))) < 2048
    assert fitted([*kept, "aws:ssm-parameter:/é/5000"]) == kept
    assert len(json.dumps(fitted(f"{n:040}:x" for n in range(5000)), separators=(",", ":"))) < 2048
