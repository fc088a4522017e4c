"""`backout cat`."""

import sys

import click

from backout.cli.common import home
from backout.store.store import Store


@click.command()
@click.argument("ref")
def command(ref: str) -> None:
    """Print a saved copy, as a manual command or a report names it."""
    blobs = Store(home()).blobs
    blobs.verify(ref)
    sys.stdout.buffer.writelines(blobs.stream(ref))
