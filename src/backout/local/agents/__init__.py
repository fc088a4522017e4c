"""The registry of agents.

Each has a module here, which describes its hooks, and one in `backout.agents`, which installs them.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from backout.local.agents.base import Agent

AGENTS = {
    "claude-code": "Claude Code",
    "codex": "Codex",
    "gemini": "Gemini CLI",
    "opencode": "opencode",
    "copilot": "GitHub Copilot CLI",
}


def agent_named(name: str) -> "Agent":
    """Loads that one alone, and without `importlib`, since a hook's start-up time counts."""
    module = __import__(f"{__name__}.{name.replace('-', '_')}", fromlist=["AGENT"])
    agent: Agent = module.AGENT(name)
    return agent
