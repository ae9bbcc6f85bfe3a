"""`recordio pack`."""

from typing import Any

import click

from recordio import packing
from recordio.cli.output import progress_bar, report


@click.command(short_help="Pack class folders, a list, arrays or tar files into a dataset.")
@click.argument("source", nargs=-1, required=True, type=click.Path(exists=True))
@click.argument("output", metavar="OUT.rec")
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False),
    help="Where a list's paths begin. By default, the list's folder.",
)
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
@click.option(
    "--classes",
    metavar="FILE",
    help="Number the classes as this .rec does, or as this text file lists them, one on each line.",
)
@click.option("--new-classes", is_flag=True, help="Number the classes from 0, whatever lies beside OUT.rec.")
@click.option("--names", is_flag=True, help="Store each image's name in its extra.")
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
      a folder     a subfolder of images for each class
      a list       lines of index, labels and path, separated by tabs
      .npy, .npz   one sample for each row
      .tar files   WebDataset shards

    Images keep their original bytes unless you resize, crop or re-encode them.
    If one is unreadable it is named, and nothing is written.

    \b
    Examples:
      recordio pack data/train train.rec
      recordio pack data/val val.rec --classes train.rec --resize 256
    """
    options = {name: value for name, value in options.items() if value is not None}
    with progress_bar(" samples") as progress:
        summary = packing.pack(source, output, progress=progress, **options)
    report(summary, "Added" if options["append"] else "Packed")
