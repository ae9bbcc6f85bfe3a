"""Several sources as one, each with a share of the epoch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from isal.isal_zlib import crc32

from recordio.arguments import at_least
from recordio.limits import MAX_MIXED_SLOTS
from recordio.order.shares import apportion
from recordio.sources.base import Source
from recordio.sources.joined import Joined


class Mix:
    """A loader's source: `{source: share, ...}` joined, and drawn from in those shares.

    Each source is what a loader takes, with a tuple for several names. An epoch has `length` slots, by
    default as many as there are samples. A source is passed through before any of it comes again, and its
    pass goes on in the next epoch. Classes unite by name, and labels with no name stay as they are.
    """

    def __init__(
        self, shares: Mapping[Any, float] | Iterable[tuple[Any, float]], length: int | None = None
    ) -> None:
        try:
            pairs = list(shares.items() if isinstance(shares, Mapping) else shares)
            self.sources, given = [source for source, _ in pairs], [share for _, share in pairs]
        except (TypeError, ValueError):
            given = [None]
        if not all(isinstance(share, Real) for share in given):
            raise TypeError("Mix takes a number for each source, as in Mix({'a.rec': 3, 'b.rec': 1})")
        self.shares = list(map(float, given))  # type: ignore[arg-type]
        if not (0 < sum(self.shares) < math.inf and min(self.shares) >= 0):
            raise ValueError(f"a Mix's shares are finite, none negative and not all 0, unlike {self.shares}")
        if any(isinstance(source, Mix) for source in self.sources):
            raise TypeError("a Mix cannot hold another; list all the sources in one")
        self.length = None if length is None else at_least("length", length, 1)

    def __repr__(self) -> str:
        pairs = (f"{source!r}: {share:g}" for source, share in zip(self.sources, self.shares, strict=True))
        return f"Mix({{{', '.join(pairs)}}}, length={self.length})"


class Mixed(Joined):
    """The opened sources of a `Mix`. `counts` are the slots that each has in an epoch."""

    def __init__(
        self, mix: Mix, parts: Sequence[Source], upright: bool, owned: Sequence[Source] = ()
    ) -> None:
        super().__init__(parts, upright, owned)
        length = mix.length or len(self)
        if length > MAX_MIXED_SLOTS:
            raise ValueError(f"an epoch of a Mix has at most {MAX_MIXED_SLOTS:,} slots; lower length=")
        self.counts = apportion(mix.shares, length)
        for part, share, count in zip(parts, mix.shares, self.counts, strict=True):
            if isinstance(getattr(part, "whole", part), Mixed):
                raise TypeError("a Mix cannot hold another; list all the sources in one")
            if share and not len(part):
                raise ValueError(f"{part.name} has a share of the Mix, but no samples")
            if share and not count:
                raise ValueError(
                    f"{part.name} would never be drawn, as its share of {length} slots is under one; "
                    "raise its share or length="
                )

    @property
    def fingerprint(self) -> str:
        return f"{super().fingerprint}-{crc32(repr(self.counts).encode()):08x}"
