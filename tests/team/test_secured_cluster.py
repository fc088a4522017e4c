"""mTLS and API keys, on a cluster where the worker has no operator's rights."""

import pytest

from backout import connect
from tests.support.team import foreground_worker, within
from tests.team.gateway import API_KEY, gateway


@pytest.fixture(scope="module")
def front(cluster, tmp_path_factory):
    with gateway(tmp_path_factory.mktemp("gateway"), cluster.address) as started:
        yield started


async def record_and_undo(product):
    with within(product):
        async with connect() as client:
            task = await client.start()
            await task.write("a", "new")
            rollback = await task.rollback("all")
            await rollback.confirm((await rollback.state()).plan, "ana")
            assert (await rollback.wait()).counts == {"ok": 1}
    assert not (product.workspace / "a").exists()


async def test_mtls_from_a_profile(front, machine):
    file = front.folder / "temporal.toml"
    file.write_text(
        "".join(
            f'[profile.{name}]\naddress = "{front.mtls}"\nnamespace = "guarded"\n'
            f'[profile.{name}.tls]\nserver_ca_cert_path = "{front.folder}/authority.crt"\n'
            for name in ("anonymous", "team")
        )
        + f'client_cert_path = "{front.folder}/client.crt"\n'
        + f'client_key_path = "{front.folder}/client.key"\n'
    )
    product = machine().using(TEMPORAL_CONFIG_FILE=str(file))
    assert "certificate" in product("worker", "--profile", "anonymous", expect=1).stderr
    with foreground_worker(product, "--profile", "team") as worker:
        await record_and_undo(product)
    assert "no search attribute BackoutPhase" in worker.messages()
    assert "keeps closed workflows for 1 day" in worker.messages()


@pytest.mark.slow
async def test_an_api_key_from_the_environment(cluster, front, machine):
    product = machine().using(
        TEMPORAL_API_KEY=API_KEY,
        TEMPORAL_NAMESPACE="guarded",
        TEMPORAL_TLS_SERVER_CA_CERT_PATH=f"{front.folder}/authority.crt",
    )
    options = ("--address", front.keyed, "--task-queue", "keyed")
    refusal = product.using(TEMPORAL_API_KEY="a-wrong-key")("worker", *options, expect=1).stderr
    assert "API key" in refusal
    assert "a-wrong-key" not in refusal
    with foreground_worker(product, *options, "--accept-tasks", product.workspace) as worker:
        await record_and_undo(product)
        where = ("-n", "guarded", "--type", "Task", "--task-queue", "keyed")
        cluster("workflow", "execute", *where, "--input", '{"steps": [{"shell": "env > env"}]}')
        assert "no search attribute BackoutPhase" in product("doctor").stdout
    assert "PATH=" in (product.workspace / "env").read_text()
    for path in (product.workspace / "env", worker.log_path, product.home / "server.json"):
        assert API_KEY not in path.read_text()


@pytest.mark.slow
def test_a_background_worker_gets_the_key_when_its_settings_name_the_cluster(front, machine):
    product = machine(f'[cluster]\naddress = "{front.keyed}"\nnamespace = "guarded"\n').using(
        TEMPORAL_API_KEY=API_KEY, TEMPORAL_TLS_SERVER_CA_CERT_PATH=f"{front.folder}/authority.crt"
    )
    product.sh("touch a")
    assert [change["label"] for change in product.changes()] == ["created a"]
