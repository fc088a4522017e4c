"""`backout doctor`."""

import asyncio

import click

from backout.cli.common import home, json_option, print_json
from backout.cli.diagnosis import diagnose
from backout.cli.screen import line, text

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option("--quick", is_flag=True, help="Do not read every saved copy back.")
@json_option
def command(quick: bool, as_json: bool) -> int:
    """Check the home, its services, its store, this folder and the agents' hooks.

    A worker that runs is given a trial step, which is then erased. It starts no worker and
    repairs nothing. It exits 1 if a check fails.
    """
    checks = asyncio.run(diagnose(home(), copies=not quick))
    healthy = all(check.result != "failed" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": [check.model_dump() for check in checks]})
    else:
        for check in checks:
            result = text(f"{check.result:<8}", _STYLES[check.result])
            line(result, text(f"{check.name:<12} ", "bold"), check.detail)
    return 0 if healthy else 1
