"""`protectkit bench`."""

from typing import Any

import click

from protectkit.cli.shared import computing_flags, obstruction_flags, print_tables


@click.command(context_settings={"show_default": True})
@click.option("--watermark", metavar="NAME", help="The watermark to measure; see `protectkit list`.")
@click.option("--obstructor", metavar="NAME", help="The obstructor to measure, instead of a watermark.")
@click.option("--baselines", multiple=True, metavar="NAMES", help="Methods to compare it with, such as badnets,ubw.")
@click.option(
    "--data",
    metavar="NAME|PATH",
    help="cifar10, cifar100, stl10, tiny-imagenet, a file or a folder. Without it, the built-in set.",
)
@click.option("--seeds", default=1, help="How many seeds to run, from --seed on.")
@click.option("--out", metavar="DIR", help="Write results.json, the tables and a picture here.")
@computing_flags
@click.option("--rate", metavar="SHARE", help="The share of the training images to watermark.  [default: 0.1]")
@click.option("--level", metavar="P", help="A p-value up to this accuses.  [default: 0.01]")
@click.option("--backbone", metavar="NAME|PATH", help="The model to obstruct. Without it, a small one is pretrained.")
@click.option("--restrict", multiple=True, metavar="NAMES|FILE", help="Superclasses to restrict in turn, or classes.")
@obstruction_flags
@click.option("--study", multiple=True, metavar="NAMES", help="one-shot, cross-learner, data, time, all or none.")
def bench(**arguments: Any) -> None:
    """Compare watermarks, or obstructors, and print their paper's tables."""
    from protectkit.api import benchmarking
    from protectkit.report.obstruction_tables import obstruction_tables
    from protectkit.report.watermark_tables import watermark_tables

    result: Any = benchmarking.bench(**arguments, progress=True)
    print_tables(watermark_tables(result) if arguments["watermark"] else obstruction_tables(result))
