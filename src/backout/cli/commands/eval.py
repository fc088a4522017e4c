"""`backout eval`."""

from pathlib import Path

import click

from backout.cli.common import json_option, print_json, task_option, with_client
from backout.cli.screen import first, line, text
from backout.client.api import Client
from backout.model.errors import BadInput
from backout.model.reading import read_document
from backout.model.text import one_line
from backout.reports.evals import EvalCase, EvalResult, judge, junit


@click.command()
@click.argument("files", metavar="CASE...", nargs=-1, required=True)
@click.option("--junit", "report", metavar="FILE", help="Also write JUnit XML. - prints only that.")
@task_option
@json_option
@with_client
async def command(
    client: Client, files: tuple[str, ...], report: str | None, task: str | None, as_json: bool
) -> int:
    """Judge a recorded task against eval cases. Exit 1, with reasons, if it fails one."""
    if as_json and report == "-":
        raise BadInput("--json and --junit - both print. Give --junit a file.")
    cases = [(Path(file).stem, read_document(file, EvalCase)) for file in files]
    ledger = await (await client.find_task(task, reading=True)).ledger()
    results = [judge(name, case, ledger, client._session.store) for name, case in cases]
    passed = all(result.passed for result in results)
    if report == "-":
        click.echo(junit(results), nl=False)
        return 0 if passed else 1
    if report:
        _write(report, junit(results))
    if as_json:
        shown = [result.model_dump(exclude={"task"}) for result in results]
        print_json({"task": ledger.task, "passed": passed, "cases": shown})
    else:
        for result in results:
            _print(result)
    return 0 if passed else 1


def _write(file: str, xml: str) -> None:
    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(xml, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {one_line(file)}: {error.strerror}.") from None


def _print(result: EvalResult) -> None:
    verdict = "passes" if result.passed else "fails"
    line(f"Task {result.task} {verdict} {result.case}", style="bold")
    for check in result.checks:
        mark = text("pass", "green") if check.passed else text("FAIL", "red")
        line("  ", mark, f"  {check.check}")
        for reason in first(check.reasons, 20, "          and {} more; --json lists them"):
            line(f"          {reason}")
