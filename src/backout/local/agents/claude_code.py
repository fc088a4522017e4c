"""Claude Code's hooks."""

import os

from backout.local.agents.base import Agent
from backout.local.hook_input import Fields, exit_code, optional, table

_FOREIGN_FIELDS = {"cursor_version", "timestamp", "hookEventName", "hook_source"}
"""Other clients that load Claude Code's settings send one of these, and it sends none."""


class ClaudeCode(Agent):
    marker = "CLAUDECODE"
    hook_markers = (marker, "CLAUDE_CODE_ENTRYPOINT")
    project_variable = "CLAUDE_PROJECT_DIR"
    events = {
        **Agent.events,
        "PostToolUseFailure": "after",
        "PostToolBatch": "batch",
        "SubagentStop": "stop",
        "SessionEnd": "end",
    }
    passive_tools = (
        "Read Glob Grep LS LSP NotebookRead WebFetch WebSearch ToolSearch Agent Task Workflow "
        "Skill SlashCommand ListAgents ReportFindings ScheduleWakeup SendMessage TodoWrite "
        "TodoRead TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop BashOutput KillShell "
        "AskUserQuestion EnterPlanMode ExitPlanMode StructuredOutput CronList ListMcpResourcesTool "
        "ReadMcpResourceTool"
    )
    shell_tools = {"Bash": "", "Monitor": ""}
    file_tools = {
        "Write": ("write", "file_path"),
        "Edit": ("edit", "file_path"),
        "MultiEdit": ("edit", "file_path"),
        "NotebookEdit": ("edit", "notebook_path"),
    }
    background_field = "run_in_background"
    env_file_variable = "CLAUDE_ENV_FILE"
    reports_background_end = True

    def translate(self, home: str, payload: Fields) -> Fields | None:
        # A later Claude Code may add such a field, and must still be recorded.
        session = os.environ.get("CLAUDE_CODE_SESSION_ID")
        is_own = session and session == payload.get("session_id")
        return payload if is_own or _FOREIGN_FIELDS.isdisjoint(payload) else None

    def is_shell(self, tool: str, given: Fields) -> bool:
        return super().is_shell(tool, given) and (tool != "Monitor" or "command" in given)

    def outcome(self, payload: Fields) -> Fields:
        response = table(payload, "tool_response")
        return {
            "exit_code": exit_code(optional(payload, "error").split("\n", 1)[:1], "Exit code "),
            "background": response.get("backgroundTaskId") or response.get("taskId"),
            "interrupted": True in (payload.get("is_interrupt"), response.get("interrupted")),
            "failed": payload.get("error") or response.get("error"),
            "milliseconds": payload.get("duration_ms"),
            "found": response.get("originalFile"),
        }

    def answer(self, event: str, reply: Fields) -> Fields:
        answer = super().answer(event, reply)
        if reply.get("show"):
            answer["hookSpecificOutput"] = {"hookEventName": event, "suppressOriginalPrompt": True}
        return answer


AGENT = ClaudeCode
