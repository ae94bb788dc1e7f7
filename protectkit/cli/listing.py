"""`protectkit list`."""

import json

import click

from protectkit import registry
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.options import Options
from protectkit.interfaces.recipe import Recipe
from protectkit.obstruction.settings import AuditOptions, BackboneOptions, ProtocolOptions
from protectkit.ownership.settings import ReleaseOptions, StudyOptions

_CORE_OPTIONS: dict[str, type[Options]] = {
    "victim, surrogate and pretraining": Recipe,
    "study": StudyOptions,
    "release": ReleaseOptions,
    "backbone": BackboneOptions,
    "protocol": ProtocolOptions,
    "audit": AuditOptions,
}


def _print_options() -> None:
    page = click.HelpFormatter()

    def write(options: type[Options]) -> None:
        fields = options.model_fields.items()
        page.write_dl(
            [(name, f"{field.description or ''} [{field.default}]") for name, field in fields] or [("none", "")]
        )

    for kind in registry.KINDS:
        for name in registry.entries(kind):
            with page.section(name):
                try:
                    write(registry.load(kind, name).options_class)
                except InputError as error:
                    page.write_text(str(error))
    for owner, options in _CORE_OPTIONS.items():
        with page.section(owner):
            write(options)
    click.echo(f"Options for --set, with their defaults. A preset may change them.\n{page.getvalue()}", nl=False)


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print the names as JSON.")
@click.option("--options", is_flag=True, help="Show what --set can change.")
def list_methods(as_json: bool, options: bool) -> None:
    """Show the installed methods."""
    if as_json and options:
        raise click.UsageError("Give --json or --options, not both.")
    found = {kind: list(registry.entries(kind).values()) for kind in registry.KINDS}
    unusable = registry.unusable()
    if options:
        _print_options()
    elif as_json:
        listed = {
            kind: [{"name": one.name, "plugin": one.plugin, "unusable": unusable.get(one.name)} for one in entries]
            for kind, entries in found.items()
        }
        click.echo(json.dumps(listed, indent=1))
    else:
        for kind, entries in found.items():
            usable = [entry.name for entry in entries if entry.name not in unusable]
            click.echo(f"{kind:<12} {', '.join(usable) or 'none installed'}")
        for reason in dict.fromkeys(unusable.values()):
            click.echo(f"\nNot usable: {', '.join(name for name in unusable if unusable[name] == reason)}\n{reason}")
