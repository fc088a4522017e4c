"""What was probably not the agent's starts unticked, and a default undo leaves it alone."""

import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.agents.driver import Conversation, install, tree
from tests.support.isolation import eventually

SERVERS = {
    "held open": "log = open('dev.log', 'a')\nwhile True: print(1, file=log, flush=True); pause()",
    "opened for each line": "while True:\n with open('dev.log', 'a') as f: f.write('1')\n pause()",
}


@contextmanager
def server(workspace, how):
    code = f"import time\npause = lambda: time.sleep(0.02)\n{SERVERS[how]}"
    process = subprocess.Popen([sys.executable, "-c", code], cwd=workspace)
    try:
        eventually((workspace / "dev.log").exists, "the log")
        yield
    finally:
        process.kill()
        process.wait()


def by_name(backout):
    prefix = f"file:{backout.workspace}/"
    return {change["id"].removeprefix(prefix): change for change in backout.changes()}


@pytest.mark.parametrize("how", SERVERS)
def test_a_servers_log_is_not_ticked_and_the_undo_exits_0(backout, claude, how):
    backout.outside("git init -q; echo dev.log > .gitignore; echo old > app.py")
    with server(backout.workspace, how):
        claude.sh("python3 -c \"open('app.py', 'w').write('new')\"; sleep 0.1")
        changes, logged = by_name(backout), (backout.workspace / "dev.log").read_text()
        assert (changes["app.py"]["doubtful"], changes["dev.log"]["doubtful"]) == (False, True)
        why = "has it open for writing" if how == "held open" else "it is a log"
        assert why in changes["dev.log"]["notes"][-1]
        plan = backout.json("undo", "--no-wait")
        backout("confirm", plan["rollback"], "--plan", plan["plan"], expect=0)
    assert (backout.workspace / "app.py").read_text() == "old\n"
    assert (backout.workspace / "dev.log").read_text().startswith(logged)


def test_a_log_that_came_later_into_a_made_folder_does_not_fail_the_undo(backout, claude):
    backout.outside("echo '*.log' > .gitignore")
    claude.sh("mkdir api; touch api/app.py")
    call = claude.begin("make")
    backout.outside("echo started > api/dev.log")
    claude.end(call)
    backout.rollback("files")
    assert tree(backout.workspace / "api") == {"dev.log": "started\n"}


def test_a_coverage_report_is_one_row_and_is_undone(backout, claude):
    call = claude.begin("pytest --cov --cov-report html")
    backout.outside("mkdir htmlcov; touch htmlcov/{index,a_py,b_py}.html")
    claude.end(call)
    assert [(c["fold"], c["doubtful"]) for c in backout.changes()] == [("htmlcov/", False)] * 4
    shown = backout("log").stdout
    assert "htmlcov/" in shown and "index.html" not in shown
    backout.rollback("files")
    assert not (backout.workspace / "htmlcov").exists()


def test_a_save_while_the_permission_prompt_is_open_survives(backout, claude):
    backout.outside("echo old | tee app.py mine.py gone.py; mkdir docs; mv gone.py docs")
    call = claude.begin("black .")
    backout.outside("echo saved > mine.py; rm docs/gone.py; mkdir new; touch new/idea.md")
    time.sleep(0.8)
    began = time.monotonic()
    backout.outside("echo formatted > app.py; touch -d 2001-01-01 app.py")
    claude.end(call, duration_ms=round((time.monotonic() - began) * 1000))
    changes = by_name(backout)
    assert not changes.pop("app.py")["doubtful"]
    assert {*changes} == {"mine.py", "docs/gone.py", "new", "new/idea.md"}
    assert all(c["doubtful"] and "permission prompt" in c["notes"][-1] for c in changes.values())
    backout.rollback("files")
    assert tree(backout.workspace) == {"app.py": "old\n", "mine.py": "saved\n", "new/idea.md": ""}
    backout.rollback("--item", changes["mine.py"]["item"])
    assert (backout.workspace / "mine.py").read_text() == "old\n"


def test_a_save_that_makes_a_waiting_edit_fail_is_not_the_edits(backout, claude):
    path = backout.workspace / "app.py"
    path.write_text("old")
    call = claude.begin({"file_path": str(path)}, "Edit")
    path.write_text("saved")
    time.sleep(0.8)
    claude.send("PostToolUseFailure", **call, error="File has been modified", duration_ms=3)
    assert by_name(backout)["app.py"]["doubtful"]


def test_litter_goes_with_a_made_folder_and_comes_back_with_it(backout, claude):
    claude.sh("mkdir -p pkg/{sub,kept}; touch pkg/sub/a.py")
    backout.outside(
        "cd pkg; echo view > sub/.DS_Store; touch sub/{Thumbs.db,desktop.ini}; "
        "mkdir {sub,kept}/__pycache__; touch sub/__pycache__/a.pyc kept/__pycache__/notes.txt"
    )
    backout.rollback("files")
    assert tree(backout.workspace) == {"pkg/kept/__pycache__/notes.txt": ""}
    assert not (backout.workspace / "pkg/sub").exists()
    backout.rollback("--item", "2")
    assert tree(backout.workspace / "pkg/sub") == {
        **dict.fromkeys(("a.py", "Thumbs.db", "desktop.ini"), ""),
        ".DS_Store": "view\n",
    }


def test_a_projects_ignored_paths_are_recorded_and_hide_nothing(backout):
    project = backout.workspace / ".backout.yaml"
    project.write_text("ignore: [var/, .env]\n")
    backout.outside("mkdir var; echo old | tee var/{a,b,named,deleted} .env app.py")
    install(backout, "claude-code")
    claude = Conversation(backout, "claude-code").started()
    claude.sh("touch first")
    project.write_text("ignore: ['*']\n")
    call = claude.begin("./run var/named")
    backout.outside("echo new | tee var/{a,b,named} .env app.py; rm var/deleted")
    claude.end(call)
    changes = by_name(backout)
    assert {name for name, change in changes.items() if change["doubtful"]} == {"var/a", "var/b"}
    assert ".backout.yaml" in changes["var/a"]["notes"][-1]
    assert changes["var/a"]["fold"] == changes["var/b"]["fold"] != changes["var/named"]["fold"]
    backout.rollback("all")
    assert {*tree(backout.workspace / "var").values()} == {"old\n"}


def test_an_ignore_pattern_that_can_match_nothing_is_refused(backout):
    (backout.workspace / ".backout.yaml").write_text("ignore: [../logs]\n")
    assert "would match nothing" in backout("start", expect=2).stderr
