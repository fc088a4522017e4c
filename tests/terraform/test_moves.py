"""Moves and imports go back with their files, or neither goes back."""

import json

import pytest

from backout.compensations.terraform.blocks import declaration
from backout.model.errors import FirmConflict, HeldBack
from tests.support.terraform import resources
from tests.terraform.conftest import data, labels

MOVED = "moved {\nfrom = terraform_data.a\nto = terraform_data.b\n}\n"
IMPORT = 'import {\nto = terraform_data.c\nid = "theirs"\n}\n'
APPLY = "terraform apply -auto-approve"
MOVE = "terraform state mv terraform_data.a terraform_data.b"
SETTLED = "terraform plan -detailed-exitcode"


def test_a_move_and_an_import_go_back_only_once_the_files_have(either):
    either.apply(data("a") + data("user", "terraform_data.a.id"))
    before = either.resources()
    changes = either.apply(
        data("b", '"2"') + data("user", "terraform_data.b.id") + data("c", "null") + MOVED + IMPORT
    )
    assert labels(changes) == ["updated b (input)", "moved a to b, imported c"]
    with pytest.raises(HeldBack, match=r"would not declare terraform_data\.a"):
        either.undo(changes)
    either.write(data("a") + data("user", "terraform_data.a.id"))
    either.undo(changes)
    assert either.resources() == before
    state = json.loads((either.folder / "terraform.tfstate").read_text())
    assert state["resources"][1]["instances"][0]["dependencies"] == ["terraform_data.a"]
    either.by_hand("plan -detailed-exitcode")


def test_undoing_an_import_leaves_the_thing(project):
    gone = 'provisioner "local-exec" {\nwhen = destroy\ncommand = "touch destroyed"\n}'
    project.write(data("c", extra=gone))
    project.undo(project.record("import terraform_data.c theirs"))
    assert project.resources() == {} and not (project.folder / "destroyed").exists()


def test_several_moves_with_modules_and_keys_go_back_in_one_write(project):
    project.watch()
    project.write(data("r", extra='for_each = toset(["x.y", "z"])'), "m/main.tf")
    project.write('module "m" {\nsource = "./m"\ncount = 1\n}\n' + data("a"))
    project.by_hand("init && terraform apply -auto-approve -state=elsewhere")
    before = project.resources("elsewhere")
    changes = []
    for words in ("module.m[0] module.n", "terraform_data.a terraform_data.b[3]"):
        changes += project.record(f"state mv -state=elsewhere {words}")
    project.log.write_text("")
    project.undo(changes)
    assert project.log.read_text().count("state push") == 1
    assert project.resources("elsewhere") == before
    project.by_hand("plan -detailed-exitcode -state=elsewhere")


def test_a_move_never_goes_back_onto_another_resource_or_from_elsewhere(project):
    project.apply(data("a"))
    changes = project.record(MOVE.removeprefix("terraform "))
    project.write(data("a") + data("b"))
    project.by_hand()
    with pytest.raises(FirmConflict, match="Another resource"):
        project.undo(changes, force=True)
    project.by_hand("state mv terraform_data.b terraform_data.c")
    with pytest.raises(FirmConflict, match=r"moved to terraform_data\.c"):
        project.undo(changes, force=True)


@pytest.mark.parametrize(
    ("name", "text", "declared"),
    [
        ("a.tf", 'resource "t" "a" { count = 2 }', ["t.a[0]"]),
        ("a.tf", 'resource t a {\n x = "}${f("a")}"\n b {\n count = 1\n }\n}', ["t.a"]),
        ("a.tf", '/* resource "t" "a" {} */\n# resource "t" "a" {}\ndata "t" "a" {}', []),
        ("a.tf", 'locals {\n x = <<-E\n}\nresource "t" "a" {}\n  E\n}\n', []),
        ("a.tf", 'resource "t" "a" {\r\n for_each = {\r\n k = 1\r\n }\r\n}\r\n', ['t.a["k"]']),
        ("a.tf.json", '{"resource": {"t": [{"a": {"count": 1}}]}}', ["t.a[0]"]),
        ("a.tf.json", "[", []),
    ],
)
def test_what_a_file_declares(name, text, declared):
    def files(_):
        return {name: text.encode()}

    addresses = ("t.a", "t.a[0]", 't.a["k"]', "module.m.t.a")
    assert [each for each in addresses if declaration(each, "/", files)] == declared


@pytest.mark.slow
@pytest.mark.parametrize(
    ("after", "steps"),
    [
        (data("b") + data("c", "null") + MOVED + IMPORT, ["cp new main.tf", APPLY]),
        (data("b") + MOVED, [f"cp new main.tf; {APPLY}"]),
        (
            data("b") + data("c", "null"),
            [MOVE, "cp new main.tf", "terraform import terraform_data.c theirs"],
        ),
    ],
    ids=["blocks", "one step", "commands"],
)
def test_both_go_back_or_neither(backout, after, steps):
    def look():
        backout.outside(SETTLED)
        return main.read_text(), resources(backout.workspace / "terraform.tfstate")

    main = backout.workspace / "main.tf"
    main.write_text(data("a"))
    (backout.workspace / "new").write_text(after)
    backout.outside(APPLY)
    before = look()
    for step in steps:
        backout.sh(step)
    changed = look()
    for half in ("files", "infra"):
        items = backout.rollback(half, expect=1)["items"]
        chosen = [item for item in items if item["selected"]]
        assert all(item["held"] for item in chosen) and "held back" in chosen[0]["detail"]
        assert look() == changed
    backout.rollback("all")
    assert look() == before


@pytest.mark.slow
def test_a_file_that_cannot_go_back_keeps_the_state_as_it_is(backout):
    main = backout.workspace / "main.tf"
    main.write_text(data("a"))
    backout.outside(APPLY)
    backout.sh(f"""sed -i 's/"a"/"b"/' main.tf; {MOVE}""")
    main.write_text(main.read_text().replace('"b" {', '"b" { # theirs'))
    backout.rollback("all", expect=1)
    assert "theirs" in main.read_text()
    backout.outside(SETTLED)


@pytest.mark.slow
def test_what_was_created_moved_and_updated_in_turn_goes_back(backout):
    def apply(text):
        (backout.workspace / "new").write_text(text)
        backout.sh(f"cp new main.tf; {APPLY}")
        return resources(backout.workspace / "terraform.tfstate")

    before = apply(data("a") + data("user", 1, "depends_on = [terraform_data.a]"))
    apply(data("b") + data("user", 2, "depends_on = [terraform_data.b]") + data("new") + MOVED)
    backout.rollback("--item", "2")
    assert resources(backout.workspace / "terraform.tfstate") == before
    backout.outside(SETTLED)


def test_a_move_stays_while_another_file_uses_the_new_address(project):
    project.apply(data("a"))
    changes = project.record(MOVE.removeprefix("terraform "))
    project.write(data("theirs", '"${terraform_data.b.output}"'), "c.tf")
    with pytest.raises(HeldBack, match=r"c\.tf would still use terraform_data\.b"):
        project.undo(changes)
    project.write("# terraform_data.b\n" + data("theirs", "terraform_data.a.output"), "c.tf")
    project.undo(changes)
    assert list(project.resources()) == ["terraform_data.a"]


def test_an_updated_import_has_no_command_that_names_its_address(project):
    changes = project.apply(data("c") + IMPORT)
    assert labels(changes) == ["imported c", "updated c"]
    assert changes[1].manual_command is None


@pytest.mark.slow
def test_files_are_not_redone_without_the_import_and_move(backout):
    main, moved = backout.workspace / "main.tf", backout.workspace / "moved.tf"
    main.write_text(data("a"))
    backout.outside(APPLY)
    (backout.workspace / "new").write_text(data("b") + data("c", "null"))
    backout.sh(
        f"cp new main.tf; echo '{MOVED}' > moved.tf; {MOVE}; terraform import terraform_data.c x"
    )
    backout.rollback("all")
    backout.rollback("--item", "2", expect=1)
    assert main.read_text() == data("a") and not moved.exists()
    backout.outside(SETTLED)


@pytest.mark.slow
def test_a_later_edit_of_the_variables_that_give_a_moved_key_is_held(backout):
    keyed = data("svc", extra="for_each = var.all")
    (backout.workspace / "main.tf").write_text(keyed + 'variable "all" {}\n')
    (backout.workspace / "terraform.tfvars").write_text("all = { one = 1 }\n")
    backout.outside(APPLY)
    backout.sh("""terraform state mv 'terraform_data.svc["one"]' 'terraform_data.svc["prod"]'""")
    backout.sh("sed -i s/one/prod/ terraform.tfvars")
    backout.rollback("--item", "2", expect=1)
    backout.outside(SETTLED)


@pytest.mark.slow
def test_a_later_edit_that_gives_a_moved_key_is_held(backout):
    keyed = data("svc", extra="for_each = local.all")
    (backout.workspace / "main.tf").write_text(keyed + "locals {\nall = { one = 1 }\n}\n")
    backout.outside(APPLY)
    backout.sh("""terraform state mv 'terraform_data.svc["one"]' 'terraform_data.svc["prod"]'""")
    backout.sh("sed -i s/one/prod/ main.tf")
    backout.sh("sed -i 's/prod = 1/prod = 2/' main.tf")
    backout.rollback("--item", "3")
    backout.rollback("--item", "2", expect=1)
    backout.outside(SETTLED)
    backout.rollback("all")
    assert list(resources(backout.workspace / "terraform.tfstate")) == ['terraform_data.svc["one"]']
    backout.outside(SETTLED)
