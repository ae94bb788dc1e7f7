"""`protectkit challenge`."""

from typing import Any

import click

from protectkit.cli.shared import query_flags


@click.command()
@click.option("--key", required=True, metavar="FILE", help="A key of `protect`.")
@click.option("--out", required=True, metavar="DIR", help="A new folder for the images.")
@query_flags
def challenge(**arguments: Any) -> None:
    """Write the queries as files, for a model that someone else runs."""
    from protectkit.api import verifying

    count = verifying.challenge(**arguments, progress=True)
    click.echo(
        f"Wrote {count:,} images to {arguments['out']}. Have its answers.csv filled in, and give that to"
        " `verify --answers` with the same key and flags."
    )
