"""A worker undoes with the credentials that its settings give each target."""

import pytest

from tests.support.aws import ACCOUNT, KEY, SECRET, moto_server
from tests.support.team import foreground_worker
from tests.support.tools import need


@pytest.mark.slow
def test_each_account_is_undone_with_its_own_credentials_or_not_at_all(cluster, machine):
    server = machine()
    approver = machine().using(BACKOUT_ADDRESS=cluster.address)
    profiles = server.home.with_name("profiles")
    profiles.write_text(f"[undo]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
    with moto_server() as moto, foreground_worker(server, "--address", cluster.address):
        keys = moto.keys_of("222222222222")
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        first = server.using(need("aws1"), **moto.env)
        second = first.using(**dict(zip(names, keys, strict=True)))
        task = server("start").stdout.strip()
        for agent in (first, second):
            agent.sh("aws ssm put-parameter --name retry --type String --value 3")

        def left():
            clients = moto.client("ssm"), moto.client("ssm", keys)
            return [len(each.describe_parameters()["Parameters"]) for each in clients]

        by_profile = (
            f'[credentials."AWS account {ACCOUNT}, *"]\n'
            f'AWS_PROFILE = "undo"\nAWS_SHARED_CREDENTIALS_FILE = "{profiles}"\n'
        )
        (server.home / "settings.toml").write_text(by_profile)
        report = approver.rollback("all", "--task", task, expect=1)
        assert [item["result"] for item in report["items"]] == ["skipped", "ok"]
        assert left() == [0, 1]

        by_keys = "".join(f'{name} = "{key}"\n' for name, key in zip(names, keys, strict=True))
        (server.home / "settings.toml").write_text(
            f'{by_profile}[credentials."AWS account 222222222222, *"]\n{by_keys}'
        )
        approver.rollback("all", "--task", task)
        assert left() == [0, 0]
        history = cluster("workflow", "show", "-w", f"{task}-rollback-2", "--detailed").stdout
    assert "retry" in history
    assert keys[1] not in history
