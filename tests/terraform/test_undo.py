import fcntl
import http.server
import json
import shutil
import threading
from dataclasses import replace

import pytest

from backout.compensations.registry import compensation_for
from backout.model.errors import BackoutError, Conflict, DependencyError, TargetUnavailable
from tests.support.terraform import providers
from tests.terraform.conftest import data, labels


def check(project, change, selected, **options):
    context = replace(project.context, selected={each.id for each in selected}, **options)
    return compensation_for(change.kind).check(change, context, force=False)


@pytest.mark.parametrize("removed", [".terraform.lock.hcl", ".terraform"])
def test_undo_needs_none_of_the_files_and_leaves_none_behind(either, removed):
    either.write(providers("local") + 'module "m" { source = "../shared" }')
    module = """resource "local_file" "f" {
      for_each = toset(["a b"])
      filename = "out/${each.key}"
      content  = templatefile("${path.module}/text.tpl", {})
    }"""
    either.write(providers("local") + module, "../shared/main.tf")
    either.write("hello", "../shared/text.tpl")
    either.by_hand("init")
    changes = either.record()
    assert labels(changes) == ['created module.m.local_file.f["a b"]']
    made = either.folder / "out/a b"
    assert made.read_text() == "hello"
    either.paste(f"rm -r main.tf ../shared {removed}; echo 'not valid' > later.tf")
    expected = [path for path in either.files() if path != str(made)]
    either.undo(changes)
    assert either.files() == expected
    assert either.resources() == {}


def test_a_file_that_was_already_removed_is_dropped_from_the_state(project):
    project.write(
        providers("local") + 'resource "local_file" "f" {\nfilename = "f"\ncontent = ""\n}'
    )
    project.by_hand("init")
    changes = project.record()
    (project.folder / "f").unlink()
    project.undo(changes)
    assert project.resources() == {}
    assert not (project.folder / "f").exists()


def test_an_unselected_dependent_is_never_taken(project):
    first, second = project.apply(data("a") + data("b", "terraform_data.a.id"))
    with pytest.raises(BackoutError, match=r"also destroy terraform_data\.b"):
        project.undo([first], force=True)
    assert check(project, first, [first, second]).notes == ("after terraform_data.b",)
    with pytest.raises(DependencyError):
        compensation_for(first.kind).undo(
            first, check(project, first, [first, second]), project.context
        )
    assert list(project.inputs()) == ["a", "b"]


def test_a_colleagues_later_dependent_is_never_orphaned(project):
    changes = project.apply(data("a"))
    project.write(data("theirs", "terraform_data.a.id"), "theirs.tf")
    project.by_hand()
    with pytest.raises(BackoutError, match=r"also destroy terraform_data\.theirs"):
        project.undo(changes, everything=True)
    assert list(project.inputs()) == ["a", "theirs"]


def test_a_full_destroy_is_only_for_all_and_only_if_the_task_made_everything(project):
    text = data("a") + data("b") + 'output "o" { value = 1 }\n'
    project.undo(project.apply(text)[1:])
    assert (project.inputs(), list(project.outputs())) == ({}, ["o"])
    project.undo(project.apply(text), everything=True)
    assert (project.inputs(), project.outputs()) == ({}, {})

    project.by_hand()
    changes = project.apply(data("a") + data("b") + data("c") + data("d"))
    project.undo(changes, everything=True)
    assert list(project.inputs()) == ["a", "b"]


def test_an_older_resource_that_came_to_use_a_new_one_is_put_back_first(either):
    either.watch()
    either.apply(data("old"))
    before = either.resources()
    changes = either.apply(data("new") + data("old", "terraform_data.new.id"))
    assert labels(changes) == ["created new", "updated old (input)"]
    with pytest.raises(BackoutError, match=r"also destroy terraform_data\.old"):
        either.undo(changes[:1])
    assert either.roll_back(changes) == (4, 2)
    assert either.resources() == before


def test_a_raised_count_goes_back_without_what_depends_on_the_rest(project):
    def text(count):
        return data("a", extra=f"count = {count}") + data("b", "terraform_data.a[0].id")

    project.watch()
    project.apply(text(1))
    before = project.resources()
    assert project.roll_back(project.apply(text(4))) == (2, 1)
    assert project.resources() == before


def test_updates_that_follow_from_each_other_go_back_together(project):
    follower = data("b", "terraform_data.a.output")
    project.apply(data("a") + follower)
    changes = project.apply(data("a", '"2"') + follower)
    assert labels(changes) == ["updated b (input)", "updated a (input)"]
    assert check(project, changes[1], changes).notes == ('input: "2" → "1"',)
    with pytest.raises(BackoutError, match=r"also change terraform_data\.a"):
        project.undo(changes[:1])
    project.undo(changes)
    assert project.inputs() == {"a": "1", "b": "1"}


def test_a_create_and_later_updates_all_go_back(project):
    changes = [project.apply(data("a", f'"{number}"'))[0] for number in range(3)]
    project.undo(changes[2:])
    assert project.inputs() == {"a": "1"}
    project.undo(changes[:2])
    assert project.inputs() == {}


def test_force_overrides_drift_and_never_takes_a_replacement(project):
    created = project.apply(data("a") + data("b"))
    updated = project.apply(data("a", '"2"') + data("b"))
    project.write(data("a", '"theirs"') + data("b"))
    project.by_hand("apply -auto-approve -replace terraform_data.b")
    with pytest.raises(Conflict, match="replaced since"):
        project.undo(created[1:], force=True)
    with pytest.raises(Conflict, match='"1" → "theirs"'):
        project.undo(created[:1])
    project.undo(updated, force=True)
    assert project.inputs() == {"a": "1", "b": "1"}


def test_what_the_task_made_and_then_replaced_is_still_its_own(project):
    changes = project.apply(data("a"))
    changes += project.record("apply -auto-approve -replace terraform_data.a")
    assert [change.reversibility for change in changes] == ["exact", "irreversible"]
    project.undo(changes)
    assert project.inputs() == {}


def test_a_resource_that_only_left_its_address_is_not_called_gone(project):
    first, second = project.apply(data("a") + data("b"))
    project.record("state rm terraform_data.a")
    project.by_hand("state mv terraform_data.b terraform_data.c")
    with pytest.raises(Conflict, match="not destroyed"):
        project.undo([first])
    with pytest.raises(Conflict, match=r"moved to terraform_data\.c"):
        project.undo([second])


def test_another_state_in_the_same_place_is_left_alone(project):
    changes = project.apply(data("a"))
    (project.folder / "terraform.tfstate").unlink()
    project.by_hand()
    with pytest.raises(TargetUnavailable, match="lineage"):
        project.undo(changes, force=True)
    assert project.inputs() == {"a": "1"}


def test_a_locked_state_is_respected_even_from_a_mirror(project, monkeypatch):
    monkeypatch.setattr("backout.compensations.terraform.runner.LOCK_TIMEOUT", "0s")
    changes = project.apply(data("a"), "-state=elsewhere.json")
    project.write("")
    compensation = compensation_for(changes[0].kind)
    reversal = check(project, changes[0], changes)
    with (project.folder / "elsewhere.json").open("r+") as state:
        fcntl.lockf(state, fcntl.LOCK_EX)
        with pytest.raises(BackoutError, match="state lock"):
            compensation.undo(changes[0], reversal, project.context)
    assert project.inputs("elsewhere.json") == {"a": "1"}
    project.undo(changes)
    assert project.inputs("elsewhere.json") == {}


class Backend(http.server.BaseHTTPRequestHandler):
    """Terraform's http backend, for the user `me` with the password `right`."""

    def do_GET(self):
        allowed = self.headers["Authorization"] == "Basic bWU6cmlnaHQ="
        if allowed and self.command == "POST":
            self.server.state = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(401 if not allowed else 200 if self.server.state else 404)
        self.end_headers()
        self.wfile.write(self.server.state * allowed)

    do_POST = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def backend():
    with http.server.HTTPServer(("127.0.0.1", 0), Backend) as server:
        server.state = b""
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def test_a_remote_state_is_reached_with_fresh_credentials_after_its_folder_is_gone(either, backend):
    address = f"http://127.0.0.1:{backend.server_port}"
    either.write(f'terraform {{\nbackend "http" {{ address = "{address}" }}\n}}\n' + data("a"))
    plain = either.env
    either.env = plain | {"TF_HTTP_USERNAME": "me", "TF_HTTP_PASSWORD": "right"}
    either.by_hand("init")
    changes = either.record()
    shutil.rmtree(either.folder)
    for wrong in ({}, {"TF_HTTP_PASSWORD": "wrong"}):
        either.env = plain | wrong
        with pytest.raises(TargetUnavailable, match=r"^missing credentials"):
            either.undo(changes)
    assert len(json.loads(backend.state)["resources"]) == 1
    either.env = plain | {"TF_HTTP_PASSWORD": "right"}
    either.undo(changes)
    assert json.loads(backend.state)["resources"] == []
    assert not either.folder.exists()


def test_a_move_in_a_remote_state_goes_back(project, backend):
    address = f"http://127.0.0.1:{backend.server_port}"
    project.write(f'terraform {{\nbackend "http" {{ address = "{address}" }}\n}}\n' + data("a"))
    project.env = project.env | {"TF_HTTP_USERNAME": "me", "TF_HTTP_PASSWORD": "right"}
    project.by_hand("init && terraform apply -auto-approve")
    before = json.loads(backend.state)["resources"]
    project.undo(project.record("state mv terraform_data.a terraform_data.b"))
    assert json.loads(backend.state)["resources"] == before
