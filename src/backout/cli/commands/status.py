"""`backout status`."""

from contextlib import suppress

import click

from backout.cli.common import home, json_option, print_json
from backout.compensations.files.scan_reasons import Reasons
from backout.connection.processes import is_alive
from backout.connection.session import client_endpoint, published_endpoint
from backout.connection.settings import cluster_settings
from backout.model.errors import BadInput
from backout.model.text import printable
from backout.worker.edition import mismatch


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Say whether the worker and the server run, and where. It starts nothing."""
    print_status(as_json)


def print_status(as_json: bool) -> None:
    endpoint, remote = published_endpoint(home()), None
    with suppress(BadInput):  # What runs can be told in spite of a mistake in the settings.
        remote = client_endpoint(cluster_settings(home()), endpoint)
    endpoint = remote or endpoint
    known = {"worker": endpoint and endpoint.worker, "server": endpoint and endpoint.server}
    pids = {name: each.pid if each and is_alive(each) else None for name, each in known.items()}
    where = {
        name: getattr(endpoint, name, None) or None
        for name in ("address", "namespace", "task_queue", "ui")
    }
    warning = mismatch(endpoint) if endpoint and pids["worker"] else None
    scanned = Reasons(home()).texts()
    if as_json:
        facts = {"pids": pids, "home": str(home()), "warning": warning, "scanning": scanned}
        print_json({**where, **facts})
        return
    states = {name: f"running (pid {pid})" if pid else "stopped" for name, pid in pids.items()}
    if warning:
        states["worker"] += f". {warning}"
    if endpoint and not endpoint.embedded:
        states["server"] = "a shared cluster"
    if remote:
        states["worker"] = "none: this home is only a client"
    lines = {"home": home(), **states, **where}.items()
    for name, value in (*lines, *(("scanning", text) for text in scanned.values())):
        if value:
            click.echo(printable(f"{name.replace('_', ' '):<11} {value}"))
