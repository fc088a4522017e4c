import pytest

from backout.model.errors import Conflict, DependencyError, TargetUnavailable
from tests.support.azure import OTHER, SHOP

pytestmark = pytest.mark.slow

WEB = f"/subscriptions/{SHOP}/resourceGroups/web"
IDENTITY = "providers/Microsoft.ManagedIdentity/userAssignedIdentities"


def test_undo_keeps_to_the_recorded_subscription_and_group_after_the_user_switches(az):
    az.emulator.add(f"/subscriptions/{OTHER}/resourceGroups/web/{IDENTITY}/app")
    az.emulator.add(f"/subscriptions/{SHOP}/resourceGroups/api/{IDENTITY}/app")
    theirs = list(az.resources)
    az.by_hand("az configure --defaults group=web")
    az.step("identity create --name app --location westeurope")
    assert len(az.resources) == 3
    az.by_hand("az account set --subscription other; az configure --defaults group=api")
    az.undo()
    assert list(az.resources) == theirs


def test_creating_a_group_that_exists_is_an_update_and_never_a_delete(az):
    az.emulator.add(WEB, location="westeurope", tags={"owner": "billing", "token": "hunter2"})
    (found,) = az.step("group create -g web -l westeurope --tags owner=shop")
    assert (found.label, found.reversibility) == ("changed group web", "manual")
    assert "billing" in found.data["details"] and "hunter2" not in found.data["details"]


def test_a_group_never_takes_along_what_undo_refused_and_force_names_what_it_takes(az):
    (group,) = az.step("group create --name web --location westeurope")
    (identity,) = az.step("identity create -g web -n app -l westeurope")
    assert az.prepare("group delete -n web --yes").gate is None
    with pytest.raises(DependencyError, match="app"):
        az.undo([identity, group])
    az.by_hand(identity.manual_command, az.scrubbed())
    assert az.names() == ["web"]

    az.emulator.add(f"{WEB}/{IDENTITY}/theirs")
    assert "theirs" in az.prepare("group delete -n web --yes").gate
    with pytest.raises(Conflict, match="theirs"):
        az.undo([group])
    az.undo([group], force=True)
    assert az.resources == {}


def test_a_delete_of_an_older_resource_waits_and_is_recorded_though_it_exits_1(az):
    az.emulator.add(f"{WEB}/{IDENTITY}/app")
    az.emulator.fails_after_deleting = True
    line = f"identity delete --ids {WEB}/{IDENTITY}/app"
    intent = az.prepare(line)
    assert "app, which this task did not make" in intent.gate
    code, (found,) = az.finish(line, intent)
    assert (code, found.effect, found.reversibility) == (1, "delete", "irreversible")


def test_a_refused_read_proves_nothing_and_bad_credentials_skip_the_target(az):
    az.step("group create -n web -l westeurope")
    az.emulator.denies_reads = True
    intent = az.prepare("group create -n api -l westeurope")
    assert intent.gate is None and "could not read" in intent.saved["why"]
    az.emulator.token = "a newer one"
    with pytest.raises(TargetUnavailable, match=r"^missing credentials") as caught:
        az.undo()
    assert "az login" in caught.value.login_command
    assert az.names() == ["web"]


def test_a_secret_is_neither_shown_nor_used_to_read(az):
    intent = az.prepare("storage container create -n logs --account-name a --account-key hunter2")
    assert intent.summary == "az storage container create --name=logs"
    assert "hunter2" not in intent.model_dump_json()


def test_a_blob_sync_waits_since_it_deletes_by_default(az):
    line = "storage blob sync -c logs --account-name a -s ."
    assert az.prepare(line).gate
    assert az.prepare(f"{line} --delete-destination false").gate is None
