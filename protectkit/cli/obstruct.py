"""`protectkit obstruct`."""

from typing import Any

import click

from protectkit.cli.shared import computing_flags, obstruction_flags, print_tables


@click.command(context_settings={"show_default": True})
@click.argument("data")
@click.option(
    "--backbone", required=True, metavar="NAME|PATH", help="A name of open_clip's or timm's, or a checkpoint."
)
@click.option("--restrict", required=True, multiple=True, metavar="NAMES|FILE", help="Classes or superclasses.")
@click.option("--out", required=True, metavar="DIR", help="A new folder for the weights and their report.")
@click.option("--obstructor", default="durable", metavar="NAME", help="See `protectkit list`.")
@obstruction_flags
@computing_flags
def obstruct(**arguments: Any) -> None:
    """Change a backbone so that few-shot learners fail on the restricted classes of DATA.

    After a kill, run the same command again to go on from the last finished round.
    """
    from protectkit.api import obstructing
    from protectkit.report.audit_tables import headline
    from protectkit.report.obstruction_tables import obstruction_tables

    result = obstructing.obstruct(**arguments, progress=True).result
    run = result.rows[0].runs[0]
    assert run.audit
    click.echo(f"{headline(run.audit, result.options['audit']['extent'], run.audit_unseen)}\n")
    print_tables(obstruction_tables(result))
    click.echo(f"The weights are in {arguments['out']}.")
