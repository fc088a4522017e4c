import json
import logging
import os
import sys

import pytest

from backout.compensations.recorder import Call
from backout.compensations.registry import compensation_for, recorder_for
from backout.compensations.terraform.adapter import TerraformProgram
from backout.model.errors import BackoutError, BadInput
from backout.testing import record_call
from tests.terraform.conftest import data, labels

FAILS = 'provisioner "local-exec" { command = "exit 1" }'


@pytest.mark.parametrize(
    "args", ["", "-version", "init", "plan -out=p", "state list", "apply -help", "-chdir=. output"]
)
def test_reads_pass_through(project, args):
    assert project.prepare(args) is None


def test_a_rename_waits_and_the_lost_resource_is_never_called_undone(either):
    either.write(data("table", '"rows"'))
    either.by_hand()
    either.write(data("renamed", '"rows"'))
    intent = either.prepare("apply -auto-approve")
    assert "destroy terraform_data.table" in intent.gate
    assert either.inputs() == {"table": "rows"}
    _, changes = either.finish(intent)
    assert labels(changes) == ["destroyed table", "created renamed"]
    assert changes[0].reversibility == "irreversible"
    assert '-  "input": "rows"' in changes[0].data["details"]


def test_replace_and_destroy_wait_and_a_create_does_not(project):
    project.write(data("a"))
    intent = project.prepare("apply")
    assert intent.gate is None
    assert "1 to add" in intent.show and "backout.tfplan" not in intent.show
    assert intent.prompt.endswith("Enter a value: ")
    project.finish(intent)
    assert project.prepare("apply").prompt == ""
    assert "replace terraform_data.a" in project.prepare("apply -replace terraform_data.a").gate
    intent = project.prepare("destroy")
    assert "destroy" in intent.prompt and "destroy terraform_data.a" in intent.gate
    assert labels(project.finish(intent)[1]) == ["destroyed a"]
    assert project.inputs() == {}


def test_the_plan_that_was_checked_is_the_one_applied(either):
    either.write(data("a"))
    either.by_hand("plan -out=saved")
    either.write(data("b"))
    intent = either.prepare("apply saved")
    assert (intent.show, intent.prompt) == ("", "")
    either.by_hand("plan -out=saved")
    _, changes = either.finish(intent)
    assert either.inputs() == {"a": "1"}
    either.undo(changes)
    assert either.inputs() == {}


def test_what_a_colleague_applies_while_the_step_waits_is_not_the_steps(project):
    project.apply(data("a"))
    project.write(data("a") + data("b"))
    intent = project.prepare("apply -auto-approve")
    project.by_hand()
    outcome, changes = project.finish(intent)
    assert "stale" in outcome.stderr
    assert [change.reversibility for change in changes] == ["manual"]


def test_a_failed_apply_is_recorded_and_undone(either):
    chain = data("b", "terraform_data.a.id", FAILS) + data("c", "terraform_data.b.id")
    changes = either.apply(data("a") + chain)
    assert labels(changes) == ["created a", "created b in part"]
    assert changes[1].depends_on == (changes[0].id,)
    either.undo(changes)
    assert either.inputs() == {}


def test_a_destroy_that_exits_1_is_recorded_as_far_as_it_got(project):
    stuck = 'provisioner "local-exec" {\nwhen = destroy\ncommand = "exit 1"\n}'
    project.write(data("a", extra=stuck) + data("b", "terraform_data.a.id"))
    project.by_hand()
    changes = project.record("destroy -auto-approve")
    assert list(project.inputs()) == ["a"]
    assert labels(changes) == ["destroyed b", "terraform did not finish with 1 resource"]


@pytest.mark.parametrize(
    ("text", "args", "message"),
    [
        ("resource {", "apply -auto-approve", "Unclosed configuration block"),
        (data("a"), "apply -json", "auto-approve required"),
        (data("a"), "apply absent", "no such file"),
    ],
)
def test_a_bad_apply_fails_and_changes_nothing(project, text, args, message):
    project.write(text)
    outcome, changes = project.finish(project.prepare(args))
    assert outcome.exit_code == 1 and message in outcome.stderr
    assert changes == [] and project.inputs() == {}


def test_json_output_has_the_messages_of_a_plain_apply(either):
    def kinds(stream):
        return sorted(json.loads(line)["type"] for line in stream.splitlines())

    either.write(data("a"))
    outcome, _ = either.finish(either.prepare("apply -auto-approve -json"))
    (either.folder / "terraform.tfstate").unlink()
    assert kinds(outcome.stdout) == kinds(either.by_hand("apply -auto-approve -json"))


def test_folder_workspace_and_variables_are_pinned(either):
    names = "".join(f'variable "{name}" {{}}\n' for name in "abcd")
    either.write(names + data("x", '"${var.a}${var.b}${var.c}${var.d}"'), "sub/main.tf")
    either.write('d = "4"', "sub/more.tfvars")
    either.by_hand("-chdir=sub workspace new blue")
    plain = either.env
    either.env = plain | {"TF_VAR_a": "1", "TF_CLI_ARGS_apply": "-var b=2 -auto-approve -var c=no"}
    changes = either.record("""-chdir=sub apply -var "c=it's 3" -var-file more.tfvars""")
    blue = "sub/terraform.tfstate.d/blue/terraform.tfstate"
    assert either.inputs(blue) == {"x": "12it's 34"}

    either.env = plain | {"TF_VAR_a": "x", "TF_VAR_b": "x", "TF_VAR_c": "x", "TF_VAR_d": "x"}
    either.by_hand("-chdir=sub workspace select default")
    either.by_hand("-chdir=sub apply -auto-approve")
    either.env = plain | {"TF_CLI_ARGS": "-bogus"}
    either.undo(changes)
    assert either.inputs(blue) == {}
    assert either.inputs("sub/terraform.tfstate") == {"x": "xxxx"}


def test_an_ephemeral_variable_reaches_the_apply(project):
    use = 'provisioner "local-exec" { command = "echo ${var.e} > seen" }'
    project.apply('variable "e" { ephemeral = true }\n' + data("a", extra=use), "-var e=brief")
    assert (project.folder / "seen").read_text() == "brief\n"


def test_sensitive_values_reach_no_argument_history_diff_or_log(either, caplog):
    caplog.set_level(logging.DEBUG)
    either.watch()
    text = 'variable "v" { sensitive = true }\n' + data("a", '{ url = "db/${var.v}", size = 1 }')
    changes = either.apply(text, "-var v=hunter-one") + either.apply(text, "-var v=hunter-two")
    assert either.inputs() == {"a": {"url": "db/hunter-two", "size": 1}}
    shown = [compensation_for(each.kind).diff(each, either.context) for each in changes]
    assert '"url": "(sensitive value)"' in shown[0] and '"size": 1' in shown[0]
    changes += either.undo(changes[1:])
    assert either.inputs() == {"a": {"url": "db/hunter-one", "size": 1}}
    shown += [each.model_dump_json(exclude={"data"}) for each in changes]
    arguments = either.log.read_text()
    assert "apply" in arguments
    assert "hunter" not in "".join([*shown, arguments, caplog.text])


def test_an_update_from_an_unseen_configuration_is_manual_with_the_old_values(project):
    project.write(data("a", '"old"'))
    project.by_hand()
    [change] = project.apply(data("a", '"new"'))
    assert change.reversibility == "manual"
    assert 'input: "old" → "new"' in change.notes


@pytest.mark.parametrize(
    "args",
    [
        "state rm terraform_data.a",
        "taint terraform_data.a",
    ],
)
def test_other_writes_are_manual_with_a_command_that_works(project, args):
    def observe():
        state = json.loads((project.folder / "terraform.tfstate").read_text())
        found = [(each["name"], *each["instances"]) for each in state["resources"]]
        return [(name, each["attributes"]["id"], each.get("status")) for name, each in found]

    project.write(data("a") + data("b"))
    project.by_hand("apply -auto-approve -target terraform_data.a")
    before = observe()
    [change] = project.record(args)
    assert change.reversibility == "manual" and observe() != before
    project.paste(change.manual_command)
    assert observe() == before


def test_a_state_command_that_fails_is_not_listed(project):
    project.write(data("a"))
    assert project.record("taint terraform_data.absent") == []
    assert project.record("force-unlock -force 1") == []


def test_a_typed_step_applies_with_its_variables_in_a_file(either):
    either.write('variable "v" {}\n' + data("a", "var.v") + data("b"))
    blank = either.call("").model_copy(update={"cwd": str(either.folder.parent), "argv": []})
    step = {"dir": either.folder.name, "program": either.tool, "vars": {"v": {"k": ["text"]}}}
    step["targets"] = ["terraform_data.a"]
    call = recorder_for(either.tool).call_for(step, blank, either.context)
    assert "text" not in " ".join(call.argv)
    changes = record_call(call, either.context)
    assert either.inputs() == {"a": {"k": ["text"]}}
    either.paste(changes[0].manual_command, stdin="yes\n")
    assert either.inputs() == {}


@pytest.mark.parametrize("step", [{"dir": "absent"}, {"var_files": ["absent"]}])
def test_a_bad_typed_step_names_what_is_missing(project, step):
    with pytest.raises(BadInput, match="absent"):
        blank = Call(tool="terraform", cwd=str(project.folder))
        recorder_for("terraform").call_for(step, blank, project.context)


def test_the_adapter_passes_only_its_own_environment_and_stops_a_hung_program(project):
    program = TerraformProgram(sys.executable, project.folder, {"ONLY": "1"}, project.context)
    seen = program.output_of("-c", "import os; print(*os.environ)").split()
    assert "ONLY" in seen and "PATH" not in seen and "ONLY" not in os.environ
    with pytest.raises(BackoutError, match="no answer"):
        program.cmd("-c", "import time; time.sleep(600)", timeout=0.2)
