import pytest

from tests.agents.driver import Conversation, install
from tests.support.product import Backout


@pytest.fixture
def offline(tmp_path, env):
    """A new workspace and home, for what starts no worker and so has none to stop."""
    (workspace := tmp_path.resolve() / "workspace").mkdir()
    return Backout({**env, "BACKOUT_HOME": str(tmp_path / "home")}, workspace)


@pytest.fixture
def claude(backout):
    """A Claude Code conversation in an enabled workspace, one prompt in."""
    install(backout, "claude-code")
    return Conversation(backout, "claude-code").started()
