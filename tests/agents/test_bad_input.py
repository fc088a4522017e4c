"""Whatever arrives, a tool is recorded or denied, and no other event blocks the agent."""

import copy
import io
import json
import os
import random
import sys
from unittest.mock import patch

import pytest

from backout.local.agents import agent_named
from backout.local.hook import hook
from backout.local.hook_events import read_event
from backout.local.hook_input import MAX_BYTES, Malformed, load
from tests.agents.driver import AGENTS, Conversation, denial, install

ODD = [None, True, 0, -1, 1e308, "", " ", "..", "a\0b", "\ud800", "\udcff", "\x1b[2J", "x" * 5000]
ODD += [[], [[]], [None], {}, {"command": {}}, "$(", "/", "*** Add File: ", "<task-notification>"]


def mutated(payload, rng):
    payload = copy.deepcopy(payload)
    for _ in range(rng.randint(1, 2)):
        inner = [value for value in payload.values() if isinstance(value, dict) and value]
        holder = rng.choice([payload, *inner])
        key = rng.choice(list(holder))
        if rng.random() < 0.25:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(ODD))
    return payload


def in_process(conversation, name, raw):
    """The hook with no Python start. Returns its answer."""
    out = io.TextIOWrapper(io.BytesIO())
    with (
        patch.dict(os.environ, conversation.env, clear=True),
        patch.multiple(sys, stdin=io.TextIOWrapper(io.BytesIO(raw)), stdout=out),
    ):
        assert hook(str(conversation.backout.home), conversation.agent, name) == 0
    return json.loads(out.buffer.getvalue() or "{}")


@pytest.mark.parametrize("agent", AGENTS)
def test_reading_any_mutation_gives_an_event_or_names_the_fault(offline, agent):
    conversation, rng, outcomes = Conversation(offline, agent), random.Random(5), set()
    payloads = conversation.payloads()
    for _ in range(3000):
        raw = conversation.encoded(mutated(rng.choice(payloads), rng))
        if rng.random() < 0.1:
            at = rng.randrange(len(raw))
            raw = raw[:at] + rng.randbytes(rng.randint(0, 3)) + raw[at + rng.randint(0, 40) :]
        try:
            event = _event(conversation, rng.choice(list(conversation.names)), raw)
            outcomes.add(type(json.loads(json.dumps(event))))
        except Malformed:
            outcomes.add(Malformed)
    assert outcomes == {dict, type(None), Malformed}


# The hook's own alarm would cancel the one that pytest-timeout sets.
@pytest.mark.timeout(300, method="thread")
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("rounds", [16, pytest.param(80, marks=pytest.mark.slow)])
def test_a_mutated_call_is_recorded_or_denied(backout, monkeypatch, agent, rounds):
    install(backout, agent)
    monkeypatch.chdir(backout.workspace)
    conversation, rng = Conversation(backout, agent).started(), random.Random(rounds)
    conversation.sh("touch first")
    payloads = conversation.payloads()
    before, let_through = conversation.names["before"], 1

    for number in range(rounds):
        payload = rng.choice(payloads)
        name = payload["hook_event_name"]
        if number % 2:
            name, payload = before, conversation.payload("before", **conversation.call("touch x"))
        payload = mutated(payload, rng)
        answer = in_process(conversation, name, raw := conversation.encoded(payload))

        assert "failed" not in json.dumps(answer), (payload, answer)
        assert agent_named(agent).events[name] in ("before", "shell") or not denial(answer)
        same = payload.get("session_id") == conversation.session
        let_through += bool(
            number % 2 and same and not answer and _event(conversation, "before", raw)
        )

    assert len(conversation.ledger().steps) >= let_through > 1


def _event(conversation, kind, raw):
    agent = agent_named(conversation.agent)
    payload = agent.translate(str(conversation.backout.home), load(raw))
    return payload and read_event(agent, kind, payload)


@pytest.mark.parametrize(
    ("raw", "why"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe{", "not JSON"),
        (b"[1]", "not a JSON object"),
        (b'{"session_id": "../../x"}', "not an id"),
        (b"[" * 1_000_000, "nested"),
        (b'{"tool_input": ' + b"[" * 100 + b"]" * 100 + b"}", "nested"),
        (b" " * (MAX_BYTES + (1 << 20)), "over 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_input_denies_a_tool_and_blocks_nothing_else(offline, raw, why):
    install(offline, "claude-code")
    claude = Conversation(offline, "claude-code")

    before, stop = (claude.raw(name, raw) for name in ("PreToolUse", "Stop"))

    assert why in denial(json.loads(before.stdout))
    assert (stop.returncode, list(json.loads(stop.stdout))) == (0, ["systemMessage"])
    assert not (offline.home / "worker.log").exists()


def test_the_hook_command_ignores_an_unknown_event_and_refuses_an_unnamed_one(offline):
    install(offline, "gemini")

    assert offline("hook", "gemini", stdin='{"hook_event_name": "New"}').stdout == ""
    assert "not JSON" in offline("hook", "gemini", stdin="{", expect=2).stderr
    assert "claude-code" in offline("hook", "other", expect=2).stderr
