"""Pascal VOC: an XML file for each image, in a VOC tree or beside the images, and a tree's class masks."""

import os
from typing import NamedTuple, TypeVar
from xml.etree import ElementTree

import numpy as np

from recordio.errors import RecordIOError
from recordio.fields.images import ImageField
from recordio.fields.masks import MaskField
from recordio.images import codec, headers
from recordio.limits import MAX_PIXELS
from recordio.sources.annotated.objects import AnnotatedImages, Objects, contents_of, requested
from recordio.sources.classes import number
from recordio.sources.columns import Texts
from recordio.sources.loose import LooseFiles
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.trees import ImageTree, in_any_case, is_split, stem
from recordio.storage.paths import absolute, join
from recordio.tables import PADDING, Table

Found = TypeVar("Found")

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_IMAGES, _ANNOTATIONS, _MASKS = "JPEGImages", "Annotations", "SegmentationClass"


class _Annotation(NamedTuple):
    path: str
    file_name: str
    size: tuple[int, int]
    # Each object's name, whether it is difficult, and its corners.
    objects: list[tuple[str, bool, list[float]]]


def open_voc(paths: list[str], opening: Opening) -> LooseFiles:
    if len(paths) > 1:
        raise AmbiguousSource(f"{paths[0]}: name one VOC tree or list. recordio.Mix joins several.")
    given, wanted, listed = paths[0], requested(opening, ("difficult", "mask")), None
    folder = given
    if not opening.is_folder(given):
        listed, place = _listed(given, opening), absolute(given)
        folder = opening.root or (place.rpartition("/ImageSets/")[0] or os.path.dirname(place))
    folders = opening.top(folder).folders
    own, masks = in_any_case(_IMAGES, folders), in_any_case(_MASKS, folders)
    root = join(folder, own) if own else folder
    images = _by_name(ImageTree(opening.walk(root)), root)
    if "mask" in wanted or (masks and not in_any_case(_ANNOTATIONS, folders)):
        if "difficult" in wanted or not (own and masks):
            raise ValueError(
                f"annotations=['mask'] gives images with their masks alone, from {folder}/{_IMAGES} and "
                f"{folder}/{_MASKS}"
            )
        images = {key: f"{own}/{path}" for key, path in images.items()}
        return _with_masks(given, folder, images, masks, listed, opening)

    found = _annotations(folder, opening)
    names = {name for each in found.values() for name, _, _ in each.objects}
    if opening.classes is None:
        names |= _names_in_other_splits(folder, opening)
    classes, numbers = number(sorted(names), given, opening)
    chosen = [(key, _pick(found, key, given, "annotation")) for key in listed or found]
    top = in_any_case("images", folders)
    files = [_image_of(key, each, images, top) for key, each in chosen]
    if listed is None and len(left_out := sorted(set(images.values()) - set(files))):
        opening.warn(
            f"{given}: images with no XML file are left out: {len(left_out):,}, such as {left_out[0]}."
        )
    labels = dict(zip(sorted(names), numbers.tolist(), strict=True))
    every = [own for _, each in chosen for own in each.objects]
    difficult = np.array([flag for _, flag, _ in every], bool)
    objects = Objects(
        files,
        [len(each.objects) for _, each in chosen],
        np.array([corners for _, _, corners in every], np.float64).reshape(-1, 4),
        np.array([labels[name] for name, _, _ in every], np.int64),
        np.array(
            [_size(each, join(root, file), opening) for (_, each), file in zip(chosen, files, strict=True)]
        ),
        flags=difficult,
    )
    if "difficult" in wanted:
        objects.more["difficult"] = objects.per_box(difficult)
    return AnnotatedImages(repr(given), root, objects, classes, opening)


def _with_masks(
    given: str, folder: str, images: dict[str, str], of_masks: str, listed: list[str] | None, opening: Opening
) -> LooseFiles:
    masks = _by_name(ImageTree(opening.walk(join(folder, of_masks))), of_masks)
    keys = listed or list(masks)
    files = {
        "image": Texts.of(_pick(images, key, given, "image") for key in keys),
        "mask": Texts.of(f"{of_masks}/{_pick(masks, key, given, 'mask')}" for key in keys),
    }
    return LooseFiles(
        repr(given), "fields", {"image": ImageField(), "mask": MaskField()}, folder, files, {}, opening
    )


def _by_name(tree: ImageTree, root: str) -> dict[str, str]:
    """Each image's path, by that path without its ending."""
    paths: dict[str, str] = {}
    for path in tree.paths():
        if paths.setdefault(stem(path), path) != path:
            raise RecordIOError(
                f"{root} has both {paths[stem(path)]} and {path}, so which is annotated is unknown."
            )
    return paths


def _pick(known: dict[str, Found], key: str, given: str, what: str) -> Found:
    if key not in known:
        raise RecordIOError(f"{given}: {key!r} has no {what}.")
    return known[key]


def _image_of(key: str, annotation: _Annotation, images: dict[str, str], top: str | None) -> str:
    """By the XML file's own name first, since the name inside it is often out of date.

    `top` is the folder `images`, if there is one.
    """
    inside = stem(annotation.file_name) or annotation.file_name
    under_top = [f"{top}/{key}", f"{top}/{os.path.basename(key)}"] if top else []
    for candidate in (key, join(os.path.dirname(key), inside), *under_top):
        if candidate in images:
            return images[candidate]
    raise RecordIOError(f"{annotation.path} has no image of its name. Add the image, or remove the file.")


def _listed(path: str, opening: Opening) -> list[str]:
    keys = []
    with Table(path, stream=opening.stream(path)) as table:
        for line in filter(None, (line.strip(PADDING) for line in table.lines())):
            if line.split()[-1] in ("1", "0", "-1") and len(line.split()) > 1:
                raise RecordIOError(
                    f"{path}, line {table.number}: this is one class's list. Open train.txt or val.txt."
                )
            keys.append(line)
    if not keys:
        raise RecordIOError(f"{path} lists no images.")
    return keys


def _annotations(folder: str, opening: Opening) -> dict[str, _Annotation]:
    if found := in_any_case(_ANNOTATIONS, opening.top(folder).folders):
        folder = join(folder, found)
    tree = ImageTree(opening.walk(folder))
    names = [path for path in tree.others if path.lower().endswith(".xml")]
    if len(splits := sorted({part for name in names for part in name.split("/")[:-1] if is_split(part)})) > 1:
        raise AmbiguousSource(f"{folder} holds the annotations of {' and '.join(splits)}. Open each apart.")
    paths = [join(folder, name) for name in names]
    return dict(zip(map(stem, names), map(_parse, paths, contents_of(paths, opening)), strict=True))


def _names_in_other_splits(folder: str, opening: Opening) -> set[str]:
    """So that `train` and `val` number their classes alike, even if one lacks some."""
    above, own = os.path.split(absolute(folder))
    if not is_split(own) or not opening.is_folder(above):
        return set()
    others = [join(above, name) for name in opening.top(above).folders if name != own and is_split(name)]
    return {
        name
        for other in others
        for each in _annotations(other, opening).values()
        for name, _, _ in each.objects
    }


def _parse(path: str, data: bytes) -> _Annotation:
    try:
        if b"<!ENTITY" in data:
            raise ValueError("it declares entities, which annotations never need")
        top = ElementTree.fromstring(data)
        if top.tag != "annotation":
            raise ValueError(f"it holds <{top.tag}>, not <annotation>")
        # A person's head and hands are <part>s within the object, and are not objects.
        objects = [_object(each, at) for at, each in enumerate(top.findall("object"), 1)]
        width, height = (
            int(float((top.findtext(f"size/{side}") or "").strip() or 0)) for side in ("width", "height")
        )
    except (ElementTree.ParseError, ValueError, OverflowError, LookupError) as error:
        raise RecordIOError(f"{path} is no VOC annotation: {error}") from None
    return _Annotation(path, (top.findtext("filename") or "").strip(), (width, height), objects)


def _object(element: ElementTree.Element, at: int) -> tuple[str, bool, list[float]]:
    name = (element.findtext("name") or "").strip()
    texts = [element.findtext(f"bndbox/{side}") for side in _CORNERS]
    if not name or None in texts:
        raise ValueError(f"its object {at} needs a <name>, and a <bndbox> with {', '.join(_CORNERS)}")
    corners = [float(text or "") for text in texts]
    if not (
        all(abs(value) < 1e9 for value in corners) and corners[0] <= corners[2] and corners[1] <= corners[3]
    ):
        raise ValueError(f"its object {at} has the corners {corners}, where a minimum is past its maximum")
    return name, (element.findtext("difficult") or "").strip().lower() in ("1", "true"), corners


def _size(annotation: _Annotation, image: str, opening: Opening) -> tuple[int, int]:
    """As stated. Some tools state 0, and then it is the upright image's."""
    width, height = annotation.size
    if min(width, height) > 0 and width * height <= MAX_PIXELS:
        return width, height
    try:
        header = headers.read(next(contents_of([image], opening)))
    except codec.ImageError as error:
        raise RecordIOError(
            f"{annotation.path} states no size, and {image} cannot tell it: {error}"
        ) from None
    return header.width, header.height
