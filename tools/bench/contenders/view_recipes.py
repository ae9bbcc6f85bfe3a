"""The views of SimCLR and of DINO, as their papers give them, for every contender to build alike."""

from typing import NamedTuple


class View(NamedTuple):
    """A resized crop and mirror, colour jitter (8 times in 10), gray (2 in 10), blur and solarising."""

    side: int
    area: tuple[float, float]
    filter: str
    jitter: tuple[float, float, float, float]
    blur: float
    solarize: float = 0

    @property
    def kernel_size(self) -> int:
        """A tenth of the side."""
        return self.side // 20 * 2 + 1


_GLOBAL = View(224, (0.4, 1), "bicubic", (0.4, 0.4, 0.2, 0.1), blur=1)
VIEWS = {
    "simclr": [View(224, (0.08, 1), "bilinear", (0.8, 0.8, 0.8, 0.2), blur=0.5)] * 2,
    "dino": [
        _GLOBAL,
        _GLOBAL._replace(blur=0.1, solarize=0.2),
        *[_GLOBAL._replace(side=96, area=(0.05, 0.4), blur=0.5)] * 8,
    ],
}
