"""`recordio demo`."""

import sys
from pathlib import Path

import click

from recordio.cli.bench import comparison, speed_table
from recordio.cli.output import count, say

_EPOCHS_A_LINE = 3
_BENCH_SECONDS = 4


@click.command(short_help="Draw sample data, train on it, and time the loader.")
@click.argument("folder", default="demo", type=click.Path(path_type=Path))
@click.option("--data-only", is_flag=True, help="Only draw and pack the data, for the manual's examples.")
def demo(folder: Path, data_only: bool) -> None:
    """Draw pictures of shapes, pack them, train a small network on them, and time the loader.

    The pictures take 100 MB in FOLDER, by default `demo`, which must be new, empty, or the demo's own.
    Nothing is downloaded, and files that are there from an earlier run are kept.
    """
    _prepare(folder)
    if not data_only:
        _learn(folder)
        _time(folder)
    _suggest(folder)


def _prepare(folder: Path) -> None:
    from recordio.demo import data

    data.claim(folder)
    _heading("Draw some pictures")
    verb = "Drew" if data.draw_data(folder) else "Found"
    _tell(
        f"{verb} circles, squares, stars and triangles, as JPEGs the size of web photographs:",
        f"to learn from in {folder / 'train'}, and to test on in {folder / 'val'}, by class.",
        f"{folder / 'coco'} has others with boxes, and {folder / 'segmentation'} with masks.",
    )
    _heading("Pack them")
    verb = "Wrote" if data.pack_data(folder) else "Found"
    _tell(
        f"{verb} {folder / 'train.rec'} and {folder / 'val.rec'}.",
        "A .rec file holds many images and their labels, to be read quickly in any order.",
    )


def _learn(folder: Path) -> None:
    from recordio.demo import training
    from recordio.demo.drawing import SHAPES
    from recordio.demo.network import Network

    _heading("Train a small network")
    _tell("Each epoch has every image once, in a new order, randomly cropped and flipped.")
    network = Network(len(SHAPES))
    for epoch, loss in enumerate(training.train(network, folder / "train.rec")):
        if epoch % _EPOCHS_A_LINE == 0:
            _tell(f"  epoch {epoch + 1:2}   loss {loss:.3f}   {'#' * round(30 * min(loss, 2))}".rstrip())

    _heading("Test it on images that it has not seen")
    batches, padding, counted, right = training.evaluate(network, folder / "val.rec")
    _tell(
        f"{count(len(counted), 'image')} came in {batches} batches of {training.BATCH_SIZE}. "
        f"The last had {count(padding, 'row')} of padding, which the loop dropped.",
        f"Images counted exactly once: {(counted == 1).sum()} of {len(counted)}.",
        f"Right answers: {right} of {len(counted)}, or {right / len(counted):.1%}. "
        f"Guessing gets {1 / len(SHAPES):.0%}.",
    )


def _time(folder: Path) -> None:
    from recordio.upkeep.bench import bench

    _heading("Time the loader on this machine")
    _tell("Each image is read, decoded, randomly cropped, resized to 224 x 224 and maybe flipped.", "")
    recipe = "RandomResizedCrop(224), RandomHorizontalFlip()"
    facts = bench(folder / "train.rec", transform=recipe, seconds=_BENCH_SECONDS, trials=False)
    _tell(*speed_table(facts), "", comparison(facts))
    if (busy := facts["busy_cores"]) < facts["cores"] / 2:
        _tell(f"The loader had only {busy:.1f} of {count(facts['cores'], 'core')}. Are other programs busy?")


def _suggest(folder: Path) -> None:
    path = (folder / "train.rec").as_posix()
    quoted = f'"{path}"' if " " in path else path
    commands = {
        f"recordio view {quoted}": "see the pictures",
        "recordio bench YOUR_IMAGES": "time the loader on your own data",
        "recordio pack YOUR_IMAGES my.rec": "pack a folder that has a folder for each class",
    }
    width = max(map(len, commands))
    _heading("Try next")
    _tell(
        *(f"{command:<{width}}   # {purpose}" for command, purpose in commands.items()),
        "",
        "Or in Python:",
        "  import recordio",
        f"  for batch in recordio.RecordIter({path!r}, batch_size=32, shuffle=True):",
        "      images, labels = batch.unpadded().data",
    )


def _heading(text: str) -> None:
    say(f"\n{text}")
    sys.stdout.flush()


def _tell(*lines: str) -> None:
    for line in lines:
        say(f"  {line}".rstrip())
    sys.stdout.flush()  # A pipe shows each step as it ends.
