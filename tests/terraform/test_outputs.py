"""Outputs go back after the resources that they may describe."""

import json

import pytest

from backout.model.errors import LeftAlone
from tests.terraform.conftest import data, labels, output


def test_outputs_stay_with_a_resource_that_stays(project):
    uses = output("o", "terraform_data.a.input")
    project.apply(data("a") + uses)
    changes = project.apply(data("a", '"2"') + uses)
    assert labels(changes) == ["changed outputs (o)", "updated a (input)"]
    with pytest.raises(LeftAlone, match=r"may describe terraform_data\.a"):
        project.undo(changes[:1])
    assert project.outputs()["o"]["value"] == "2"
    replaced = project.apply(data("a", '"3"', "triggers_replace = 1") + uses)
    assert [each.reversibility for each in replaced] == ["manual", "irreversible"]


@pytest.mark.slow
def test_outputs_of_several_applies_go_back(backout):
    def text(n):
        own = data("a", n) + output("lit", n) + output("a", "terraform_data.a.output")
        return own + "".join(
            data(f"n{i}") + output(f"n{i}", f"terraform_data.n{i}.id") + output(f"l{i}", i)
            for i in range(n)
        )

    def outputs():
        return json.loads((backout.workspace / "terraform.tfstate").read_text())["outputs"]

    (backout.workspace / "main.tf").write_text(text(0))
    backout.outside("terraform apply -auto-approve")
    before = outputs()
    for n in range(3):
        (backout.workspace / "new").write_text(text(n))
        backout.sh("cp new main.tf; terraform apply -auto-approve")
    backout.rollback("all")
    assert outputs() == before
    backout.outside("terraform plan -detailed-exitcode")
