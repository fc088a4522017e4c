"""`backout status`."""

import click

from backout.cli.common import (
    home,
    json_option,
    print_json,
)
from backout.client.processes import is_alive
from backout.client.session import published_endpoint
from backout.model.text import printable


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Say whether the worker and the server run, and where. It starts nothing."""
    print_status(as_json)


def print_status(as_json: bool) -> None:
    endpoint = published_endpoint(home())
    known = {"worker": endpoint and endpoint.worker, "server": endpoint and endpoint.server}
    pids = {name: each.pid if each and is_alive(each) else None for name, each in known.items()}
    where = {
        name: getattr(endpoint, name, None) for name in ("address", "namespace", "task_queue", "ui")
    }
    if as_json:
        print_json({**where, "pids": pids, "home": str(home())})
        return
    states = {name: f"running (pid {pid})" if pid else "stopped" for name, pid in pids.items()}
    if endpoint and not endpoint.embedded:
        states["server"] = "a shared cluster"
    for name, value in {"home": home(), **states, **where}.items():
        if value:
            click.echo(printable(f"{name.replace('_', ' '):<11} {value}"))
