import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from recordio import Dataset, NoOpCollate, RecordIter, Writer
from recordio import transforms as T
from recordio.fields.masks import MaskField
from recordio.order import draws_for
from recordio.transforms.canvas import Canvas
from tests.support import IMAGES, PHOTOS, decoded, encoded, needs_images, needs_photos, picture

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZES = [(40, 30), (31, 47), (64, 64), (9, 50), (33, 20)]


def pack(path, images):
    with Writer(path) as out:
        for image in images:
            out.write_image(image)
    return path


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    images = [encoded(picture(at, *size)) for at, size in enumerate(SIZES)]
    return pack(tmp_path_factory.mktemp("geometry") / "a.rec", images)


def load(path, transform=None, **options):
    return RecordIter(path, 5, transform=transform, **options).next().data[0]


def evaluation_crop(image, short, side):
    width, height = (short * length // min(image.size) for length in image.size)
    left, top = round((width - side) / 2), round((height - side) / 2)
    return np.asarray(
        image.resize((width, height), Image.BILINEAR).crop((left, top, left + side, top + side))
    )


@needs_photos
def test_the_evaluation_recipe_gives_pillows_pixels(tmp_path, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", "kernels")
    photos = [path.read_bytes() for path in sorted(PHOTOS.glob("*.JPEG"))]
    batches = RecordIter(
        pack(tmp_path / "a.rec", photos), transform=[T.Resize(256), T.CenterCrop(224)], layout="NHWC"
    )
    ours = [image for batch in batches for image in batch.unpadded().data[0]]
    for image, photo in zip(ours, photos, strict=True):
        assert np.array_equal(image, evaluation_crop(Image.fromarray(decoded(photo)), 256, 224))


@needs_images
def test_every_kind_of_image_loads_or_is_named(tmp_path):
    files = sorted(path for path in IMAGES.glob("*/*"))
    batches = RecordIter(pack(tmp_path / "a.rec", [path.read_bytes() for path in files]), on_error="skip")
    assert sum(map(len, batches)) == len(files) - 2
    assert [files[error.key].name for error in batches.skipped] == ["12bit.jpg", "multipage.tiff"]


steps = st.one_of(
    st.builds(
        T.Resize, st.integers(5, 40) | st.tuples(*[st.integers(3, 40)] * 2), st.sampled_from([0, 1, 2, 3])
    ),
    st.builds(T.CenterCrop, st.tuples(*[st.integers(1, 50)] * 2)),
    st.builds(T.RandomCrop, st.integers(1, 30), st.integers(0, 3), st.just(True), st.integers(0, 255)),
    st.builds(T.RandomResizedCrop, st.integers(4, 20)),
    st.builds(T.Pad, st.integers(0, 4), st.just((9, 8, 7)), st.sampled_from(["constant", "reflect"])),
    st.just(T.RandomHorizontalFlip()),
    st.just(T.RandomVerticalFlip()),
)


@given(st.lists(steps, max_size=5))
def test_fusing_changes_no_pixel(recipe):
    def run(fused):
        images = [picture(at, *size) for at, size in enumerate(SIZES)]
        canvas = Canvas(
            images, {"mask": MaskField().follow([image[:, :, 0].astype(np.int32) for image in images])}
        )
        for number, step in enumerate(recipe):
            step.apply(canvas, draws_for(0, number, np.arange(5)))
            fused or canvas.items()
        return [array.tolist() for array in (*canvas.items(), *canvas.annotations["mask"].column())]

    assert run(True) == run(False)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Resize", (17,)),
        ("Resize", (17, 3, 25)),
        ("Resize", ((11, 60), 1)),
        ("CenterCrop", (16,)),
        ("CenterCrop", ((35, 36),)),
        ("Pad", ((1, 2, 3, 4), 77)),
        ("Pad", ((3, 5), 0, "reflect")),
        ("RandomHorizontalFlip", (1,)),
        ("RandomVerticalFlip", (1,)),
    ],
)
def test_geometry_is_torchvisions(name, arguments):
    theirs = pytest.importorskip("torchvision.transforms")
    for at, size in enumerate(SIZES):
        image = Image.fromarray(picture(at, *size))
        assert np.array_equal(getattr(T, name)(*arguments)(image), getattr(theirs, name)(*arguments)(image))


@pytest.mark.parametrize("size", [(500, 375), (1000, 120)])
def test_random_resized_crops_are_distributed_as_torchvisions(size):
    theirs = pytest.importorskip("torchvision.transforms").RandomResizedCrop
    pytest.importorskip("torch").manual_seed(0)
    image, crops = Image.new("L", size), []
    expected = np.array([theirs.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)])
    canvas = Canvas([np.asarray(image)] * 3000)
    canvas.crop = lambda left, top, width, height, inside: crops.extend([top, left, height, width])
    T.RandomResizedCrop(8).apply(canvas, draws_for(0, 0, np.arange(3000)))
    for ours, reference in zip(crops, expected.T, strict=True):
        assert ours.mean() == pytest.approx(reference.mean(), abs=0.1 * reference.std())
        assert ours.std() == pytest.approx(reference.std(), rel=0.15)


def test_random_crop_reaches_every_place_and_no_further():
    ramp = np.arange(20, dtype=np.uint8).reshape(4, 5, 1)
    canvas = Canvas([ramp] * 200)
    T.RandomCrop(3).apply(canvas, draws_for(0, 0, np.arange(200)))
    assert {int(image[0, 0, 0]) for image in canvas.items()} == {0, 1, 2, 5, 6, 7}
    with pytest.raises(ValueError, match="pad_if_needed"):
        T.RandomCrop(5)(ramp)


def test_images_are_fitted_to_data_shape(mixed):
    assert load(mixed).shape == load(mixed, T.RandomHorizontalFlip()).shape == (5, 3, 224, 224)
    expected = [evaluation_crop(Image.fromarray(image), 16, 16) for image, _ in Dataset(mixed)]
    assert np.array_equal(load(mixed, data_shape=(3, 16, 16), layout="NHWC"), expected)
    with pytest.raises(ValueError, match="data_shape is"):
        load(mixed, T.CenterCrop(8), data_shape=(3, 16, 16))


def test_sizes_that_differ_need_no_op_collate(mixed):
    with pytest.raises(ValueError, match="NoOpCollate"):
        load(mixed, T.Resize(16))
    samples = RecordIter(mixed, 5, collate=NoOpCollate).next().data
    assert [image.shape[1::-1] for image, _ in samples] == SIZES


def test_layouts_and_channels(mixed):
    crop = T.CenterCrop(8)
    rgb = load(mixed, crop)
    assert np.array_equal(load(mixed, crop, layout="NHWC"), rgb.transpose(0, 2, 3, 1))
    assert np.array_equal(load(mixed, crop, channels="BGR"), rgb[:, ::-1])
    gray = np.array([Image.fromarray(image).convert("L") for image in rgb.transpose(0, 2, 3, 1)])[:, None]
    assert np.array_equal(load(mixed, crop, channels="gray"), gray)
    assert np.array_equal(load(mixed, crop, data_shape=(1, 8, 8)), gray)


@pytest.mark.parametrize(
    "recipe",
    [
        [T.CenterCrop(8), T.Normalize(MEAN, STD)],
        T.Compose([T.CenterCrop(8), T.ToTensor(), T.Normalize(MEAN, STD)]),
        [T.ToTensor(), T.Normalize(MEAN, STD), T.CenterCrop(8)],
        [T.ToImage(), T.CenterCrop(8), T.ToDtype(np.float32, scale=True), T.Normalize(MEAN, STD)],
        [T.CenterCrop(8), lambda image: image, T.Normalize(MEAN, STD)],
        [T.CenterCrop(8), T.ToTensor(), lambda values: values, T.Normalize(MEAN, STD)],
        [T.CenterCrop(8), lambda image: np.asarray(image, np.float32) / 255, T.Normalize(MEAN, STD)],
    ],
)
def test_normalize_scales_once(mixed, recipe):
    expected = (load(mixed, T.CenterCrop(8)) / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
    for ours in (load(mixed, recipe), np.array([image for image, _ in Dataset(mixed, recipe)])):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_conversions(mixed):
    assert np.array_equal(load(mixed, T.ToTensor()), load(mixed).astype(np.float32) / 255)
    assert load(mixed, [T.ToDtype("float16", scale=True), T.Normalize(MEAN, STD)]).dtype == np.float16
    with pytest.raises(ValueError, match="divide both by 255"):
        T.Normalize((123.7, 116.8, 103.9), (58.4, 57.1, 57.4))
    with pytest.raises(ValueError, match="put it before Normalize"):
        load(mixed, [T.Normalize(MEAN, STD), T.Pad(2)])


def test_functions_get_pillow_images_and_the_samples_generator(mixed):
    assert np.array_equal(load(mixed, [T.CenterCrop(8), ImageOps.invert]), 255 - load(mixed, T.CenterCrop(8)))
    assert load(mixed, ImageOps.invert).shape == (5, 3, 224, 224)
    assert load(mixed, lambda image: image.resize((7, 5))).shape == (5, 3, 5, 7)

    assert load(mixed, lambda image: np.asarray(image) / 255, data_shape=(3, 8, 9)).shape == (5, 3, 8, 9)
    squashed = load(mixed, lambda image: image.resize((8, 8), Image.BILINEAR), data_shape=(3, 8, 8))
    assert np.array_equal(squashed, load(mixed, T.Resize((8, 8))))

    def noise(image, rng):
        return rng.integers(0, 256, (4, 4, 3), np.uint8)

    assert np.array_equal(load(mixed, noise, threads=1), load(mixed, noise, threads=3))
    assert len({image.tobytes() for seed in (0, 1) for image in load(mixed, noise, seed=seed)}) == 10


def test_broadcast_to(mixed):
    recipe = [
        T.CenterCrop(8),
        T.BroadcastTo((3, 8, 8)),
        T.BroadcastTo(2, "label"),
        T.Normalize(0, (1, 0.5, 0.25)),
    ]
    images, labels = RecordIter(mixed, 5, transform=recipe, channels="gray").next().data
    assert labels.shape == (5, 2) and np.allclose(images[:, 0] * 4, images[:, 2]) and images.max() > 1
    with pytest.raises(ValueError, match=r"\(3, 8, 8\).*\(2, 8, 8\)"):
        load(mixed, [T.CenterCrop(8), T.BroadcastTo((2, 8, 8))])
