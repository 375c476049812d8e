"""`peermr clean`."""

import click

from peermr.cli.output.terminal import emit_lines
from peermr.client.reporting.terminal import say, size
from peermr.errors import one_line


@click.command()
@click.argument("folder", metavar="[DIR]", default=".")
@click.option("--cluster", hidden=True, expose_value=False)  # nodes keep nothing
def clean(folder: str) -> None:
    """List and remove the work that was kept for --resume and --incremental.

    DIR is an output, or the folder or s3:// URL that outputs lie in. Default: the current folder.
    Published outputs and running jobs are left alone.
    """
    import tempfile
    from pathlib import Path

    from peermr.daemon.data.leftovers import clear_temp_folder
    from peermr.storage.output.claims import discard_kept_parts, resolve_place

    place = resolve_place(folder)
    clear_temp_folder(Path(tempfile.gettempdir()))
    freed = sorted(discard_kept_parts(place))
    emit_lines([f"removed {size(n)} kept for {one_line(output)}" for output, n in freed])
    if not freed:
        say(f"nothing is kept in {one_line(place)}")
