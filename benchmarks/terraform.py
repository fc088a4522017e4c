"""The undo of a Terraform apply, beside that apply."""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.bench import Home
from benchmarks.measure import Row, timed
from tests.support.aws import moto_server
from tests.support.terraform import AWS_ON_MOTO, commands, offline, resources, watched

UPDATES = 12
APPLY = ("terraform", "apply", "-auto-approve")
_STEP = "that apply, as a step"


class Root:
    """A root module with a local state. Its Terraform counts the commands that it is given."""

    def __init__(self, bench, home, env):
        self.folder = bench.folder / bench.name("terraform")
        self.folder.mkdir()
        env, self.log = watched(env, bench.folder / bench.name("watched"))
        self.home = Home(home.folder, env)

    def write(self, text):
        (self.folder / "main.tf").write_text(text)

    def run(self, *command):
        return self.home.run(*command, cwd=self.folder)

    def backout(self, *arguments):
        return self.home.backout(*arguments, cwd=self.folder)

    def resources(self):
        return resources(self.folder / "terraform.tfstate")

    def _settings(self):
        """Without a parameter's count of its writes, or the empty tags that a refresh adds."""
        return {
            address: {name: value for name, value in found.items() if value and name != "version"}
            for address, found in self.resources().items()
        }

    def undo(self, task, step):
        plan = json.loads(self.backout("rollback", "--task", task, "--item", step, "--json"))
        self.backout("confirm", plan["rollback"], "--plan", plan["plan"])

    async def round(self, undo=None):
        """The time of a recorded apply and of its undo, and how many plans the undo made."""
        before = self._settings()
        applied = await timed(lambda: self.backout("run", "--", *APPLY))
        log = json.loads(self.backout("log", "--json"))
        step = log["steps"][-1]
        commands(self.log)
        undone = await timed(lambda: (undo or self.undo)(log["task"], str(step["step"])))
        if not step["changes"] or self._settings() != before:
            raise RuntimeError("The apply changed nothing, or the rollback did not undo it")
        return applied, undone, commands(self.log).count("plan")


async def updates(bench):
    def text(value):
        return f'resource "terraform_data" "r" {{\ncount = {UPDATES}\ninput = "{value}"\n}}\n'

    async def through_the_api(task, step):
        rollback = await client.task(task).rollback(items=[step])
        await rollback.confirm((await rollback.state()).plan)
        await rollback.wait()

    root, client = Root(bench, await bench.home("api"), offline(bench.env)), await bench.client()
    root.write(text("old"))
    root.backout("run", "--", *APPLY)
    rounds, by_api, bare = [], [], []
    for number in range(bench.sizes.applies):
        root.write(text("new"))
        rounds.append(await root.round())
        by_api.append(await root.round(through_the_api))
        root.write(text(number))
        bare.append(await timed(lambda: root.run(*APPLY)))
        root.backout("run", "--", *APPLY)
    applied, undone, _ = zip(*by_api, strict=True)
    rows = _rows(f"a Terraform apply of {UPDATES} updates", rounds, bare)
    return [*rows, Row("That undo through the Python API", undone, _STEP, applied, 3.0)]


async def aws_updates(bench):
    """The same with a provider that takes time, as those of real systems do."""

    def text(value):
        body = f'count = {UPDATES}\nname = "/p${{count.index}}"\ntype = "String"\nvalue = "{value}"'
        return f'{AWS_ON_MOTO}\nresource "aws_ssm_parameter" "r" {{\n{body}\n}}\n'

    root = await _on_moto(bench)
    root.write(text("old"))
    root.run("terraform", "init")
    root.backout("run", "--", *APPLY)
    root.write(text("new"))
    rounds = [await root.round() for _ in range(min(3, bench.sizes.applies))]
    bare = [await timed(lambda: root.run(*APPLY))]
    return _rows(f"an apply of {UPDATES} updates with the AWS provider", rounds, bare)


async def module(bench, source: Path, inputs: Path | None):
    """It is called from a root of its own, so it meets no backend and no cloud but moto."""
    root = await _on_moto(bench)
    shutil.copytree(source, root.folder / "m", ignore=shutil.ignore_patterns(".*", "*.tfstate*"))
    arguments = inputs.read_text() if inputs else ""
    root.write(f'{AWS_ON_MOTO}\nmodule "m" {{\nsource = "./m"\n{arguments}\n}}\n')
    try:
        root.run("terraform", "init")
        rounds = [await root.round()]
        bare = [await timed(lambda: root.run(*APPLY))]
    except RuntimeError as error:
        sys.exit(str(error))
    return _rows(f"an apply of {source.name} ({len(root.resources())} resources)", rounds, bare)


async def _on_moto(bench):
    moto = bench.enter_context(moto_server(bench.env))
    return Root(bench, await bench.home("api"), offline(bench.env, aws=True) | moto.env)


def _rows(work, rounds, bare):
    applied, undone, plans = map(list, zip(*rounds, strict=True))
    return [
        Row(f"Undo of {work}", undone, _STEP, applied, 3.0),
        Row("The same undo", undone, "the apply without Backout", bare),
        Row("Plans that it made", plans, limit=4, unit="plans"),
    ]
