"""`protectkit verify`."""

from typing import Any

import click

from protectkit.cli.shared import finding_flags, print_findings, query_flags
from protectkit.interfaces.errors import InputError


@click.command()
@click.option("--key", required=True, multiple=True, metavar="FILE", help="A key of `protect`. May be repeated.")
@click.option("--model", multiple=True, metavar="FILE", help="From `train`, or .onnx, .pt2 or a state dict.")
@click.option("--url", multiple=True, metavar="URL", help="An endpoint. Its token is read from PROTECTKIT_TOKEN.")
@click.option("--answers", multiple=True, metavar="FILE", help="The filled-in table of `challenge`, or kept answers.")
@click.option("--level", metavar="P", help="A p-value up to this accuses.  [default: the key's, 0.01]")
@query_flags
@finding_flags
@click.option("--evidence", metavar="FILE", help="Write a bundle for `arbitrate`. It holds the secret key.")
@click.option("--arch", metavar="NAME", help="A state dict's architecture in torchvision or timm.")
@click.option("--size", metavar="N|HxW", help="The size of the suspect's input.")
@click.option(
    "--normalize", metavar="NAME|SIX", help="none, imagenet, cifar10, half, 255, or 3 means and 3 deviations."
)
@click.option("--batch", metavar="N", help="Images in one call.")
@click.option("--trust-model", is_flag=True, help="Load a .pt2 file, which can run code.")
@click.option("--protocol", metavar="NAME", help="json or kserve.  [default: kserve if the URL has /v2/models/]")
@click.option("--timeout", metavar="SECONDS", help="For one reply.  [default: 60]")
@click.option("--journal", metavar="DIR", help="Keep an endpoint's answers here, not beside the key.")
@click.option("--device", default="auto", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")
def verify(model: tuple[str, ...], url: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Test whether a model was trained on a marked dataset. Several keys or suspects are corrected for."""
    if any("://" not in one for one in url):
        raise InputError("--url needs an address that starts with http:// or https://.")

    from protectkit.api import verifying

    print_findings(verifying.verify([*model, *url], **arguments, progress=True), as_json)
