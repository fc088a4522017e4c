"""Each agent is declared once: in two files of its own, and a line of the registry."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import backout
from tests.agents.driver import AGENTS

SOURCE = Path(backout.__file__).parent


@pytest.mark.parametrize("agent", AGENTS)
def test_only_its_own_two_files_and_the_registry_name_an_agent(agent):
    word, module = re.compile(agent.partition("-")[0], re.I), agent.replace("-", "_")

    naming = {
        str(path.relative_to(SOURCE))
        for path in SOURCE.rglob("*.py")
        if word.search(path.read_text())
    }

    assert naming == {
        "local/agents/__init__.py",
        f"local/agents/{module}.py",
        f"agents/{module}.py",
    }


@pytest.mark.parametrize("agent", AGENTS)
def test_a_hook_loads_its_own_agent_alone_and_nothing_slow(env, agent):
    script = (
        "import sys; from backout.local.hook import agent_named; before = set(sys.modules);"
        f"agent_named({agent!r}); print(*set(sys.modules) - before)"
    )

    loaded = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)

    assert loaded.split() == [f"backout.local.agents.{agent.replace('-', '_')}"]
