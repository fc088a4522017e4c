import json
import shutil
import tomllib
from pathlib import Path
from unittest.mock import patch

import pytest

from backout.agents import documents
from backout.agents.health import checks
from tests.agents.driver import EVENTS, SHARED_SETTINGS, cli, install, settings_file, tree

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint ✓"}]}
SETTINGS = {
    "compact": json.dumps({"theme": "dark", "hooks": {"SessionStart": [THEIRS]}}),
    "tabs": json.dumps({"hooks": {"Other": [THEIRS], "SessionStart": []}, "n": 1.50}, indent="\t"),
    "comments": '{\r\n  // why "hooks": {\r\n  "url": "http://x/*y" // last\r\n}\r\n',
    "empty object": "{}",
    "empty file": "",
}
CONFIG = '# mine\nmodel = "m"  # pinned\n\n[shell_environment_policy]\nset = { A = "1" }\n'


@pytest.fixture
def user(offline):
    return Path(offline.env["HOME"])


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def doctor(backout, monkeypatch):
    monkeypatch.chdir(backout.workspace)
    with patch.dict("os.environ", backout.env, clear=True):
        return [(check.result, check.detail) for check in checks(backout.home)]


@pytest.mark.parametrize("agent", SHARED_SETTINGS)
@pytest.mark.parametrize("kind", [None, *SETTINGS])
def test_install_twice_then_uninstall_leaves_every_byte(offline, user, agent, kind):
    path = settings_file(offline, agent)
    if kind:
        put(path, SETTINGS[kind])
        put(user / ".codex/config.toml", CONFIG)
        put(user / ".gemini/.env", "KEY=1")
    before = snapshot(user)

    install(offline, agent)
    once = snapshot(user)
    install(offline, agent)

    assert snapshot(user) == once
    now, old = documents.parse(path.read_text()), documents.parse(SETTINGS.get(kind) or "{}")
    assert set(EVENTS[agent]) <= set(now["hooks"])
    for name, groups in old.pop("hooks", {}).items():
        assert now["hooks"][name][: len(groups)] == groups
    assert old.items() <= now.items()
    assert cli(offline, "uninstall", agent) == 0
    assert snapshot(user) == before


@pytest.mark.parametrize("agent", SHARED_SETTINGS)
def test_edits_made_after_install_survive_uninstall(offline, agent):
    path = settings_file(offline, agent)
    put(path, SETTINGS["comments"])
    install(offline, agent)
    text = documents.add(path.read_bytes().decode(), ["hooks", "SessionStart"], None, THEIRS)
    put(path, text.replace("http://x", "http://z"))

    assert cli(offline, "uninstall", agent) == 0

    left = path.read_text()
    assert documents.parse(left) == {"url": "http://z/*y", "hooks": {"SessionStart": [THEIRS]}}
    assert "// why" in left and "// last" in left


@pytest.mark.parametrize("agent", ["opencode", "copilot"])
@pytest.mark.parametrize("has_neighbour", [False, True])
def test_a_file_of_backouts_own_comes_and_goes_alone(offline, user, agent, has_neighbour):
    path = settings_file(offline, agent)
    if has_neighbour:
        put(path.with_stem("mine"), "mine")
    before = snapshot(user)

    install(offline, agent)
    once = snapshot(user)
    install(offline, agent)

    assert snapshot(user) == once and str(offline.home) in path.read_text()
    assert cli(offline, "uninstall", agent) == 0
    assert snapshot(user) == before


def test_a_hook_added_to_backouts_file_for_copilot_survives_uninstall(offline):
    path, mine = settings_file(offline, "copilot"), {"type": "command", "bash": "lint"}
    install(offline, "copilot")
    put(path, documents.add(path.read_text(), ["hooks", "preToolUse"], None, mine))

    assert cli(offline, "uninstall", "copilot") == 0

    assert json.loads(path.read_text()) == {"version": 1, "hooks": {"preToolUse": [mine]}}


def test_the_users_own_plugin_of_the_same_name_is_neither_replaced_nor_removed(offline, capsys):
    put(path := settings_file(offline, "opencode"), "// mine")

    assert cli(offline, "install", "opencode") == 2
    assert cli(offline, "uninstall", "opencode") == 0

    assert path.read_text() == "// mine" and "needs another name" in capsys.readouterr().err


def test_doctor_reads_the_settings_of_copilot_and_the_environment_of_opencode(
    offline, user, monkeypatch
):
    for agent in ("opencode", "copilot"):
        install(offline, agent)
    put(user / ".copilot/settings.json", '// mine\n{"bashEnv": true}')
    offline.env["BASH_ENV"] = str(offline.home / "agents/shell.sh")
    assert [result for result, _ in doctor(offline, monkeypatch)] == ["ok", "ok"]

    put(offline.workspace / ".github/copilot/settings.local.json", '{"disableAllHooks": true}')
    (_, pure), (_, disabled) = doctor(offline.using(OPENCODE_PURE="1"), monkeypatch)

    assert "OPENCODE_PURE" in pure and "settings.local.json turns recording off" in disabled


def test_trust_in_the_users_codex_hook_follows_it_to_its_new_position(offline, user):
    hooks, config = settings_file(offline, "codex"), user / ".codex/config.toml"
    put(config, CONFIG)
    install(offline, "codex")
    put(hooks, documents.add(hooks.read_text(), ["hooks", "Stop"], None, THEIRS))
    put(config, config.read_text() + f'[hooks.state."{hooks}:stop:1:0"]\ntrusted_hash = "mine"\n')

    assert cli(offline, "uninstall", "codex") == 0

    trust = {"hooks": {"state": {f"{hooks}:stop:0:0": {"trusted_hash": "mine"}}}}
    assert tomllib.loads(config.read_text()) == tomllib.loads(CONFIG) | trust
    assert "# pinned" in config.read_text()


def test_linked_settings_stay_linked_and_keep_their_mode(offline, user):
    real, path = user / "dotfiles/claude.json", settings_file(offline, "claude-code")
    put(real, "{}\n")
    real.chmod(0o640)
    path.parent.mkdir()
    path.symlink_to(real)

    install(offline, "claude-code")

    assert path.is_symlink() and "PreToolUse" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hooks.json", '{"hooks": '),
        ("hooks.json", "[]"),
        ("hooks.json", '{"hooks": []}'),
        ("hooks.json", '{"hooks": {"Stop": 1}}'),
        ("config.toml", "model = "),
        ("config.toml", "hooks = 1"),
    ],
)
def test_unreadable_settings_are_named_and_nothing_changes(offline, user, capsys, name, text):
    put(user / ".codex" / name, text)

    assert cli(offline, "install", "codex") == 2

    assert f"Cannot edit {user}/.codex/{name}" in capsys.readouterr().err
    assert tree(user) == {f".codex/{name}": text}


def test_the_users_own_command_and_dotenv_are_not_replaced_or_hidden(offline, user, capsys):
    put(user / ".claude/commands/rollback.md", "mine")
    put(user / ".env", "GEMINI_API_KEY=1\n")

    for agent in ("claude-code", "gemini"):
        install(offline, agent)

    assert (user / ".claude/commands/rollback.md").read_text() == "mine"
    assert not (user / ".gemini/.env").exists()
    said = capsys.readouterr().out
    assert "in place of your own" in said and "Start Gemini CLI as: BASH_ENV=" in said


def test_a_second_home_takes_the_hooks_over_and_uninstall_removes_them(offline, user, tmp_path):
    other = offline.using(BACKOUT_HOME=str(tmp_path / "it's another home"))
    for backout in (offline, other):
        install(backout, "claude-code")
    assert str(offline.home) not in settings_file(other, "claude-code").read_text()

    assert cli(other, "uninstall", "claude-code") == 0

    assert json.loads(settings_file(other, "claude-code").read_text()) == {}


@pytest.mark.parametrize("command", [["pause"], ["uninstall", "codex"]])
@pytest.mark.parametrize(
    "marker", ["CLAUDECODE", "CODEX_THREAD_ID", "GEMINI_CLI", "OPENCODE", "COPILOT_CLI"]
)
def test_an_agent_cannot_stop_its_own_recording(offline, user, command, marker):
    install(offline, "codex")
    before = snapshot(user), snapshot(offline.home)

    assert cli(offline.using(**{marker: "1"}), *command) == 3

    assert (snapshot(user), snapshot(offline.home)) == before


@pytest.mark.parametrize(
    ("agent", "name", "old", "new", "result", "said"),
    [
        ("claude-code", ".claude/settings.json", "", "", "ok", "Its hooks run"),
        ("gemini", ".gemini/settings.json", "", "", "ok", "Its hooks run"),
        ("codex", ".codex/config.toml", "", "", "warning", "network_access = true"),
        ("codex", ".codex/config.toml", "", 'sandbox_mode="danger-full-access"\n', "ok", "run"),
        ("codex", ".codex/config.toml", "sha256:", "sha256:0", "failed", "untrusted"),
        ("codex", ".codex/config.toml", "", "features.hooks = false\n", "failed", "turned off"),
        ("claude-code", ".claude/settings.json", "PreToolUse", "Pre", "failed", "lacks"),
        ("claude-code", ".claude/settings.json", "{", '{"disableAllHooks":true,', "failed", "off"),
        ("gemini", ".gemini/settings.json", "{", "{{", "failed", "cannot be read"),
        ("gemini", ".gemini/.env", "BASH_ENV=", "# BASH_ENV=", "warning", "Start Gemini CLI as"),
        ("gemini", "../home/agents/hook", " -ISc", "-gone -ISc", "failed", "does not run"),
        ("opencode", ".config/opencode/plugins/backout.js", "", "", "ok", "Its hooks run"),
        ("opencode", ".config/opencode/plugins/backout.js", "throw", "//", "failed", "edited"),
        ("copilot", ".copilot/hooks/backout.json", "", "", "warning", "copilot --bash-env"),
        ("copilot", ".copilot/hooks/backout.json", "preToolUse", "pre", "failed", "lacks"),
        ("copilot", ".copilot/hooks/backout.json", "{", '{"disableAllHooks":1,', "failed", "off"),
    ],
)
def test_doctor_says_whether_recording_works(
    offline, user, monkeypatch, agent, name, old, new, result, said
):
    install(offline, agent)
    (user / name).write_text((user / name).read_text().replace(old, new, 1))

    found, detail = doctor(offline, monkeypatch)[0]

    assert found == result and said in detail


def test_doctor_names_a_pause_a_disabled_folder_and_a_deleted_home(offline, monkeypatch):
    assert "None is set up" in doctor(offline, monkeypatch)[0][1]
    install(offline, "claude-code")
    assert cli(offline, "pause") == 0
    assert cli(offline, "uninstall", "claude-code", "--workspace", ".") == 0

    (_, folder), (_, paused) = doctor(offline, monkeypatch)

    assert "This folder is not recorded" in folder and "backout resume" in paused
    shutil.rmtree(offline.home)
    assert doctor(offline, monkeypatch)[0][0] == "failed"
