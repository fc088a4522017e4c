"""Gemini CLI's hooks."""

from backout.local.agents.base import Agent
from backout.local.hook_input import Fields, exit_code, optional, table


class Gemini(Agent):
    marker = "GEMINI_CLI"
    events = {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before",
        "AfterTool": "after",
        "AfterAgent": "stop",
        "SessionEnd": "end",
    }
    passive_tools = (
        "read_file read_many_files list_directory glob grep_search search_file_content web_fetch "
        "google_web_search write_todos update_topic ask_user enter_plan_mode exit_plan_mode "
        "invoke_agent activate_skill complete_task get_internal_docs list_background_processes "
        "read_background_output"
    )
    shell_tools = {"run_shell_command": "dir_path"}
    file_tools = {"write_file": ("write", "file_path"), "replace": ("edit", "file_path")}
    edit_fields = ("old_string", "new_string", "content", "allow_multiple")
    backout_tools = "mcp_backout_"
    background_field = "is_background"
    has_call_ids = False
    shell_keys = ("gemini${GEMINI_CLI:+-$PPID}",)
    start_command = "gemini"

    def mcp_name(self, tool: str, payload: Fields) -> str:
        return optional(table(payload, "mcp_context"), "tool_name")

    def outcome(self, payload: Fields) -> Fields:
        response = table(payload, "tool_response")
        said = optional(response, "llmContent")
        return {
            "exit_code": exit_code(said[-200:].split("\n")[-4:], "Exit Code: "),
            "background": "Command moved to background (PID" in said[:200],
            "failed": response.get("error"),
            "found": table(response, "returnDisplay").get("originalContent"),
        }

    def script_names(self, conversation: str, pid: str) -> list[str]:
        """Its commands are told nothing of their conversation, but they are its children."""
        return [f"gemini-{pid}"]

    def answer(self, event: str, reply: Fields) -> Fields:
        if reason := reply.get("deny") or reply.get("show"):
            return {"decision": "deny", "reason": reason}
        return super().answer(event, reply)


AGENT = Gemini
