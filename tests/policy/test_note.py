import asyncio
import re
import shlex
import sys

from markdown_it import MarkdownIt

from tests.policy.conftest import roll_back, waiting_step


async def test_the_note_has_a_revert_path_that_works(client, files, cli, backout):
    files({"app.py": "old\n"})
    task = await client.start(
        title="Fix the retry",
        owner="captain",
        evidence="echo 3 passed",
        check_after_rollback="grep -q old app.py",
    )
    await task.write("app.py", "new\n")
    await task.write("kept.py", "new\n")
    await task.keep("2")
    mailing = asyncio.create_task(task.shell("true", irreversible="sends mail"))
    await task.approve((await waiting_step(task)).step, "captain")
    await mailing
    early = (await task.shell(f"{sys.executable} -m backout note")).stdout
    assert "**Not run:** echo 3 passed has not run" in early and "Step 4" not in early
    await cli("finish")

    note = (await cli("note")).stdout
    sections = dict(re.findall(r"### (.*)\n\n((?:[^#]|#(?!#))*)", note))
    assert "| 1.1 | edited app.py | restore app.py |" in sections["What changed"]
    assert "**Passed:** echo 3 passed" in sections["Evidence"]
    assert backout("cat", re.search(r"sha256:\w+", note)[0]).stdout == "3 passed\n"
    assert "| 3.1 | sends mail: true | irreversible |" in sections["What cannot be reverted"]
    assert "`grep -q old app.py`" in sections["Check afterwards"]
    assert "captain" in sections["Owner"] and "too wide" not in note

    plan = await cli.json(*shlex.split(re.search(r"```sh\nbackout (.*)", note)[1]))
    report = await cli("confirm", plan["rollback"], "--plan", plan["plan"], "--by", "captain")
    assert "Check after rollback: grep -q old app.py passed" in report.stdout
    assert {p.name: p.read_text() for p in backout.workspace.iterdir()} == {"app.py": "old\n"}


async def test_the_note_warns_of_width_and_keeps_text_as_text(client, cli):
    task = await client.start(title="<img src=x> **now** @team", evidence="no-such-program")
    await task.shell("mkdir d{1..6}; touch d{1..6}/f{1..4} '[a](b)|`c`'")
    assert "could not run" in (await cli("finish", expect=1)).stdout

    note = await cli.json("note")
    assert note["too_wide"] and note["evidence"]["passed"] is None
    assert note["revert"] == [f"backout rollback all --task {task.id}"]
    html = MarkdownIt().enable("table").render((await cli("note")).stdout)
    assert "31 files and resources (over 25) and 6 top-level folders (over 5)" in html
    assert "<td>created [a](b)|`c`</td>" in html and "&lt;img src=x&gt; **now**" in html


async def test_a_failing_check_after_the_rollback_fails_the_report(client, cli):
    task = await client.start(check_after_rollback="test -e made.txt")
    await task.write("made.txt", "made\n")
    report = await roll_back(task, "all")
    assert "failed with exit code 1" in (await cli("show", report.rollback, expect=1)).stdout


async def test_the_prompt_states_every_control(client, files, cli):
    files({".backout.yaml": {"owner": "captain", "block": ["migrations/**"]}})
    task = await client.start(
        title="Fix the retry",
        allow=["api/**"],
        ask=["pay/**"],
        block_commands=["git push"],
        ask_commands=["make deploy"],
        reviewer="sre",
        evidence="pytest -q",
        check_after_rollback="make smoke",
    )
    await task.widen("docs/**", by="captain")

    prompt = (await cli("prompt")).stdout
    heads = re.findall("## (.*)", prompt)
    assert heads == ["Task", "Scope", "Evidence", "Rollback", "Human review"]
    for said in (
        "Fix the retry",
        "Change only paths that match `api/**`",
        "Never change `migrations/**`",
        "Never run commands like `git push`",
        "captain has also allowed `docs/**`",
        "`pytest -q` must pass",
        "`make smoke` must pass",
        "A change to `pay/**` waits for captain",
        "`make deploy` wait for captain",
        "sre may object",
    ):
        assert said in prompt
