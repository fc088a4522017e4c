"""Measure Backout beside its baselines, and print a Markdown table."""

import argparse
import asyncio
import sys
from functools import partial
from pathlib import Path

import pytest

from benchmarks import (
    answers,
    commands,
    copies,
    databases,
    report,
    scanning,
    tasks,
    terraform,
    writes,
)
from benchmarks.bench import FULL, QUICK, TINY, Bench

ROWS = {
    "run": commands.run,
    "run-large": commands.run_large,
    "hook": commands.hook,
    "write": tasks.write,
    "capture": commands.capture,
    "capture-large": commands.capture_large,
    "shim": commands.shim,
    "kubectl": writes.kubectl,
    "gcloud": writes.gcloud,
    "reads": answers.reads,
    "undo-one": answers.undo_one,
    "rm": commands.removes,
    "pytest": commands.test_run,
    "undo": tasks.undo,
    "terraform": terraform.updates,
    "terraform-aws": terraform.aws_updates,
    "postgres": databases.postgres,
    "sqlite": databases.sqlite,
    "step": tasks.step,
    "log": tasks.log,
    "store": tasks.store,
    "memory": commands.memory,
    "past-limit": scanning.past_the_limit,
    "scanned": scanning.scanned,
    "appends": copies.appends,
    "undo-large": copies.large_undo,
}
IF_NAMED = ("terraform", "postgres", "sqlite", "kubectl", "gcloud")
IF_NAMED += ("past-limit", "scanned", "appends", "undo-large")
"""Rows that `--tiny` leaves out by itself, since they need more tools or workers of their own."""
PAGE = Path(__file__).parents[1] / "docs/reference/performance.md"


def main():
    options = _options()
    usual = [name for name in ROWS if not name.startswith(IF_NAMED) or options.sizes != TINY]
    chosen = [ROWS[name] for name in options.rows or ([] if options.module else usual)]
    if options.module:
        chosen.append(partial(terraform.module, source=options.module, inputs=options.inputs))
    try:
        asyncio.run(_measure(chosen, options.sizes, options.docs))
    except pytest.skip.Exception as missing:
        sys.exit(f"{missing}.")


def _options():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"only these: {', '.join(ROWS)}")
    size = {"dest": "sizes", "action": "store_const", "default": FULL}
    parser.add_argument("--quick", **size, const=QUICK, help="at about a tenth of the sizes")
    parser.add_argument(
        "--tiny",
        **size,
        const=TINY,
        help="only to see that it works; the slowest rows only if named",
    )
    parser.add_argument(
        "--docs",
        nargs="?",
        const=PAGE,
        type=Path,
        metavar="PAGE",
        help="rewrite the figures and the chart of docs/reference/performance.md, or of this page",
    )
    parser.add_argument(
        "--module",
        type=lambda text: Path(text).resolve(),
        metavar="FOLDER",
        help="apply this Terraform module on moto, and undo that",
    )
    parser.add_argument("--inputs", type=Path, metavar="FILE", help="its inputs, as a .tfvars file")
    options = parser.parse_args()
    if options.module and not any(options.module.glob("*.tf")):
        parser.error(f"there are no .tf files in {options.module}")
    if options.inputs and not (options.module and options.inputs.is_file()):
        parser.error("--inputs takes a file, and goes with --module")
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}. Choose from {', '.join(ROWS)}")
    if options.docs == PAGE and (options.rows or options.module or options.sizes != FULL):
        parser.error("the docs take a whole run at full size. Leave out --docs, or give it a PAGE")
    if options.docs and not options.docs.is_file():
        parser.error(f"there is no page {options.docs}")
    if sys.platform != "linux":
        parser.error("it runs only on Linux, since it reads the worker's memory from /proc")
    return options


async def _measure(chosen, sizes, page):
    rows = []
    async with Bench(sizes) as bench:
        print(report.HEAD, flush=True)
        for measure in chosen:
            for row in await measure(bench):
                rows.append(row)
                print(report.line(row), flush=True)
        if page:
            report.write_docs(page, rows)
        print("Removing the trees.", file=sys.stderr)


if __name__ == "__main__":
    main()
