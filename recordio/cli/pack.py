"""`recordio pack`."""

import os
from typing import Any

import click

from recordio import packing
from recordio.cli.output import progress_bar, report
from recordio.cli.sources import source_options
from recordio.storage.base import is_url


@click.command(short_help="Copy a folder, a table, arrays or shards into a .rec.")
@click.argument("source", metavar="SOURCE...", nargs=-1)
@click.argument("output", metavar="OUT.rec")
@source_options
@click.option(
    "--labels", metavar="FILE.npy", type=click.Path(exists=True), help="A label for each array row."
)
@click.option(
    "--resize", metavar="PIXELS", type=int, help="Resize the shorter side to this, with antialiasing."
)
@click.option("--center-crop", is_flag=True, help="Keep the centre square.")
@click.option("--quality", type=int, help="JPEG quality, 1 to 100.  [default: 95]")
@click.option("--encoding", metavar="[jpg|png]", help="Re-encode in this format.  [default: jpg]")
@click.option("--channels", metavar="[RGB|gray|RGBA]", help="Re-encode with these channels.  [default: RGB]")
@click.option("--new-classes", is_flag=True, help="Number the classes from 0, whatever lies beside OUT.rec.")
@click.option("--names", is_flag=True, help="Store each image's path with it.")
@click.option("--renumber", is_flag=True, help="Ignore a list's indexes, and give its rows new keys.")
@click.option("--shuffle", is_flag=True, help="Store the images in a random order.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Which random order.")
@click.option("--num-parts", default=1, metavar="N", help="Cut the source into N parts, and pack only one.")
@click.option("--part-index", default=0, metavar="I", help="Which part, from 0.")
@click.option("--append", is_flag=True, help="Add to OUT.rec, keeping its class numbers.")
@click.option("--overwrite", is_flag=True, help="Replace OUT.rec.")
@click.option("--skip-bad", is_flag=True, help="Name unreadable images and leave them out, rather than stop.")
@click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="Never changes the output.  [default: all cores]"
)
@click.option(
    "--memory-mb",
    type=click.IntRange(1),
    metavar="N",
    help="For images in flight. With more, more threads can decode large ones.  [default: 256]",
)
def pack(source: tuple[str, ...], output: str, **options: Any) -> None:
    """Pack SOURCE into OUT.rec, with OUT.idx and OUT.manifest beside it.

    \b
    SOURCE is one of:
      a folder     class folders, images with masks or captions, YOLO or VOC
      a table      a .lst, CSV or JSON Lines of paths, or COCO's JSON
      shards       tar, zip, Parquet or TFRecord files
      .npy, .npz   one sample for each row

    Images keep their original bytes unless you resize, crop or re-encode them.
    If one is unreadable it is named, and nothing is written.

    \b
    Examples:
      recordio pack data/train train.rec
      recordio pack data/val val.rec --classes train.rec --resize 256
    """
    if not source or (os.path.isdir(output) and source[0].lower().endswith(".rec")):
        raise click.UsageError("Name the source and then the output, as in `recordio pack photos train.rec`.")
    for path in source:
        if not (is_url(path) or os.path.exists(path) or set(path) & set("*?[{")):
            raise click.BadParameter(f"{path} does not exist.", param_hint="SOURCE")
    options = {name: value for name, value in options.items() if value is not None}
    with progress_bar(" samples") as progress:
        summary = packing.pack(source, output, progress=progress, **options)
    report(summary, "Added" if options["append"] else "Packed")
