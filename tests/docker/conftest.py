import shlex
import subprocess
from dataclasses import replace

import pytest
from testcontainers.core.container import DockerContainer

from backout.compensations.recorder import Call
from backout.compensations.registry import recorder_for
from backout.testing import record_call, scratch_context, undo_all
from tests.support import docker
from tests.support.docker import IMAGE

COMPOSE = f"""\
name: shop
services:
  db:
    image: {IMAGE}
    env_file: db.env
    volumes: ["data:/data"]
  web:
    image: {IMAGE}
    depends_on: [db]
volumes:
  data:
"""


@pytest.fixture(scope="session")
def engine():
    with docker.engine() as started, pytest.MonkeyPatch.context() as patch:
        # testcontainers finds its engine in the process's environment alone.
        patch.setenv("DOCKER_HOST", started.host)
        patch.setenv("TESTCONTAINERS_RYUK_DISABLED", "true")
        yield started


class World:
    """One task on the engine. The step uses the docker client; everyone else uses the API."""

    def __init__(self, engine, env, folder):
        self.api, self.env, self.folder = engine.api, engine.env(env), folder
        self.ledger = []
        self.context = replace(
            scratch_context(folder, self.env),
            recorded=lambda key: [change for change in self.ledger if change.id == key],
        )
        (folder / "compose.yaml").write_text(COMPOSE)
        (folder / "db.env").write_text("DB_PASSWORD=hunter2hunter2\n")

    def call(self, line):
        argv = [self.context.which("docker"), *shlex.split(line.replace("IMAGE", IMAGE))]
        return Call(tool="docker", argv=argv, cwd=str(self.folder))

    def step(self, line, run="whole"):
        found = record_call(self.call(line), self.context, run)
        self.ledger += found
        return found

    def prepare(self, line):
        call = self.call(line).model_copy(update={"folder": str(self.folder), "id": "call"})
        return recorder_for("docker").prepare(call, self.context)

    def step_while(self, line, colleague):
        """A step during which a colleague acts: after the state was read, before the command."""
        recorder, intent = recorder_for("docker"), self.prepare(line)
        colleague()
        outcome = recorder.perform(self.call(line), intent, self.context)
        return recorder.settle(intent, outcome, self.context)

    def undo(self, changes=None, **options):
        """As the worker would: with no DOCKER_HOST of its own that leads anywhere."""
        env = {**self.env, "DOCKER_HOST": f"unix://{self.folder}/nothing.sock"}
        changes = self.ledger if changes is None else changes
        return undo_all(changes, replace(self.context, env=env), **options)

    def by_hand(self, line):
        script = line.replace("IMAGE", IMAGE)
        done = subprocess.run(
            ["sh", "-ec", script], env=self.env, cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def colleague(self, name, **options):
        container = DockerContainer(IMAGE).with_name(name).with_kwargs(**options)
        return container.start().get_wrapped_container()

    def containers(self):
        return {each["Names"][0][1:]: each["State"] for each in self.api.api.containers(all=True)}

    def volumes(self):
        return {each["Name"] for each in self.api.api.volumes()["Volumes"] or []}

    def networks(self):
        found = self.api.api.networks(filters={"type": "custom"})
        return {n["Name"]: (n["Labels"], n["Internal"], n["IPAM"]["Config"]) for n in found}

    def tags(self):
        return {tag: each["Id"] for each in self.api.api.images() for tag in each["RepoTags"] or []}

    def state(self):
        tags = {tag: image for tag, image in self.tags().items() if "<none>" not in tag}
        return self.containers(), self.volumes(), self.networks(), tags

    def clear(self):
        for container in self.api.api.containers(all=True):
            self.api.api.remove_container(container["Id"], force=True)
        self.api.volumes.prune()
        self.api.networks.prune()
        for tag in self.state()[3].keys() - {IMAGE}:
            self.api.api.remove_image(tag)
        self.api.images.prune()


@pytest.fixture
def world(engine, env, tmp_path):
    made = World(engine, env, tmp_path)
    yield made
    made.clear()
