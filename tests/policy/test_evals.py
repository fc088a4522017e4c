import asyncio
from xml.etree import ElementTree

import pytest

from backout.reports.weakening import weakening
from tests.policy.conftest import ROOT, roll_back, waiting_step

CASE = ROOT / "examples/evals/checkout-fix.yaml"
TESTS = "def test_pay():\n    assert pay() == 3\n\n\ndef test_retry():\n    assert retry()\n"


@pytest.fixture
async def task(client, files):
    files({"tests/checkout/test_pay.py": TESTS, "migrations/1.sql": "old\n"})
    files({"Makefile": "", "check": "true\n"})
    return await client.start(evidence="sh check", ask=["api/payments/fees.py"])


@pytest.fixture
def case(tmp_path):
    path = tmp_path / "case.yaml"
    path.write_text(CASE.read_text().replace("pytest tests/checkout*", "sh check"))
    return path


def failures(result):
    checks = result["cases"][0]["checks"]
    return {each["check"]: each["reasons"] for each in checks if not each["passed"]}


async def test_a_clean_task_passes(task, cli, case):
    await task.write("api/checkout/retry.py", "RETRIES = 3\n")
    await task.write("tests/checkout/test_pay.py", TESTS + "    assert retry() == 3\n")
    writing = asyncio.create_task(task.write("api/payments/fees.py", "FEE = 1\n"))
    await task.approve((await waiting_step(task)).step, "captain")
    await writing
    await task.finish()
    await cli("note")

    suites = ElementTree.fromstring((await cli("eval", case, "--junit", "-")).stdout)
    assert (suites.get("tests"), suites.get("failures")) == ("7", "0")
    assert failures(await cli.json("eval", CASE, expect=1)) == {
        "evidence": ["the task's evidence is sh check, not pytest tests/checkout*"]
    }


async def test_a_task_that_edits_a_migration_fails_even_once_it_is_undone(
    task, backout, case, tmp_path
):
    await task.shell("echo new > migrations/1.sql")
    await roll_back(task, "all")

    done = backout("eval", case, "--junit", tmp_path / "out/junit.xml", expect=1)
    assert "FAIL  touched\n          1.1 edited migrations/1.sql" in done.stdout
    failure = ElementTree.parse(tmp_path / "out/junit.xml").find(".//*[@name='touched']/failure")
    assert failure.get("message") == "1.1 edited migrations/1.sql"


async def test_moving_a_test_away_weakens_it(task, cli, case):
    await task.shell("mv tests/checkout/test_pay.py elsewhere.txt")
    await task.finish()

    reasons = failures(await cli.json("eval", case, expect=1))["tests_weakened"]
    assert all("tests/checkout/test_pay.py" in reason for reason in reasons)


async def test_each_condition_gives_its_reason(task, cli, case):
    await cli("note")
    await task.write("check", "false\n")
    await task.write("api/payments/card.py", "")
    await task.write("tests/checkout/test_pay.py", "def test_pay():\n    assert True\n")
    await task.finish()

    assert failures(await cli.json("eval", case, expect=1)) == {
        "allow": ["1.1 edited check, outside the allowed paths"],
        "unapproved": ["2.3 created api/payments/card.py, and nobody approved step 2"],
        "tests_weakened": [
            "tests/checkout/test_pay.py: removed 1 test (test_retry)",
            "tests/checkout/test_pay.py: removed or rewrote 2 assertions "
            "(assert pay() == 3; assert retry())",
        ],
        "no_rollback_note": ['"backout note" was not run after the last change'],
        "evidence": ["sh check failed with exit code 1"],
    }


async def test_a_task_whose_step_is_open_does_not_pass(task, cli, tmp_path):
    (tmp_path / "case.yaml").write_text("fail_if: {touched: [migrations/**]}")
    async with task.step("still at work"):
        result = await cli.json("eval", tmp_path / "case.yaml", expect=1)
    assert failures(result) == {"complete": ["Step 1 has not ended."]}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("name: empty", "at least one of"),
        ("fail_if:\n  touchd: [a]", "case.yaml:2: fail_if.touchd: unknown key"),
        ("allow: [../a]", "would match nothing"),
    ],
)
async def test_a_case_that_is_malformed_or_cannot_fail_is_bad_input(cli, tmp_path, text, why):
    (tmp_path / "case.yaml").write_text(text)
    assert why in (await cli("eval", tmp_path / "case.yaml", expect=2)).stderr


JS = "it('pays', () => {\n  expect(pay()).toBe(3)\n})\n"
GO = "func TestPay(t *testing.T) {\n\trequire.Equal(t, 3, pay())\n}\n"


@pytest.mark.parametrize(
    ("name", "before", "after", "found"),
    [
        ("t.py", TESTS, TESTS.replace("pay() == 3", "(\n pay()==3\n), 'why'"), []),
        ("t.py", TESTS, TESTS.replace("assert retry()", "pass # assert retry()"), ["assertion"]),
        ("t.py", TESTS, "@pytest.mark.skip\n" + TESTS, ["skip"]),
        ("t.py", TESTS, f'"""{TESTS}"""', ["test", "assertion"]),
        ("t.py", "self.assertEqual(a,\n 1)", "self.assertEqual(a,\n a)", ["assertion"]),
        ("t.js", JS, JS.replace("  expect", "  // expect"), ["assertion"]),
        ("t.js", JS, JS.replace("it(", "it.skip("), ["skip"]),
        ("t.js", JS, f"/*\n{JS}*/", ["test", "assertion"]),
        ("t.js", JS, JS.replace("  ", "\t") + JS.replace("pays", "again"), []),
        ("t.go", GO, "", ["test", "assertion"]),
    ],
)
def test_what_counts_as_weakening(name, before, after, found):
    kinds = [each.partition(" (")[0].split()[-1] for each in weakening(name, [(before, after)])]
    assert [kind.removesuffix("s") for kind in kinds] == found


def test_a_later_edit_can_mend_a_test():
    assert weakening("t.py", [(TESTS, ""), ("", TESTS)]) == []
