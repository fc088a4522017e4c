import pytest

from backout.compensations.recorder import Call
from backout.compensations.registry import recorder_for
from backout.model.errors import BadInput
from backout.testing import record_call
from tests.kubernetes.bench import config_map, documents, manifest


def call_for(kube, **step):
    blank = Call(tool="kubectl", cwd=str(kube.folder), folder=str(kube.context.blobs.temporary))
    return recorder_for("kubectl").call_for(step, blank, kube.context)


@pytest.mark.parametrize(
    "what", ["a,b/app.yaml", "a,b", "overlay", config_map("app"), [config_map("app")]]
)
@pytest.mark.slow
def test_a_typed_apply_and_delete_are_recorded(kube, what):
    for folder in ("a,b", "overlay"):
        (kube.folder / folder).mkdir()
        (kube.folder / folder / "app.yaml").write_text(documents(config_map("app")))
    (kube.folder / "overlay/kustomization.yaml").write_text("resources: [app.yaml]")
    applied = record_call(call_for(kube, apply=what, server_side=True), kube.context)
    assert kube.names("configmap") == ["app"]
    deleted = record_call(call_for(kube, delete=what, context="test"), kube.context)
    assert kube.names("configmap") == []
    kube.undo(deleted)
    assert kube.names("configmap") == ["app"]
    kube.undo(applied)
    assert kube.names("configmap") == []


@pytest.mark.parametrize(
    ("what", "cause"),
    [
        ("absent.yaml", "no file or folder absent.yaml"),
        ("../elsewhere", "outside the workspace"),
        ({"metadata": {"name": "a"}}, "has no apiVersion"),
        ([], "nothing to apply"),
    ],
)
def test_a_bad_step_names_its_fault(kube, what, cause):
    with pytest.raises(BadInput, match=cause):
        call_for(kube, apply=what)


def test_a_failed_step_does_not_quote_the_secret(kube):
    kube.add(manifest("v1", "Secret", "db"))
    call = call_for(kube, apply=manifest("v1", "Secret", "db", data={"k": "not base64: hunter2"}))
    outcome = recorder_for("kubectl").perform(call, None, kube.context)
    assert outcome.exit_code == 1
    assert "base64" in outcome.stderr
    assert "hunter2" not in outcome.stderr
