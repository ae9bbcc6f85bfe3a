"""The compiled operations against Pillow, and that transforms reach them."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from recordio import RecordIter, native
from recordio import transforms as T
from recordio.buffers import BufferPool
from recordio.images import reference
from recordio.transforms import operations
from recordio.transforms.canvas import Canvas
from recordio.transforms.operating import operate
from recordio.transforms.operations import Kind, with_pillow
from tests.support import ON_ARM, numbered, picture

FILTERS = st.sampled_from(operations.WARPING_FILTERS)
BLENDS = (Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.SHARPNESS)
FENCE = 1 << 14
# On ARM, Pillow's compiler fuses the arithmetic of warps in its own way, so their kernels stand down.
HAS_WARPS = not ON_ARM
MODULES = ("tones", "blurs", "box_blurs", *["warps"] * HAS_WARPS)


@pytest.fixture(autouse=True, scope="module")
def kernels_alone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECORDIO_DECODER", "kernels")
        for name in MODULES:
            native.load(f"recordio.transforms.compiled.{name}")
        yield


def refuse(*arguments):
    raise AssertionError("this should have been left to the kernels")


def assert_pillows(pixels, plans, fill=(9,)):
    canvas = Canvas([pixels] * len(plans))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operations, "with_pillow", refuse)
        operate(canvas, plans, fill)
    for found, plan in zip(canvas.items(), plans, strict=True):
        expected = np.atleast_3d(with_pillow(Image.fromarray(pixels), plan, fill))
        assert np.array_equal(np.atleast_3d(found), expected), plan


def operations_for(width, height):
    near, far, taps = st.floats(-2, 2), st.floats(-70, 70), st.integers(0, 40).map(lambda half: 2 * half + 1)
    slope, zero, one = st.floats(-0.05, 0.05), st.just(0), st.just(1)
    matrices = st.one_of(
        st.tuples(near, near, far, near, near, far),
        st.tuples(near, zero, far, zero, near, far),
        st.tuples(one, near, far, zero, one, zero),
        st.tuples(one, zero, zero, near, one, far),
        st.tuples(near, st.floats(500, 1e12), far, near, near, far),
    )
    warps = [
        st.builds(operations.translation, st.integers(-70, 70), st.integers(-70, 70)),
        st.builds(operations.rotation, st.integers(-180, 180), st.just((width / 2, height / 2)), FILTERS),
        st.builds(operations.affine, matrices, FILTERS),
        st.builds(operations.perspective, st.tuples(near, near, far, near, near, far, slope, slope), FILTERS),
    ]
    return st.one_of(
        st.tuples(st.sampled_from(BLENDS), st.floats(0, 3) | st.floats(0, 1e6)),
        st.tuples(st.just(Kind.POSTERIZE), st.integers(0, 8)),
        st.tuples(st.just(Kind.SOLARIZE), st.floats(0, 256)),
        st.tuples(st.just(Kind.SOLARIZE_ADD), st.integers(0, 128)),
        st.tuples(st.just(Kind.PERMUTE), st.integers(0, 5)),
        st.tuples(st.sampled_from([Kind.AUTOCONTRAST, Kind.EQUALIZE, Kind.NOTHING]), zero),
        st.tuples(st.just(Kind.BLUR), st.floats(1e-6, 30), taps, taps),
        st.tuples(st.just(Kind.BOX_BLUR), st.floats(1e-6, 16)),
        st.tuples(st.just(Kind.HUE), st.integers(0, 255)),
        *warps * HAS_WARPS,
    )


@settings(max_examples=150)
@given(st.data(), st.integers(1, 70), st.integers(1, 70), st.booleans(), st.sampled_from([1, 40, 256]))
def test_the_kernels_give_pillows_pixels(data, width, height, gray, coarseness):
    pixels = (picture(width, width, height) // np.uint16(coarseness) + (coarseness > 1)).astype(np.uint8)
    plans = data.draw(st.lists(st.lists(operations_for(width, height), max_size=3), min_size=4, max_size=4))
    if gray:
        assert_pillows(pixels[..., 0].copy(), plans)
    else:
        assert_pillows(pixels, plans, (9, 130, 255))


def test_every_colour_turns_as_in_pillow():
    colours = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[:, :, :3]
    assert_pillows(colours, [[(Kind.HUE, 180)]])


@pytest.mark.parametrize("low", [0, 1, 7, 100])
def test_every_range_is_stretched_as_in_pillow(low):
    for high in range(low, 256):
        assert_pillows(np.arange(256).clip(low, high).astype(np.uint8)[None], [[(Kind.AUTOCONTRAST, 0)]])


@pytest.mark.parametrize("shape", [(3000, 10, 3), (3000, 31), (300, 224, 3)])
def test_blurs_round_as_without_the_kernels(shape):
    """A wrong order of sums shows in a few values of a million."""
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert_pillows(pixels, [[(Kind.BLUR, sigma, 23, 23)] for sigma in np.linspace(0.1, 2, 20)])


@pytest.mark.parametrize("name", MODULES)
def test_a_self_check_notices_a_pillow_that_differs(name, monkeypatch):
    module = native.load(f"recordio.transforms.compiled.{name}")
    with monkeypatch.context() as patch:
        patch.setattr(operations, "with_pillow", lambda image, *_: image)
        assert not module.self_check()
    assert module.self_check()


def test_the_blurs_check_tells_orders_of_rounding_apart(monkeypatch):
    blurs = native.load("recordio.transforms.compiled.blurs")
    found = blurs._grouping
    monkeypatch.setattr(blurs, "_grouping", found)
    monkeypatch.setattr(blurs, "_GROUPINGS", [each for each in blurs._GROUPINGS if each != found])
    assert not blurs.self_check()


@given(st.data(), st.integers(1, 130), st.integers(1, 40), st.sampled_from([1, 3]))
def test_nothing_is_written_outside_an_image_or_the_scratch_memory(data, width, height, channels):
    lent = []

    def fenced(pool, shape):
        memory = np.full(math.prod(shape) + 2 * FENCE, 0xA5, np.uint8)
        lent.append(memory)
        return memory[FENCE:-FENCE].reshape(shape)

    plan = data.draw(st.lists(operations_for(width, height), min_size=3, max_size=6))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BufferPool, "empty", fenced)
        operate(Canvas([picture(0, width, height)[:, :, :channels]]), [[operations.INVERT, *plan]])
    assert lent and all((memory[:FENCE] == 0xA5).all() and (memory[-FENCE:] == 0xA5).all() for memory in lent)


def test_images_with_no_margins_are_refused():
    module, table = (
        native.load("recordio.transforms.compiled.tones"),
        operations.as_table([[operations.GRAY]]),
    )
    with pytest.raises(ValueError, match="cannot take"):
        module.run(np.zeros((1, 3, 8, 8), np.uint8), table, (0,))


def test_a_recipe_of_colour_steps_renders_once_and_loads_only_its_kernels(tmp_path, monkeypatch):
    recipe = [
        T.RandomResizedCrop(40),
        T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1), T.RandomApply([T.RandomGrayscale(0.5)])], 0.8),
        T.RandomChoice([T.GaussianBlur(23), T.ColorJitter(0.9)]),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
    ]
    path, asked, writes = numbered(tmp_path / "a.rec", 16, (64, 48), "JPEG"), set(), []
    with monkeypatch.context() as patch:
        patch.setenv("RECORDIO_DECODER", "pillow")
        patch.setattr(T.ColorJitter, "only_operates", False)  # So that the chosen rows are set apart.
        apart = [T.RandomApply(recipe[1].transforms, 0.8), T.RandomChoice(recipe[2].transforms)]
        expected = RecordIter(path, 16, transform=[recipe[0], *apart, *recipe[3:]]).next().data[0]
    batches = RecordIter(path, 16, transform=recipe, threads=1)
    load, write = native.load, Canvas.write
    monkeypatch.setattr(
        native, "load", lambda name, **how: asked.add(name.rpartition(".")[2]) or load(name, **how)
    )
    monkeypatch.setattr(
        Canvas, "write", lambda self, out, *rest: writes.append(out) or write(self, out, *rest)
    )
    for owner, name in (operations, "with_pillow"), (reference, "render"), (Canvas, "items"):
        monkeypatch.setattr(owner, name, refuse)
    np.testing.assert_array_equal(batches.next().data[0], expected)
    assert asked & set(MODULES) == {"tones", "blurs"}
    assert [out.dtype for out in writes[:2]] == [np.uint8, np.float32]
