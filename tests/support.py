"""Paths and small makers that the tests share."""

import io
import json
import os
import platform
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "fixtures" / "mxnet"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())
# Real images are other people's, so they are not in the repository. docs/architecture.md describes them.
PHOTOS = Path(os.environ.get("RECORDIO_PHOTOS", ROOT / "photos")).absolute()
IMAGES = Path(os.environ.get("RECORDIO_IMAGES", ROOT / "images")).absolute()

ON_ARM = platform.machine() in ("aarch64", "arm64")

needs_photos = pytest.mark.skipif(
    not PHOTOS.is_dir(), reason="RECORDIO_PHOTOS names no folder of photographs"
)
needs_images = pytest.mark.skipif(
    not IMAGES.is_dir(), reason="RECORDIO_IMAGES names no folder of test images"
)
# How the tests start workers. A fork is far quicker, where there is one.
START = "fork" if os.name == "posix" else "spawn"
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's forks, signals, limits or files")


def picture(seed, width=40, height=30):
    """Smooth RGB pixels with some grain, different for each seed."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (4, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.clip(smooth + rng.integers(-12, 13, smooth.shape), 0, 255).astype(np.uint8)


def encoded(pixels, format="JPEG", **options):
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, format, **options)
    return out.getvalue()


def decoded(data, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def numbered(path, count, size=(6, 4), format="PNG", **options):
    """A dataset whose image `n` has the label `n` and the id `1000 + n`."""
    from recordio import Writer

    with Writer(path, **options) as out:
        for number in range(count):
            out.write_image(encoded(picture(number, *size), format), label=number, id=1000 + number)
    return path


def foreign(path, payloads, keys=None):
    """Records and an index as MXNet leaves them, with no manifest."""
    from recordio import Writer

    with Writer(path) as out:
        for at, payload in enumerate(payloads):
            out.write(payload, None if keys is None else keys[at])
    path.with_suffix(".manifest").unlink()
    return path


def contents(batch):
    """All that a batch holds, in a form that compares by value."""
    arrays = [(a.dtype.str, a.shape, a.tolist() if a.dtype == object else a.tobytes()) for a in batch.data]
    return arrays, batch.index.tolist(), batch.position.tolist(), batch.extra_data, batch.num_batch_padd
