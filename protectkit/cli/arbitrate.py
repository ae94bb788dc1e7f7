"""`protectkit arbitrate`."""

from typing import Any

import click

from protectkit.cli.shared import finding_flags, print_findings


@click.command()
@click.argument("evidence")
@click.option("--commitment", required=True, metavar="HEX", help="As the owner published it.")
@finding_flags
def arbitrate(as_json: bool, **arguments: Any) -> None:
    """Check the bundle of `verify --evidence` against a commitment, and compute its verdict again offline."""
    from protectkit.api import verifying

    print_findings([verifying.arbitrate(**arguments)], as_json)
