"""`recordio view`."""

import itertools
import os
import re
from pathlib import PurePath
from typing import Any

import click

from recordio.cli.output import say
from recordio.cli.sources import source_options
from recordio.storage import system
from recordio.storage.base import is_url

_BOX_FORMATS = ("xyxy", "xywh", "cxcywh")


def _declared(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    pairs = [each.rpartition("=")[::2] for each in given]
    if not all(name for name, _ in pairs):
        raise click.BadParameter("write NAME=TYPE, as in seg=mask")
    return {name: {"type": "boxes", "format": type} if type in _BOX_FORMATS else type for name, type in pairs}


field_option = click.option(
    "--field",
    "fields",
    metavar="NAME=TYPE",
    multiple=True,
    callback=_declared,
    help="What a plain array is: image, mask, masks, keypoints, or boxes as xyxy, xywh or cxcywh.",
)


@click.command(short_help="Draw samples on a contact sheet, as PNG.")
@click.argument("path")
@click.option("-o", "--output", metavar="FILE.png", help="By default, a free name here, after the dataset's.")
@click.option(
    "-n", "--count", type=click.IntRange(1, 1024), default=48, metavar="N", help="How many.  [default: 48]"
)
@click.option(
    "--start", type=click.IntRange(0), metavar="N", help="Show a run from this position, not a spread."
)
@click.option("--class", "of_class", metavar="NAME", help="Show only this class, by name or number.")
@click.option("--transform", metavar="STEPS", help="Show what these transforms make of each sample.")
@click.option(
    "--box-units",
    type=click.Choice(["fractions", "pixels"]),
    help="How a .rec or a list stores boxes. By default, fractions unless they cannot be.",
)
@field_option
@click.option(
    "--cell",
    type=click.IntRange(32, 512),
    default=160,
    metavar="PIXELS",
    help="Each picture's size.  [default: 160]",
)
@click.option("--overwrite", is_flag=True, help="Replace FILE.png.")
@source_options
def view(path: str, output: str | None, transform: str | None, overwrite: bool, **options: Any) -> None:
    """Draw samples of PATH with their labels, class names, boxes, keypoints and masks.

    \b
    Examples:
      recordio view train.rec --class star
      recordio view train.rec --transform "RandomResizedCrop(224), RandomHorizontalFlip()"
    """
    from recordio.depiction import as_png
    from recordio.upkeep import view as viewing
    from recordio.upkeep.extract import create_file
    from recordio.upkeep.recipe_text import parse_transform

    if output is None:
        stem = re.split(r"[*?[{]|\.\w+$", PurePath(path).name)[0].strip("-_.") or "samples"
        names = itertools.chain([f"{stem}.png"], (f"{stem}-{number}.png" for number in itertools.count(2)))
        output = next(name for name in names if not os.path.lexists(name))
    elif is_url(output) or not output.lower().endswith(".png"):
        raise click.UsageError(f"{output} is not the name of a .png file on this machine.")
    sheet = viewing.view(path, transform=parse_transform(transform) if transform else None, **options)
    png = as_png(sheet)
    if overwrite and os.path.lexists(output):
        create_file(partial := f"{output}.{os.getpid()}.partial", png)
        system.replace(partial, output)
    else:
        create_file(output, png)
    say(f"Wrote {output}.")
