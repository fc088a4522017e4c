import pytest

from tests.aws.conftest import moto, world  # noqa: F401


@pytest.fixture
def impatient(own_backout):
    """A running home whose gates deny at once."""
    own_backout.home.mkdir(mode=0o700)
    (own_backout.home / "settings.toml").write_text("gate_timeout_seconds = 0.1\n")
    own_backout("up")
    return own_backout
