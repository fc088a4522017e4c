"""What Backout's plugin for opencode sends, and is told. `backout.agents.opencode` has its text."""

from backout.local.agents.base import Agent
from backout.local.hook_input import Fields, optional, table


class Opencode(Agent):
    marker = "OPENCODE"
    events = {
        "session.start": "start",
        "chat.message": "prompt",
        "tool.execute.before": "before",
        "shell.env": "shell",
        "tool.execute.after": "after",
        "tool.refused": "batch",
        "session.idle": "stop",
        "dispose": "end",
    }
    passive_tools = (
        "read glob grep list lsp skill task todowrite todoread webfetch websearch codesearch "
        "question plan_enter plan_exit invalid list_mcp_resources list_mcp_resource_templates "
        "read_mcp_resource"
    )
    shell_tools = {"bash": "workdir"}
    file_tools = {
        "write": ("write", "filePath"),
        "edit": ("edit", "filePath"),
        "apply_patch": ("patch", "patchText"),
    }
    edit_fields = ("oldString", "newString", "content", "replaceAll")
    backout_tools = "backout_"
    call_variable = "BACKOUT_TOOL_CALL"

    def hides_answers(self, payload: Fields) -> bool:
        """An earlier release's plugin asks the model to repeat them."""
        return payload.get("hides_answers") is True

    def mcp_name(self, tool: str, payload: Fields) -> str:
        return optional(payload, "mcp_name")

    def outcome(self, payload: Fields) -> Fields:
        response = table(payload, "tool_response")
        code = response.get("exit", "not a command")
        return {
            "exit_code": code if type(code) is int and 0 <= code < 256 else None,
            "interrupted": code is None,
            "failed": payload.get("error"),
        }

    def answer(self, event: str, reply: Fields) -> Fields:
        return {name: value for name, value in reply.items() if value}


AGENT = Opencode
