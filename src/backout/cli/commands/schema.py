"""`backout schema`."""

import click

from backout.reports.schemas import SCHEMAS, schema_text


@click.command()
@click.argument("name", type=click.Choice(list(SCHEMAS)))
def command(name: str) -> None:
    """Print the JSON Schema of a file or a record."""
    click.echo(schema_text(name), nl=False)
