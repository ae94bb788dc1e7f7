"""`protectkit train`."""

from typing import Any

import click

from protectkit.cli.shared import computing_flags
from protectkit.interfaces.recipe import NETWORKS


@click.command(context_settings={"show_default": True})
@click.argument("data")
@click.option("--out", required=True, metavar="FILE", help="A new file for the model.")
@click.option("--model", metavar="NAME", help=f"One of {', '.join(NETWORKS)}.")
@click.option("--overwrite", is_flag=True, help="Replace an existing file.")
@computing_flags
def train(**arguments: Any) -> None:
    """Train a classifier on DATA, as a taker would, for `verify` to test."""
    from protectkit.api import training

    accuracy = training.train(**arguments, progress=True).accuracy
    click.echo(f"The model is in {arguments['out']}." + ("" if accuracy is None else f" Test accuracy {accuracy:.4f}."))
