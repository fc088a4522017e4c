import pytest

from tests.agents.driver import Conversation, install


@pytest.fixture
def claude(backout):
    """A Claude Code conversation in an enabled workspace, one prompt in."""
    install(backout, "claude-code")
    return Conversation(backout, "claude-code").started()
