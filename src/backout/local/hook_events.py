"""Reads each agent's hook input into the one shape that `engine.hooks.event.Event` describes."""

import os
import time

from backout.local.agents.base import Agent
from backout.local.hook_input import Fields, Malformed, full_path, optional, required

_PATCH_HEADS = ("*** Add File", "*** Update File", "*** Delete File", "*** Move to")
_READ_VERBS = ("get", "list", "read", "search", "find", "describe", "view", "show")
_JOINING_WORDS = ("and", "or", "then", "replace")


def working_folder(payload: Fields) -> str:
    return full_path(optional(payload, "cwd") or os.getcwd(), "/")


def read_event(agent: Agent, kind: str, payload: Fields) -> Fields | None:
    """None if it concerns only tools that leave no step."""
    event: Fields = {
        "kind": kind,
        "actor": optional(payload, "agent_id"),
        "turn": optional(payload, "prompt_id") or optional(payload, "turn_id"),
    }
    if kind == "prompt":
        event["prompt"] = optional(payload, "prompt")
    elif kind == "start":
        event["continues"] = payload.get("source") == "compact"
    elif kind == "batch":
        calls = payload.get("tool_calls")
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise Malformed("it has no tool_calls")
        event["ended"] = [required(c, "tool_use_id") for c in calls if _call(agent, c)]
        return event if event["ended"] else None
    elif kind in ("before", "after"):
        if (call := _call(agent, payload)) is None:
            return None
        if kind == "before" or "verb" in call:
            call["input"] = payload["tool_input"]
        if kind == "before":
            return {**event, "call": call}
        return {**event, "call": call, "outcome": _outcome(agent.outcome(payload))}
    return event


def _call(agent: Agent, payload: Fields) -> Fields | None:
    tool, given = required(payload, "tool_name"), payload.get("tool_input")
    if tool in agent.passive_tools.split() or tool.startswith(agent.backout_tools):
        return None
    if not isinstance(given, dict):
        raise Malformed("its tool_input is not an object")
    cwd = working_folder(payload)
    call: Fields = {"tool": tool, "cwd": cwd, "group": optional(payload, "tool_group")}
    verb, field = agent.file_tools.get(tool, ("", ""))
    if payload.get("tool_target_is_remote") is True:
        call["remote"] = True
    elif agent.is_shell(tool, given):
        from backout.local.shell_text import only_reads

        if only_reads(command := required(given, "command")):
            return None
        folder = full_path(optional(given, agent.shell_tools[tool]) or ".", cwd)
        call |= {"command": command, "cwd": folder}
        call["background"] = given.get(agent.background_field) is True
    elif verb == "patch":
        lines = (line.strip().partition(":") for line in required(given, field).split("\n"))
        named = (rest.strip() for head, _, rest in lines if head in _PATCH_HEADS)
        paths = [path for each in named for path in _readings(each, cwd)]
        # A patch in a form that names no path is covered by comparing the workspace.
        call |= {"verb": verb, "paths": list(dict.fromkeys(paths)) or None}
        call["parent"] = optional(payload, "parent_tool_use_id")
    elif verb:
        call |= {"verb": verb, "paths": _readings(required(given, field), cwd)}
    else:
        from backout.local.tool_input import loss

        name = agent.mcp_name(tool, payload)
        call["loss"] = loss(name or tool, given)
        if _is_named_as_a_read(name) and not call["loss"]:
            return None
    if agent.has_call_ids:
        call["id"] = required(payload, "tool_use_id")
    return call


def _readings(path: str, cwd: str) -> list[str]:
    """Agents differ in whether they expand `~`, and in where `..` leads after a link."""
    usual, literal = full_path(path, cwd), os.path.normpath(os.path.join(cwd, path))
    same = literal == usual or os.path.realpath(literal) == os.path.realpath(usual)
    return [usual] if same else [usual, literal]


def _is_named_as_a_read(name: str) -> bool:
    """Hooks are not told which MCP tools are read-only, so the name must say it."""
    spaced = "".join(
        f" {c.lower()}" if c.isupper() else c if c.isalnum() else " " for c in name[:99]
    )
    first, *rest = spaced.split() or [""]
    return first in _READ_VERBS and not any(word in _JOINING_WORDS for word in rest)


def _outcome(said: Fields) -> Fields:
    outcome = {"background": bool(said.get("background")), "exit_code": said.get("exit_code")}
    outcome["found"] = said.get("found")
    if isinstance(took := said.get("milliseconds"), (int, float)) and 0 <= took < 1e10:
        outcome["began"] = time.time() - _own_age() - took / 1000
    if outcome["exit_code"] is not None:
        return outcome
    if said.get("interrupted"):
        return {**outcome, "error": "it was interrupted"}
    # The tool's own message may quote a file, which must not reach history.
    return {**outcome, "error": "the tool failed" if said.get("failed") else None}


def _own_age() -> float:
    """Seconds since the agent started this hook, which on a busy machine may be several."""
    try:
        with open("/proc/self/stat", "rb") as stream:
            ticks = int(stream.read().rpartition(b")")[2].split()[19])
        return max(0, time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"))
    except (OSError, ValueError, IndexError, AttributeError):
        return 1
