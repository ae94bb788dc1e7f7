"""`protectkit bench`."""

from typing import Any

import click

from protectkit.cli.shared import computing_flags, obstruction_flags, print_tables

_DEFAULT = click.core.ParameterSource.DEFAULT


@click.command(context_settings={"show_default": True})
@click.option("--watermark", metavar="NAME", help="The watermark to measure; see `protectkit list`.")
@click.option("--obstructor", metavar="NAME", help="The obstructor to measure, instead of a watermark.")
@click.option(
    "--baselines", multiple=True, metavar="NAMES", help="Methods to compare it with, such as badnets,ubw, or all."
)
@click.option(
    "--data",
    metavar="NAME|PATH",
    help="cifar10, cifar100, stl10, tiny-imagenet, a file or a folder. Without it, the built-in set.",
)
@click.option("--seeds", default=1, help="How many seeds to run, from --seed on.")
@click.option("--out", metavar="DIR", help="Write results.json, the tables, the plots and report.html here.")
@computing_flags
@click.option("--rate", metavar="SHARE", help="The share of the training images to watermark.  [default: 0.1]")
@click.option("--level", metavar="P", help="A p-value up to this accuses.  [default: 0.01]")
@click.option("--backbone", metavar="NAME|PATH", help="The model to obstruct. Without it, a small one is pretrained.")
@click.option("--restrict", multiple=True, metavar="NAMES|FILE", help="Superclasses to restrict in turn, or classes.")
@obstruction_flags
@click.option(
    "--study",
    multiple=True,
    metavar="NAMES",
    help="For watermarks: eps, rate, lambda3, unseen-domains, domains, several-domains, transfer, tsne, removals"
    " or a removal's name. For obstructors: one-shot, cross-learner, data or time. For both: all or none.",
)
@click.option("--plan", metavar="FILE.toml", help="Read these flags from a file. Those given here come first.")
@click.option("--executor", default="local", metavar="NAME", help="local, or ray for a Ray cluster.")
@click.option("--workers", type=int, metavar="N", help="Processes on this machine.  [default: one for each GPU]")
@click.pass_context
def bench(context: click.Context, /, **arguments: Any) -> None:
    """Compare watermarks, or obstructors, and print their paper's tables."""
    from protectkit.api import benchmarking
    from protectkit.report.files import tables_of

    # A default must not override the plan file.
    typed = {name: value for name, value in arguments.items() if context.get_parameter_source(name) is not _DEFAULT}
    print_tables(tables_of(benchmarking.bench(**typed, progress=True)))
