"""The work that each real client is scripted to do, and that its recorded payloads replay."""

from tests.agents.driver import tree

SED, REMOVE, FAIL = "sed -i s/1/2/ config.txt", "rm -r old", "touch partial; exit 3"
READ = "cat config.txt"


def prepare(workspace):
    (workspace / "old").mkdir()
    (workspace / "old/data.txt").write_text("data\n")
    (workspace / "config.txt").write_text("retries=1\n")


def shell(agent, command, **more):
    tool, key = {
        "claude-code": ("Bash", "command"),
        "codex": ("exec_command", "cmd"),
        "gemini": ("run_shell_command", "command"),
        "opencode": ("bash", "command"),
        "copilot": ("bash", "command"),
    }[agent]
    if agent == "copilot":
        more["description"] = "Work"
    return tool, {key: command, **more}


def patch(body):
    return f"*** Begin Patch\n{body}\n*** End Patch\n"


def script(agent, workspace):
    path, change = str(workspace / "notes.txt"), {"old_string": "draft", "new_string": "final"}
    write, edit = {
        "claude-code": (
            ("Write", {"file_path": path, "content": "draft\n"}),
            ("Edit", {"file_path": path, **change}),
        ),
        "codex": (
            ("apply_patch", patch("*** Add File: notes.txt\n+draft")),
            ("apply_patch", patch("*** Update File: notes.txt\n@@\n-draft\n+final")),
        ),
        "gemini": (
            ("write_file", {"file_path": "notes.txt", "content": "draft\n"}),
            ("replace", {"file_path": "notes.txt", "instruction": "Finish it.", **change}),
        ),
        "opencode": (
            ("write", {"filePath": path, "content": "draft\n"}),
            ("edit", {"filePath": "notes.txt", "oldString": "draft", "newString": "final"}),
        ),
        "copilot": (
            ("create", {"path": path, "file_text": "draft\n"}),
            ("edit", {"path": path, "old_str": "draft", "new_str": "final"}),
        ),
    }[agent]
    # The write and the edit come in one reply, to show that they do not run at once. Copilot's do.
    edits = [write, edit] if agent == "copilot" else [[write, edit]]
    return [*edits, *(shell(agent, each) for each in (READ, SED, REMOVE, FAIL))]


def check_and_undo_the_middle(conversation):
    ledger, workspace = conversation.ledger(), conversation.workspace
    assert [step.summary.split()[-1] for step in ledger.steps[:2]] == ["notes.txt"] * 2
    assert [step.summary for step in ledger.steps[2:5]] == [SED, REMOVE, FAIL]
    # Codex does not tell hooks a command's exit code.
    last = "done" if conversation.agent == "codex" else "failed"
    assert [step.state for step in ledger.steps[:5]] == [*["done"] * 4, last]
    assert [len(step.changes) for step in ledger.steps[:5]] == [1, 1, 1, 2, 1]
    assert not any(change.doubtful for change in ledger.changes())
    assert [(turn.turn, turn.prompt) for turn in ledger.turns] == [(1, "Tidy up")]
    assert tree(workspace) == {"notes.txt": "final\n", "config.txt": "retries=2\n", "partial": ""}

    conversation.undo(items=["3"])

    assert tree(workspace) == {"notes.txt": "final\n", "config.txt": "retries=1\n", "partial": ""}
