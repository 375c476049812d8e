"""`peermr cat`."""

import click

from peermr.formats import registry


@click.command()
@click.argument("output", metavar="OUT")
@click.option(
    "--output-format",
    metavar="FORMAT",
    help="Convert it to text, csv or jsonl. Default: as it is, or as text if it is binary.",
)
def cat(output: str, output_format: str | None) -> None:
    """Print a job's output, or one of its parts.

    A records output is unpickled, which can run code, so print only one that you trust.
    """
    from peermr.cli.output.printing import print_output

    if output_format and not registry.output_format(output_format, chosen=True).printable:
        raise click.BadParameter(f"{output_format} cannot be printed", param_hint="--output-format")
    print_output(output, output_format)
