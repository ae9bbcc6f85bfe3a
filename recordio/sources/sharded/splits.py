"""Where classes are the names that occur, sorted, a split that lacks one would shift the later labels."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from recordio.errors import RecordIOError
from recordio.sources.base import Source
from recordio.sources.classes import disagreement
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.trees import SPLIT_NAMES
from recordio.storage.files import is_url
from recordio.storage.paths import absolute, join

Opener = Callable[[list[str], Opening], Source]

_TRAINING = {"train", "training"}


def check_against_training(path: str, names: list[str] | None, opening: Opening, opener: Opener) -> None:
    """Refuse to number `val.tar` otherwise than `train.tar` beside it."""
    folder, own = os.path.split(absolute(path))
    held_out = _words(own) & set(SPLIT_NAMES) and not _words(own) & _TRAINING
    if not (names and held_out) or opening.classes is not None or opening.packing or is_url(path):
        return
    others = [
        join(folder, name)
        for name in opening.top(folder).files
        if _words(name) & _TRAINING and name.endswith(os.path.splitext(own)[1])
    ]
    if not others:
        return
    try:
        with opener(others, replace(opening, notes=[])) as training:
            theirs = training.classes
    except (RecordIOError, OSError, ValueError):
        return  # An unreadable neighbour is no reason not to open this.
    if theirs and (clash := disagreement(names, path, theirs, others[0])):
        raise AmbiguousSource(f"{clash} Pass classes= with the training set's `classes`, or with these.")


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z]+", name.lower()))
