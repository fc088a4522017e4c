"""Reads each agent's hook input into the one shape that `engine.hooks.event.Event` describes."""

import os

from backout.local.wire import loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_BYTES = 8 << 20
MAX_DEPTH = 64

_CLAUDE_LIKE = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "Stop": "stop",
}
EVENTS = {
    "claude-code": {
        **_CLAUDE_LIKE,
        "PostToolUseFailure": "after",
        "PostToolBatch": "batch",
        "SubagentStop": "stop",
        "SessionEnd": "end",
    },
    "codex": _CLAUDE_LIKE,
    "gemini": {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before",
        "AfterTool": "after",
        "AfterAgent": "stop",
        "SessionEnd": "end",
    },
}
"""The events that Backout listens to, and the kind of each."""

_PASSIVE = {
    "claude-code": "Read Glob Grep LS LSP NotebookRead WebFetch WebSearch ToolSearch Agent Task "
    "Workflow Skill SlashCommand ListAgents ReportFindings ScheduleWakeup SendMessage TodoWrite "
    "TodoRead TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop BashOutput KillShell "
    "AskUserQuestion EnterPlanMode ExitPlanMode StructuredOutput CronList ListMcpResourcesTool "
    "ReadMcpResourceTool",
    "codex": "view_image update_plan tool_search web_search list_agent_models request_user_input "
    "spawn_agent wait_agent close_agent resume_agent send_input list_agents list_mcp_resources "
    "list_mcp_resource_templates read_mcp_resource read_file list_dir grep_files",
    "gemini": "read_file read_many_files list_directory glob grep_search search_file_content "
    "web_fetch google_web_search write_todos update_topic ask_user enter_plan_mode exit_plan_mode "
    "invoke_agent activate_skill complete_task get_internal_docs list_background_processes "
    "read_background_output",
}
"""Tools that change nothing themselves. A subagent's own calls reach the hook one by one."""
_SHELLS = ("Bash", "Monitor", "run_shell_command")
_FILE_TOOLS = {
    "Write": ("write", "file_path"),
    "Edit": ("edit", "file_path"),
    "MultiEdit": ("edit", "file_path"),
    "NotebookEdit": ("edit", "notebook_path"),
    "write_file": ("write", "file_path"),
    "replace": ("edit", "file_path"),
}
_PATCH_HEADS = ("*** Add File", "*** Update File", "*** Delete File", "*** Move to")
_SELF_RECORDING = ("mcp__backout__", "mcp_backout_")
_READ_VERBS = ("get", "list", "read", "search", "find", "describe", "view", "show")
_JOINING_WORDS = ("and", "or", "then", "replace")


class Malformed(Exception):
    """The input is not what the agent's hook contract promises."""


def load(raw: bytes) -> "dict[str, Any]":
    if len(raw) > MAX_BYTES:
        raise Malformed(f"it is over {MAX_BYTES >> 20} MiB")
    too_deep = Malformed(f"it is nested more than {MAX_DEPTH} deep")
    try:
        payload = loads(raw.decode(errors="surrogateescape"))
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise Malformed("it is not JSON") from None
    if not isinstance(payload, dict):
        raise Malformed("it is not a JSON object")
    level: list[Any] = [payload.get("tool_input")]
    for _ in range(MAX_DEPTH):
        groups = (v.values() if isinstance(v, dict) else v for v in level if _has_members(v))
        if not (level := [member for group in groups for member in group]):
            return payload
    raise too_deep


def conversation_name(agent: str, payload: "dict[str, Any]") -> str:
    """Fit to be a task id and a file name."""
    own = _required(payload, "session_id")
    if len(own) > 100 or not (own.isascii() and own.replace("-", "").replace("_", "").isalnum()):
        raise Malformed("its session_id is not an id")
    return f"{agent}-{own}"


def working_folder(payload: "dict[str, Any]") -> str:
    return _path(_optional(payload, "cwd") or os.getcwd(), "/")


def read_event(agent: str, kind: str, payload: "dict[str, Any]") -> "dict[str, Any] | None":
    """None if it concerns only tools that leave no step."""
    event: dict[str, Any] = {
        "kind": kind,
        "actor": _optional(payload, "agent_id"),
        "turn": _optional(payload, "prompt_id") or _optional(payload, "turn_id"),
    }
    if kind == "prompt":
        event["prompt"] = _optional(payload, "prompt")
    elif kind == "start":
        event["continues"] = payload.get("source") == "compact"
    elif kind == "batch":
        calls = payload.get("tool_calls")
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise Malformed("it has no tool_calls")
        event["ended"] = [_required(c, "tool_use_id") for c in calls if _call(agent, c)]
        return event if event["ended"] else None
    elif kind in ("before", "after"):
        if (call := _call(agent, payload)) is None:
            return None
        if kind == "before":
            return {**event, "call": {**call, "input": payload["tool_input"]}}
        return {**event, "call": call, "outcome": _outcome(payload)}
    return event


def _call(agent: str, payload: "dict[str, Any]") -> "dict[str, Any] | None":
    tool, given = _required(payload, "tool_name"), payload.get("tool_input")
    if tool in _PASSIVE[agent].split() or tool.startswith(_SELF_RECORDING):
        return None
    if not isinstance(given, dict):
        raise Malformed("its tool_input is not an object")
    cwd = working_folder(payload)
    call: dict[str, Any] = {"tool": tool, "cwd": cwd}
    if payload.get("tool_target_is_remote") is True:
        call["remote"] = True
    elif tool in _SHELLS and (tool != "Monitor" or "command" in given):
        from backout.local.shell_text import only_reads

        if only_reads(command := _required(given, "command")):
            return None
        call |= {"command": command, "cwd": _path(_optional(given, "dir_path") or ".", cwd)}
        call["background"] = True in (given.get("run_in_background"), given.get("is_background"))
    elif tool in _FILE_TOOLS:
        verb, field = _FILE_TOOLS[tool]
        call |= {"verb": verb, "paths": [_path(_required(given, field), cwd)]}
    elif tool == "apply_patch":
        lines = (line.strip().partition(": ") for line in _required(given, "command").split("\n"))
        paths = [_path(rest.strip(), cwd) for head, _, rest in lines if head in _PATCH_HEADS]
        # A patch in a form that names no path is covered by comparing the workspace.
        call |= {"verb": "patch", "paths": list(dict.fromkeys(paths)) or None}
        call["parent"] = _optional(payload, "parent_tool_use_id")
    elif _is_named_as_a_read(tool, payload):
        return None
    if agent != "gemini":
        call["id"] = _required(payload, "tool_use_id")
    return call


def _is_named_as_a_read(tool: str, payload: "dict[str, Any]") -> bool:
    """Hooks are not told which MCP tools are read-only, so the name must say it."""
    context = payload.get("mcp_context")
    if isinstance(context, dict):
        own = _optional(context, "tool_name")
    else:
        own = tool.rpartition("__")[2] if tool.startswith("mcp__") else ""
    spaced = "".join(
        f" {c.lower()}" if c.isupper() else c if c.isalnum() else " " for c in own[:99]
    )
    first, *rest = spaced.split() or [""]
    return first in _READ_VERBS and not any(word in _JOINING_WORDS for word in rest)


def _outcome(payload: "dict[str, Any]") -> "dict[str, Any]":
    response = payload.get("tool_response")
    response = response if isinstance(response, dict) else {}
    said = _optional(response, "llmContent")
    error = payload.get("error") or response.get("error")
    error = _optional(error, "message") or "it failed" if isinstance(error, dict) else error
    outcome: dict[str, Any] = {
        "background": bool(response.get("backgroundTaskId") or response.get("taskId"))
        or "Command moved to background (PID" in said[:200]
    }
    lines = [*_text(error).split("\n", 1)[:1], *said[-200:].split("\n")[-4:]]
    for line in lines:
        code = line.removeprefix("Exit code ").removeprefix("Exit Code: ")
        if code != line and code.isascii() and code.isdigit() and len(code) < 4:
            return {**outcome, "exit_code": int(code)}
    if payload.get("is_interrupt") is True or response.get("interrupted") is True:
        return {**outcome, "error": "it was interrupted"}
    # The tool's own message may quote a file, which must not reach history.
    return {**outcome, "error": "the tool failed" if error else None}


def _has_members(value: object) -> bool:
    return isinstance(value, dict | list)


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _optional(fields: "dict[str, Any]", name: str) -> str:
    return _text(fields.get(name))


def _required(fields: "dict[str, Any]", name: str) -> str:
    if value := _optional(fields, name):
        return value
    raise Malformed(f"it has no {name}")


def _path(path: str, cwd: str) -> str:
    try:
        if b"\0" not in os.fsencode(path) and len(path) < 4096:
            return os.path.join(cwd, os.path.expanduser(path)).removesuffix("/.") or "/"
    except ValueError:
        pass
    raise Malformed("it has a path that cannot name a file")
