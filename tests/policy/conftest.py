import asyncio
import json
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from backout.cli.group import run_command

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cli(in_process, capfd):
    """The `backout` command, run in this process to save its start-up."""

    async def run(*args, expect=0):
        capfd.readouterr()
        code = await asyncio.to_thread(run_command, list(map(str, args)))
        out, err = capfd.readouterr()
        assert code == expect, f"exit {code}\n{out}\n{err}"
        return subprocess.CompletedProcess(args, code, out, err)

    async def as_json(*args, expect=0):
        return json.loads((await run(*args, "--json", expect=expect)).stdout)

    run.json = as_json
    return run


@pytest.fixture
def files(backout):
    """Writes files into the workspace, unrecorded. A dict is written as YAML."""

    def write(contents):
        for name, content in contents.items():
            path = backout.workspace / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))

    return write


@pytest.fixture
def signal(backout):
    """Sends a signal with the Temporal CLI."""

    def send(workflow, name, **given):
        arguments = ("-w", workflow, "--name", name, "--input", json.dumps(given))
        backout.temporal("workflow", "signal", *arguments)

    return send


@pytest.fixture
def records(cli):
    """The operations and the incident record, each checked against its published schema."""

    async def export(name):
        found = [await cli.json("record", kind, name) for kind in ("operations", "incident")]
        for each in found:
            validate(each, f"{each['record']}-record")
        return found

    return export


def validate(value, schema):
    jsonschema.validate(value, json.loads((ROOT / f"docs/schemas/{schema}.json").read_text()))


def rules(operations):
    return {each["rule"]: each["held"] for each in operations["rules"]}


async def until(probe):
    async with asyncio.timeout(90):
        while not (value := await probe()):
            await asyncio.sleep(0.05)
    return value


async def waiting_step(task):
    async def probe():
        return next((step for step in (await task.ledger()).steps if step.gate), None)

    return await until(probe)


async def rejections(task, number):
    async def probe():
        found = (await task.ledger()).rejected
        return len(found) >= number and [each.reason for each in found]

    return await until(probe)


async def roll_back(task, *filters, by="oncall", **scope):
    rollback = await task.rollback(*filters, **scope)
    await rollback.confirm((await rollback.state()).plan, by)
    return await rollback.wait()
