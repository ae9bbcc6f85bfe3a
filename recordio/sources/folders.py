"""Folders of images as sources: in class folders, beside masks, beside captions, or with no labels."""

import re

import numpy as np

from recordio.errors import RecordIOError
from recordio.fields.arrays import Array
from recordio.fields.base import Fields, Text
from recordio.fields.images import ImageField
from recordio.fields.masks import MaskField
from recordio.sources import classes
from recordio.sources.columns import Texts
from recordio.sources.loose import LooseFiles
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.trees import LOOSE_CLASS, ImageTree, is_split, masks_across, shared_folder, stem
from recordio.storage.folders import arranged
from recordio.storage.paths import join

# What a mask's name may have besides its image's.
_MASK_WORD = re.compile(
    r"[-_. ]?(masks?|seg(mentation)?|labels?|gt|ann(otation)?)(?=$|[-_. ])", re.IGNORECASE
)
_IMAGE_WORD = re.compile(r"[-_. ]?(image|img|rgb|sat)(?=$|[-_. ])", re.IGNORECASE)


def open_folder(paths: list[str], opening: Opening) -> LooseFiles:
    """One folder, or image files, which are read as the folder that holds them all."""
    folder, tree = _tree(paths, opening)
    opening.notes += tree.left_out().notes()
    return _labelled(folder, tree, opening)


def open_captions(paths: list[str], opening: Opening) -> LooseFiles:
    folder, tree = _tree(paths, opening)
    texts = {stem(path): path for path in tree.others if path.lower().endswith(".txt")}
    captions = [texts.get(stem(path)) or texts.get(path) for path in tree.paths()]
    if not any(captions):
        raise RecordIOError(f"{folder}: no image has a .txt file of its name beside it.")
    opening.notes += tree.left_out(set(filter(None, captions))).notes()
    if lacking := captions.count(None):
        opening.notes.append(f"Images with no caption: {lacking:,} of {len(captions):,}.")
    return _labelled(folder, tree, opening, Texts.of(captions))


def open_masks(paths: list[str], opening: Opening) -> LooseFiles:
    """A folder that holds `images` and `masks`; or `images/train`, whose masks are in `masks/train`."""
    folder, tree = _tree(paths, opening)
    if pair := tree.mask_folders():
        root, images, masks = folder, *([*tree.paths(name)] for name in pair)
        tops = [f"{name}/" for name in pair]
        if len(splits := sorted({path.split("/")[1] for path in images})) > 1 and all(map(is_split, splits)):
            raise AmbiguousSource(
                f"{folder} holds {' and '.join(splits)}. Open each apart, "
                f"as in {join(folder, pair[0], splits[0])}."
            )
    elif across := masks_across(folder, opening):
        root, *tops = across
        images = [tops[0] + path for path in tree.paths()]
        masks = [tops[1] + path for path in ImageTree(opening.walk(root + tops[1])).paths()]
    else:
        raise RecordIOError(
            f"{folder} has no folders called images and masks. For other layouts, list the files in a table "
            "with the columns image and mask."
        )
    paired = _pair(root, images, masks, tops)
    opening.notes += tree.left_out({*images, *paired} if pair else set(tree.paths()), images=True).notes()
    files = {"image": Texts.of(images), "mask": Texts.of(paired)}
    return LooseFiles(
        repr(folder), "fields", {"image": ImageField(), "mask": MaskField()}, root, files, {}, opening
    )


def _tree(paths: list[str], opening: Opening) -> tuple[str, ImageTree]:
    if len(paths) == 1 and opening.is_folder(paths[0]):
        folder, tree = paths[0], ImageTree.of(paths[0], opening)
    else:
        folder = shared_folder(paths)
        tree = ImageTree(arranged(path[len(folder) :] for path in paths))
    if not tree.count:
        raise RecordIOError(" ".join([f"{folder or '.'} holds no images.", *tree.left_out().notes()]))
    return folder or ".", tree


def _labelled(folder: str, tree: ImageTree, opening: Opening, captions: Texts | None = None) -> LooseFiles:
    fields: Fields = {"image": ImageField()}
    files, columns, names = {"image": Texts.of_names(tree.joined_paths())}, {}, None
    if (found := list(tree.classes)) != [LOOSE_CLASS] or opening.classes is not None:
        classes.check_are_classes(found, folder, opening)
        names, numbers = classes.number(found, folder, opening)
        classes.check_siblings(folder, names, opening)
        dtype = "float32" if captions is None else "int64"
        counts = [sum(listed.file_count for listed in own) for own in tree.classes.values()]
        fields["label"] = Array(dtype=dtype, shape=())
        columns["label"] = np.repeat(numbers.astype(dtype), counts)
    if captions is not None:
        fields["caption"], files["caption"] = Text(optional=not captions.present.all()), captions
    kind = "images" if names and captions is None else "fields"
    return LooseFiles(repr(folder), kind, fields, folder, files, columns, opening, names)


def _pair(root: str, images: list[str], masks: list[str], tops: list[str]) -> list[str]:
    """Each image's mask. One that is not there gets the name that it would have, to be reported when read."""
    names = [stem(path[len(tops[0]) :]) for path in images]
    by_name: dict[str, str] = {}
    for path in masks:
        if (other := by_name.setdefault(stem(path[len(tops[1]) :]), path)) != path:
            raise AmbiguousSource(f"{root}: {other} and {path} are masks of one image. Remove one.")
    keys = names
    if by_name.keys().isdisjoint(names):
        plain = {_MASK_WORD.sub("", name): path for name, path in by_name.items()}
        keys = names if not plain.keys().isdisjoint(names) else [_IMAGE_WORD.sub("", name) for name in names]
        if len(plain) < len(by_name) or plain.keys().isdisjoint(keys):
            raise AmbiguousSource(
                f"{root}: the files in {tops[1]} are not named after those in {tops[0]}. Pair them in a "
                "table with the columns image and mask; or if these are two classes, pass format='folder' "
                "(--format)."
            )
        by_name = plain
    return [by_name.get(key) or f"{tops[1]}{name}.png" for key, name in zip(keys, names, strict=True)]
