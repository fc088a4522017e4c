"""The hooks of GitHub Copilot CLI."""

from backout.local import hook_state as state
from backout.local.agents.base import Agent
from backout.local.hook_input import Fields, exit_code, identifier, load, optional, table


class Copilot(Agent):
    marker = "COPILOT_CLI"
    hook_markers = (marker,)
    events = {
        "sessionStart": "start",
        "userPromptSubmitted": "prompt",
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "agentStop": "stop",
        "sessionEnd": "end",
    }
    passive_tools = (
        "view grep rg glob lsp web_fetch web_search ask_user report_intent update_todo skill sql "
        "session_store_sql task read_agent list_agents write_agent read_bash list_bash stop_bash "
        "exit_plan_mode task_complete fetch_copilot_cli_documentation"
    )
    shell_tools = {"bash": ""}
    file_tools = {
        "create": ("write", "path"),
        "edit": ("edit", "path"),
        "apply_patch": ("patch", "input"),
    }
    edit_fields = ("old_str", "new_str", "file_text", "")
    backout_tools = "backout-"
    has_call_ids = False
    # A subagent's commands have an id that no hook is told, but they are the agent's children.
    shell_keys = ("copilot${COPILOT_CLI:+-$PPID}", "copilot-${COPILOT_AGENT_SESSION_ID-}")
    start_command = "copilot --bash-env"

    def translate(self, home: str, payload: Fields) -> Fields | None:
        # VS Code loads the same file, and has other tools.
        if "toolArgs" not in payload and payload.keys() & {"session_id", "hookEventName"}:
            return None
        session, given = identifier(payload, "sessionId"), payload.get("toolArgs")
        if "parentAgentId" in payload:
            session = self._first_session(home, session, identifier(payload, "parentAgentId"))
            if "prompt" in payload:  # What a subagent is asked starts no turn.
                return None
        if isinstance(given, str):
            given = load(given.encode(errors="replace")) if given[:1] == "{" else {"input": given}
        return payload | {
            "session_id": session,
            "prompt": _as_typed(optional(payload, "prompt")),
            "agent_id": payload.get("agentId"),
            "tool_name": payload.get("toolName"),
            "tool_input": given,
            "tool_group": str(payload.get("timestamp", "")),
        }

    def mcp_name(self, tool: str, payload: Fields) -> str:
        """With more hyphens, nothing shows where the server's name ends."""
        words = tool.removeprefix("github-mcp-").split("-")
        return words[1] if len(words) == 2 else ""

    def outcome(self, payload: Fields) -> Fields:
        said = optional(table(payload, "toolResult"), "textResultForLlm")
        status = said[-1000:].rstrip().rpartition("<")[2]
        code = exit_code([status.removesuffix(">").rpartition(" with ")[2]], "exit code ")
        goes_on = code is None and ("background" in status or "still running" in status)
        return {"exit_code": code, "background": goes_on, "failed": payload.get("error")}

    def script_names(self, conversation: str, pid: str) -> list[str]:
        return [f"copilot-{pid}", conversation]

    def answer(self, event: str, reply: Fields) -> Fields:
        if reply.get("deny"):
            return {"permissionDecision": "deny", "permissionDecisionReason": reply["deny"]}
        if reply.get("show"):
            return {"decision": "block", "reason": reply["show"]}
        if reply.get("tell"):
            return {"additionalContext": reply["tell"]}
        return {"type": "progress", "message": reply["warn"]} if reply.get("warn") else {}

    def _first_session(self, home: str, own: str, parent: str) -> str:
        """A subagent has a session of its own, and names only its nearest parent."""
        first = state.read_state(home, self.name, "subagents", parent) or parent
        if state.read_state(home, "conversations", f"{self.name}-{first}"):
            state.write_state(home, self.name, "subagents", own, text=first)
        return first


def _as_typed(prompt: str) -> str:
    """In a terminal, a slash command arrives as the text of its skill."""
    if '<skill-context name="rollback">' in prompt[:200] and "Backout's hook answers" in prompt:
        return "/rollback " + prompt.partition("ARGUMENTS: ")[2].partition("</skill-context>")[0]
    return prompt


AGENT = Copilot
