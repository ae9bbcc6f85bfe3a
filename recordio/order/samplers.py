"""What `sampler=` takes. Each is a plain value, which a state and a request to a server can hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from recordio.arguments import at_least


@dataclass(frozen=True)
class ClassBatches:
    """Each batch holds `batch_size / per_class` different classes, with `per_class` samples of each.

    Classes come equally often. A sample is twice in a batch only if its class is too small.
    """

    per_class: int = 4

    def __post_init__(self) -> None:
        vars(self).update(per_class=at_least("per_class", self.per_class, 1))


@dataclass(frozen=True)
class Repeat:
    """Repeated augmentation: an epoch of the usual length, in which each sample comes `copies` times.

    The copies are augmented differently, and go to different ranks as far as there are enough.
    """

    copies: int = 3

    def __post_init__(self) -> None:
        vars(self).update(copies=at_least("copies", self.copies, 1))


@dataclass(frozen=True)
class Buckets:
    """Each batch has one of `sizes`, which are (height, width).

    An image is resized to cover the size that is nearest to it in aspect, and its centre is cropped.
    """

    sizes: Sequence[tuple[int, int]]

    def __post_init__(self) -> None:
        try:
            pairs = [(height, width) for height, width in self.sizes]
        except (TypeError, ValueError):
            pairs = []
        if not pairs:
            raise ValueError(f"Buckets takes a list of (height, width), not {self.sizes!r}")
        sizes = (tuple(at_least("a bucket's side", side, 1) for side in pair) for pair in pairs)
        vars(self).update(sizes=tuple(dict.fromkeys(sizes)))


Sampler = ClassBatches | Repeat | Buckets | Callable[[int], Any]

_BY_NAME = {kind.__name__: kind for kind in (ClassBatches, Repeat, Buckets)}


def check_sampler(sampler: Any) -> None:
    if isinstance(sampler, type):
        raise TypeError(f"{sampler.__name__} is a class: write sampler={sampler.__name__}(...)")
    if not (callable(sampler) or type(sampler) in _BY_NAME.values()):
        raise TypeError(
            f"sampler is recordio.{', '.join(_BY_NAME)} or a function from the epoch to an array of "
            f"positions over all ranks, not a {type(sampler).__name__}"
        )


def sampler_to_data(sampler: ClassBatches | Repeat | Buckets) -> dict[str, Any]:
    """As it is after a round trip through JSON."""
    own = {"sizes": list(map(list, sampler.sizes))} if isinstance(sampler, Buckets) else vars(sampler)
    return {"sampler": type(sampler).__name__, **own}


def sampler_from_data(data: Any) -> Sampler:
    if not isinstance(data, dict) or str(data.get("sampler")) not in _BY_NAME:
        raise ValueError(f"a sampler is a map whose `sampler` is one of {', '.join(_BY_NAME)}")
    return _BY_NAME[data["sampler"]](**{name: value for name, value in data.items() if name != "sampler"})
