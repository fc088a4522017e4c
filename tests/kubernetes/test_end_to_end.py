"""Through the shim, the worker and Temporal."""

import base64
import json

import pytest

from tests.kubernetes.bench import claim, config_map, documents, manifest
from tests.support.force import force_overtaken


def test_an_apply_from_a_pipe_is_undone_and_its_secret_stays_out_of_history(product, kube):
    kube.add(manifest("v1", "Secret", "db", stringData={"k": "first-hunter2"}))
    before = kube.get("secret", "db")["data"]
    changed = manifest("v1", "Secret", "db", stringData={"k": "second-hunter2"})
    (product.workspace / "all.yaml").write_text(documents(changed, config_map("app")))
    done = product.sh("cat all.yaml | kubectl apply -f -")
    assert done.stdout == "secret/db configured\nconfigmap/app created\n"
    report = product.rollback("infra")
    assert (kube.get("secret", "db")["data"], kube.names("configmap")) == (before, [])
    shown = product.history_and_logs(report["rollback"]) + product("diff").stdout
    for value in ("first-hunter2", "second-hunter2"):
        assert value not in shown
        assert base64.b64encode(value.encode()).decode() not in shown


@pytest.mark.slow
def test_deleting_a_claim_waits_for_a_person_and_a_denial_keeps_it(product, kube):
    kube.add(claim("data"))
    process = product.spawn("run", "--", "kubectl", "delete", "pvc", "data")
    product("deny", product.waiting_step()["step"])
    process.communicate()
    assert process.returncode != 0
    assert "deletionTimestamp" not in kube.get("claim", "data")["metadata"]


@pytest.mark.slow
def test_a_task_file_with_a_typed_step(product, kube):
    step = {"apply": config_map("app"), "kubeconfig": str(kube.kubeconfig)}
    (product.workspace / "task.json").write_text(json.dumps({"steps": [{"kubernetes": step}]}))
    product("submit", "task.json", "--wait")
    assert kube.names("configmap") == ["app"]
    product.rollback("all")
    assert kube.names("configmap") == []


def test_a_value_written_after_a_forced_plan_stays(product, kube):
    def write(value):
        return f"""kubectl patch configmap app -p '{{"data": {{"mode": "{value}"}}}}'"""

    kube.add(config_map("app", mode="old"))
    product.sh(write("ours"))
    kube.by_hand(write("theirs"))
    item = force_overtaken(product, lambda: kube.by_hand(write("newer")))
    assert kube.get("configmap", "app")["data"] == {"mode": "newer"}
    product.rollback("--item", item, "--force", item)
    assert kube.get("configmap", "app")["data"] == {"mode": "old"}
