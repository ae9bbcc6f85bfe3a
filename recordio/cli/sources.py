"""The options with which a command opens its source. They are `Dataset`'s."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = [
    click.option(
        "--format",
        metavar="NAME",
        help="Overrule recognition: rec, folder, masks, captions, table, tar, parquet, tfrecord, coco, "
        "yolo or voc.",
    ),
    click.option("--root", metavar="FOLDER", help="Where a table's paths begin. By default, its own folder."),
    click.option("--image", metavar="COLUMN", help="The column that holds or names the images."),
    click.option(
        "--label",
        metavar="COLUMN",
        multiple=True,
        callback=lambda _, __, names: names[0] if len(names) == 1 else list(names) or None,
        help="The column of labels. Repeat it for several.",
    ),
    click.option(
        "--classes",
        metavar="PATH",
        help="Number the classes as this .rec or folder does, or as the lines of this text file.",
    ),
    click.option(
        "--annotations",
        metavar="NAMES",
        callback=lambda _, __, names: None if names is None else names.replace(",", " ").split(),
        help="What to read besides boxes, such as masks,keypoints.",
    ),
    click.option("--kind", metavar="KIND", help="What a sample is. `fields` keeps every column or file."),
    click.option("--allow-outside", is_flag=True, help="Follow paths that lead outside the root."),
]


def source_options(command: Command) -> Command:
    """The command gets each as a keyword, to pass on."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
