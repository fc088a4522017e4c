"""`backout worker`."""

import re
from typing import Any

import click

from backout.cli.common import home
from backout.worker.main import Options, serve


def _listening(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    """A port alone listens on loopback."""
    if value is None:
        return None
    found = re.fullmatch(r"(?:([0-9.]+|\[[0-9a-fA-F:]+\]):)?([0-9]{1,5})", value)
    if found is None or not 0 < int(found[2]) < 65536:
        raise click.BadParameter("give a port, or an IP address and a port, such as 0.0.0.0:8080.")
    return f"{found[1] or '127.0.0.1'}:{found[2]}"


@click.command()
@click.option(
    "--address", metavar="HOST:PORT", help="A shared cluster. Default: the embedded server."
)
@click.option("--namespace", metavar="NAME", help='Default: the profile\'s, or "default".')
@click.option(
    "--profile",
    metavar="NAME",
    help="A profile in Temporal's own configuration: address, namespace, TLS and API key.",
)
@click.option(
    "--task-queue", metavar="NAME", help="This home's own queue. No other home may use it."
)
@click.option(
    "--accept-tasks",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Also run tasks from any Temporal client, with workspaces under DIR. "
    "This gives a shell to whoever can write to the namespace.",
)
@click.option(
    "--health", metavar="[IP:]PORT", callback=_listening, help="Serve /healthz and /readyz."
)
@click.option(
    "--metrics", metavar="[IP:]PORT", callback=_listening, help="Serve /metrics for Prometheus."
)
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="Default: text."
)
def command(**options: Any) -> None:
    """Run the home's worker in the foreground.

    On SIGTERM or Ctrl-C it takes no more work, and waits for the steps and undos under way. A
    second signal stops it at once.
    """
    serve(home(), Options(foreground=True, **options))
