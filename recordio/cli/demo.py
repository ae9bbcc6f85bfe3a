"""`recordio demo`."""

from pathlib import Path

import click

from recordio.cli.output import say


@click.command(short_help="Draw sample data, train on it, and time the loader.")
@click.argument("folder", default="demo", type=click.Path(path_type=Path))
@click.option("--data-only", is_flag=True, help="Only draw and pack the data, for the manual's examples.")
def demo(folder: Path, data_only: bool) -> None:
    """Draw pictures of shapes in FOLDER (by default `demo`), and pack them."""
    from recordio.demo import data

    data.draw_data(folder)
    data.pack_data(folder)
    say(f"The sample data is in {folder}.")
