"""What a column is for, as far as its name says."""

import re

_IMAGE = re.compile(r"(image|img|photo|picture|file|f|rel|relative|full)?(file)?(name|path|id|url)?s?")
_LABEL = re.compile(
    r"(label|class(es)?|target|categor(y|ies)|tag|genre|identity|breed|species|y)s?(id|idx|index|name)?s?"
)
_CAPTION = re.compile(r"(caption|text|prompt|description|sentence)s?")
_MASK = re.compile(r"(mask|seg(mentation)?)(file)?(name|path)?")
_BOX_EDGE = re.compile(r"[xy]m(in|ax)")
_SPLIT = re.compile(r"split|subset|(data)?set|partition|usage|isvalid")


def plain(name: str) -> str:
    """Without case, spaces or punctuation. The column of row numbers that pandas writes has no name."""
    return re.sub(r"[\W_]+", "", re.sub(r"^Unnamed: \d+$", "", name)).lower()


def is_image_heading(name: str) -> bool:
    return len(own := plain(name)) > 1 and _IMAGE.fullmatch(own) is not None


def is_label_heading(name: str) -> bool:
    return _LABEL.fullmatch(plain(name)) is not None


def is_caption_heading(name: str) -> bool:
    return _CAPTION.fullmatch(plain(name)) is not None


def is_mask_heading(name: str) -> bool:
    return _MASK.fullmatch(plain(name)) is not None


def is_box_heading(name: str) -> bool:
    return _BOX_EDGE.fullmatch(plain(name)) is not None


def is_split_heading(name: str) -> bool:
    return _SPLIT.fullmatch(plain(name)) is not None


def is_plural(name: str) -> bool:
    return (
        re.search(r"(labels|classes|tags|genres|categories|targets|ids|attributes)$", plain(name)) is not None
    )
