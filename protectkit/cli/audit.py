"""`protectkit audit`."""

from typing import Any

import click

from protectkit.cli.shared import class_flags, computing_flags, print_tables


@click.command(context_settings={"show_default": True})
@click.argument("obstructed", metavar="DIR")
@click.option("--data", required=True, metavar="NAME|PATH", help="The dataset that `obstruct` was given.")
@click.option("--original", metavar="NAME|PATH", help="The backbone before the obstruction, if it was a file.")
@click.option("--restrict", multiple=True, metavar="NAMES|FILE", help="For weights that `obstruct` did not make.")
@class_flags
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--report", metavar="FILE.html", help="Write a page with the tables and the curves.")
@computing_flags
def audit(as_json: bool, **arguments: Any) -> None:
    """Measure how much of the restricted classes a determined learner gets back from the weights in DIR."""
    from protectkit.api import auditing
    from protectkit.report.audit_tables import audit_tables, headline

    result = auditing.audit(**arguments, progress=True)
    if as_json:
        click.echo(result.model_dump_json(indent=1))
    else:
        click.echo(f"{headline(result.tasks[0], result.extent, result.unseen)}\n")
        print_tables(audit_tables(result))
