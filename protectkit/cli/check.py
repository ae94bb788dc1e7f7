"""`protectkit check`."""

import click

from protectkit import registry
from protectkit.interfaces.errors import require_known


@click.command()
@click.argument("name")
def check(name: str) -> None:
    """Try an installed learner or watermark, and say what is wrong with it. The exit status is 1 if anything is."""
    kinds = {entry.name: kind for kind in ("learners", "watermarks") for entry in registry.entries(kind).values()}
    name = require_known("learner or watermark", name, kinds)

    from protectkit.conformance import check_plugin

    problems = check_plugin(registry.load(kinds[name], name))
    click.echo("\n".join(problems) or f"{name} passes every check.")
    raise SystemExit(bool(problems))
