"""Through the shim, the worker and Temporal."""

import json
from dataclasses import replace

import pytest

from tests.support.terraform import commands, providers, resources, watched
from tests.terraform.conftest import data

FILE = 'resource "local_file" "f" {\n  filename = "../made"\n  content = var.v\n}\n'


pytestmark = pytest.mark.slow


def test_one_step_that_writes_initialises_and_applies_is_rolled_back(backout):
    text = providers("local") + 'variable "v" { sensitive = true }\n' + FILE + data("a")
    (backout.workspace / "source").write_text(text)
    script = (
        "mkdir infra; cd infra; cp ../source main.tf; terraform init; echo yes | terraform apply"
    )
    done = backout.using(TF_VAR_v="hunter-one").sh(script)
    assert "Enter a value" in done.stdout and "Apply complete" in done.stdout
    assert (backout.workspace / "made").read_text() == "hunter-one"
    report = backout.rollback("all")
    ours = [item for item in report["items"] if item["id"].startswith("terraform:")]
    assert [item["result"] for item in ours] == ["ok", "ok"]
    assert resources(backout.workspace / "infra/terraform.tfstate") == {}
    assert not (backout.workspace / "made").exists()
    assert not (backout.workspace / "infra/main.tf").exists()
    assert "hunter" not in backout.history_and_logs(report["rollback"])


def test_a_declined_apply_and_a_denied_destroy_change_nothing(backout):
    state = backout.workspace / "terraform.tfstate"
    (backout.workspace / "main.tf").write_text(data("a"))
    backout.sh("echo no | tofu apply", expect=1)
    assert resources(state) == {} and backout.changes() == []
    backout.outside("tofu apply -auto-approve")
    with backout.spawn("run", "--", "tofu", "destroy", "-auto-approve") as waiting:
        backout("deny", backout.waiting_step()["step"])
        waiting.communicate(timeout=120)
    assert waiting.returncode != 0
    assert list(resources(state)) == ["terraform_data.a"]


def test_typed_steps_create_and_update_and_both_are_rolled_back(backout):
    state = backout.workspace / "terraform.tfstate"
    (backout.workspace / "main.tf").write_text('variable "v" {}\n' + data("a", "var.v"))
    steps = [{"terraform": {"vars": {"v": value}}} for value in ("one", "two")]
    (backout.workspace / "task.json").write_text(json.dumps({"workspace": ".", "steps": steps}))
    backout("submit", "task.json", "--wait")
    assert resources(state)["terraform_data.a"]["input"]["value"] == "two"
    backout.rollback("--item", "2")
    assert resources(state)["terraform_data.a"]["input"]["value"] == "one"
    backout.rollback("all")
    assert resources(state) == {}


def test_twelve_updates_take_three_plans_and_each_keeps_its_own_result(backout, tmp_path):
    def inputs():
        state = resources(backout.workspace / "terraform.tfstate")
        return [state[f"terraform_data.r{n}"]["input"]["value"] for n in range(12)]

    def write(*values):
        text = "".join(data(f"r{n}", f'"{value}"') for n, value in enumerate(values))
        (backout.workspace / "main.tf").write_text(text)

    env, log = watched(backout.env, tmp_path / "spy")
    backout = replace(backout, env=env)
    for value in ("good", "bad", "worse"):
        write(*[value] * 12)
        backout.sh("terraform apply -auto-approve")
    commands(log)
    report = backout.rollback("--item", "2", "--item", "3")
    assert [item["result"] for item in report["items"] if item["selected"]] == ["ok"] * 24
    assert inputs() == ["good"] * 12
    assert [each for each in commands(log) if each != "show"] == ["plan", "plan", "apply", "plan"]

    write(*["again"] * 12)
    backout.sh("terraform apply -auto-approve")
    plan = backout.json("rollback", "--item", "5")
    write("theirs", *["again"] * 11)
    backout.outside("terraform apply -auto-approve")
    report = backout.json("confirm", plan["rollback"], "--plan", plan["plan"], expect=1)
    assert report["counts"] == {"ok": 11, "failed": 1}
    assert inputs() == ["theirs", *["good"] * 11]


def test_an_apply_that_fails_for_many_is_read_back_with_one_plan(backout, tmp_path):
    env, log = watched(backout.env, tmp_path / "spy")
    backout = replace(backout, env=env)
    stuck = 'provisioner "local-exec" {\nwhen = destroy\ncommand = "exit 1"\n}'
    (backout.workspace / "main.tf").write_text("".join(data(n, extra=stuck) for n in "abc"))
    backout.sh("terraform apply -auto-approve")
    commands(log)
    assert backout.rollback("infra", expect=1)["counts"] == {"failed": 3}
    assert [each for each in commands(log) if each != "show"] == ["plan", "plan", "apply", "plan"]
