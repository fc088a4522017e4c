"""Codex's hooks. They are told no exit code, and nothing of a patch that fails."""

from backout.local.agents.base import Agent


class Codex(Agent):
    marker = "CODEX_THREAD_ID"
    passive_tools = (
        "view_image update_plan tool_search web_search list_agent_models request_user_input "
        "spawn_agent wait_agent close_agent resume_agent send_input list_agents list_mcp_resources "
        "list_mcp_resource_templates read_mcp_resource read_file list_dir grep_files"
    )
    shell_tools = {"Bash": ""}
    file_tools = {"apply_patch": ("patch", "command")}
    call_variable = "CODEX_TOOL_CALL_ID"
    shell_keys = ("codex-${CODEX_SESSION_ID:-${CODEX_THREAD_ID-}}",)
    typing_hint = "In Codex, type a space before /rollback."
    yield_seconds = 10
    edit_is_over_at = "any call"
    subagents_have_turns = True


AGENT = Codex
