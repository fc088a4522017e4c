"""What Backout must know of an agent's hooks. The defaults are what most agents do."""

from backout.local.hook_input import Fields

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal


class Agent:
    marker: str
    """A variable that is set for its commands."""
    hook_markers: tuple[str, ...] = ()
    """If other clients load its hooks too: variables, of which it sets one for its own."""
    project_variable = ""
    """One that gives its hooks the project's folder, wherever the conversation has gone."""
    events: dict[str, str] = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "Stop": "stop",
    }
    """The events that Backout listens to, and the kind of each.

    The kinds are those of `engine.hooks.event.Event`, and "shell", which asks for the variables
    that put the shims on a command's PATH.
    """

    passive_tools: str
    """Those that change nothing themselves. A subagent's own calls reach the hook one by one."""
    shell_tools: dict[str, str]
    """Each, and the field of its input that names its folder, if it has one."""
    file_tools: dict[str, tuple[str, str]]
    """Each, with its verb and the field that holds its path, or its text if the verb is "patch"."""
    edit_fields = ("old_string", "new_string", "content", "replace_all")
    """Those of a file tool's old text, new text and whole content, and of its flag for all."""
    backout_tools = "mcp__backout__"
    """How the names of Backout's MCP tools start. They record their own steps."""
    background_field = ""
    has_call_ids = True
    call_variable = ""
    """One that gives a command the id of its call."""

    env_file_variable = ""
    """One that names a file, which the agent reads before each command."""
    shell_keys: tuple[str, ...] = ()
    """With BASH_ENV instead: words that a command's shell expands to one of `script_names`."""
    start_command = ""
    """The program and its options, if the user may have to set BASH_ENV when starting it."""

    typing_hint = ""
    """What a person must know to get `/rollback` to the hook."""
    reports_background_end = False
    yield_seconds: float | None = None
    """After this long it goes on beside a command that still runs, and no hook says so."""
    edit_is_over_at: "Literal['any call', 'same file']" = "same file"
    """Which later call shows that a file tool, whose end was not reported, has ended."""
    subagents_have_turns = False

    def __init__(self, name: str) -> None:
        self.name = name

    def translate(self, home: str, payload: Fields) -> Fields | None:
        """With the field names that `hook_events` reads. None if it is to be ignored."""
        return payload

    def is_typed(self, payload: Fields) -> bool:
        """Whether a prompt is the person's, as far as the hook's input shows."""
        return not payload.get("agent_id")

    def hides_answers(self, payload: Fields) -> bool:
        """Whether what answers this prompt is kept from the model."""
        return True

    def is_shell(self, tool: str, given: Fields) -> bool:
        return tool in self.shell_tools

    def mcp_name(self, tool: str, payload: Fields) -> str:
        """What an MCP tool's own server calls it. Empty for any other tool."""
        return tool.rpartition("__")[2] if tool.startswith("mcp__") else ""

    def outcome(self, payload: Fields) -> Fields:
        """Any of `exit_code`, `background`, `interrupted`, `failed`; `milliseconds`, which is how
        long the tool ran, not counting a permission prompt; and `found`, an edited file's old text.
        """
        return {"failed": payload.get("error")}

    def script_names(self, conversation: str, pid: str) -> list[str]:
        """`pid` is the agent's."""
        return [conversation]

    def answer(self, event: str, reply: Fields) -> Fields:
        """The fields of `engine.hooks.event.Reply`, in the form that the agent honours.

        There may also be `show`, for the person, in place of sending their prompt.
        """
        answer: Fields = {}
        specific = {}
        if reply.get("deny"):
            specific = {"permissionDecision": "deny", "permissionDecisionReason": reply["deny"]}
        elif reply.get("show"):
            answer = {"decision": "block", "reason": reply["show"]}
        elif reply.get("tell"):
            specific = {"additionalContext": reply["tell"]}
        if specific:
            answer["hookSpecificOutput"] = {"hookEventName": event, **specific}
        if reply.get("warn"):
            answer["systemMessage"] = reply["warn"]
        return answer
