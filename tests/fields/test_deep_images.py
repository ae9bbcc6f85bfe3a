"""Images that are more than RGB bytes keep their values, or are refused."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from recordio import CorruptRecordError, Dataset, EncodedImage, Mask, RecordIter, Writer
from recordio import transforms as T
from tests.fields.support import first_batch, written
from tests.support import contents, encoded, picture

KINDS = [
    ("uint16", 1),
    ("uint16", 2),
    ("uint16", 3),
    ("uint16", 4),
    ("uint16", 13),
    ("int16", 1),
    ("float32", 1),
    ("float32", 3),
    ("float32", 4),
    ("uint8", 2),
    ("uint8", 6),
]
NEAREST = {"interpolation": "nearest"}


def values(dtype, bands, seed=0, size=(20, 24)):
    low, high = {"uint8": (0, 255), "uint16": (0, 65535)}.get(dtype, (-3000, 9000))
    return np.random.default_rng(seed).uniform(low, high, (*size, bands)).astype(dtype)


def images(path, arrays, stored=True):
    mark = EncodedImage if stored else np.asarray
    return written(path, ({"image": mark(each), "label": n} for n, each in enumerate(arrays)))


def tiff(array, **options):
    tifffile.imwrite(out := io.BytesIO(), array, **{"photometric": "minisblack"} | options)
    return out.getvalue()


def palette(indices):
    image = Image.fromarray(indices).convert("P")
    image.putpalette(bytes(range(255, -1, -1)) * 3)
    return EncodedImage(image)


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(("dtype", "bands"), KINDS)
def test_geometry_keeps_every_value(path, dtype, bands, stored):
    pixels = values(dtype, bands)
    images(path, [pixels], stored)
    border = [(2, 2), (2, 2), (0, 0)]
    for step, expected in [
        (T.RandomHorizontalFlip(0), pixels),
        (T.RandomVerticalFlip(1), pixels[::-1]),
        (T.CenterCrop((4, 8)), pixels[8:12, 8:16]),
        (T.Resize((40, 48), **NEAREST), pixels.repeat(2, 0).repeat(2, 1)),
        (T.Pad(2, fill=7), np.pad(pixels, border, constant_values=7)),
        (T.Pad(2, padding_mode="reflect"), np.pad(pixels, border, "reflect")),
        (T.RandomRotation((90, 90), "bilinear", expand=True), np.rot90(pixels)),
        (T.RandomChoice([T.RandomRotation((180, 180))]), pixels[::-1, ::-1]),
    ]:
        made = Dataset(path, step)[0]["image"]
        assert made.dtype == dtype and np.array_equal(made, expected), step


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(("dtype", "bands"), KINDS)
def test_each_band_is_resized_alone_as_pillow_would(path, dtype, bands, stored):
    pixels = values(dtype, bands)
    pixels[:10, :, -1] = 0  # As alpha, this would blacken the other bands.
    images(path, [pixels], stored)
    planes = [Image.fromarray(band) for band in pixels.transpose(2, 0, 1).astype(np.float32, order="C")]
    expected = np.dstack([plane.resize((11, 9), Image.Resampling.BILINEAR) for plane in planes])
    for recipe in ([], [T.OnSample(dict)], [T.OnImage(np.copy)]):
        made = Dataset(path, [*recipe, T.Resize((9, 11))])[0]["image"]
        np.testing.assert_allclose(made, expected, atol=1)


def test_there_may_be_more_bands_than_pixels_across_but_not_bands_first(path):
    cube = values("uint16", 200, size=(9, 11))
    assert np.array_equal(Dataset(images(path, [cube]), T.RandomVerticalFlip(1))[0]["image"], cube[::-1])
    for shape in (3, 20, 24), (13, 20, 20):
        with pytest.raises(TypeError, match=r"\[height, width, bands\]"):
            EncodedImage(np.zeros(shape, np.uint16))


def test_four_bands_of_bytes_in_a_tiff_are_not_rgba(path):
    pixels = values("uint8", 4)
    pixels[:, :, 3] = 0
    images(path, [tiff(pixels, planarconfig="contig", extrasamples=[0, 0, 0])])
    assert np.array_equal(Dataset(path)[0]["image"], pixels)
    assert first_batch(path, 1, data_shape=(4, 10, 12)).data[0][0, :3].min() > 0


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float32", 1)])
@pytest.mark.parametrize("stored", [True, False])
def test_conversion_divides_uint16_and_leaves_floats(path, dtype, white, stored):
    pixels = values(dtype, 5)
    images(path, [pixels] * 2, stored)
    planes, mean = pixels.transpose(2, 0, 1) / white, np.linspace(0.1, 0.5, 5)
    for recipe, expected in [
        (T.ToTensor(), planes),
        (T.ToDtype("float64"), planes * white),
        (T.ToDtype("float32", scale=True), planes),
        (T.Normalize(mean, 0.25), (planes - mean[:, None, None]) * 4),
        (T.Compose([T.ToTensor(), T.Normalize(mean, 0.25)]), (planes - mean[:, None, None]) * 4),
    ]:
        for made in (
            first_batch(path, transform=recipe).data[0][0],
            Dataset(path, recipe)[0]["image"],
            recipe(pixels),
        ):
            np.testing.assert_allclose(made, expected, rtol=1e-4, atol=1e-4)


def test_fills_are_on_the_images_own_scale(tmp_path):
    deep = images(tmp_path / "deep.rec", [values("uint16", 2)])
    assert Dataset(deep, T.Pad(1, fill=(60000, 300)))[0]["image"][0, 0].tolist() == [60000, 300]
    floats = images(tmp_path / "floats.rec", [values("float32", 1)])
    assert Dataset(floats, T.RandomRotation((45, 45), fill=-0.5))[0]["image"][0, 0] == -0.5
    assert np.isnan(Dataset(floats, T.RandomCrop((22, 26), 1, fill=np.nan))[0]["image"][0, 0])
    plain = written(tmp_path / "plain.rec", [{"image": EncodedImage(picture(0)), "mask": picture(0)[..., 0]}])
    for step in (T.Pad(1, fill=256), T.RandomCrop(4, 1, fill=0.5), T.RandomRotation(9, fill=-1)):
        with pytest.raises(ValueError, match=r"'image' cannot be filled.* 0 to 255"):
            RecordIter(plain, transform=step)
    with pytest.raises(ValueError, match=r"mask_fill -1 would become 255.*ignore_index"):
        RecordIter(plain, transform=T.Pad(1, mask_fill=-1))


def test_erasing_and_mixing_work_on_deep_images(path):
    images(path, [np.full((20, 24, 5), level, np.uint16) for level in (1000, 60000)])
    assert set(first_batch(path, transform=T.RandomErasing(1, value=700)).data[0][0].flat) == {700, 1000}
    for mixer in (T.MixUp, T.CutMix):
        mixed, shares = first_batch(path, transform=mixer(num_classes=2)).data
        assert mixed.dtype == np.uint16
        np.testing.assert_allclose(mixed.mean(axis=(1, 2, 3)), shares @ [1000, 60000], atol=1)


@pytest.mark.parametrize("step", [T.ColorJitter(0.2), T.RandAugment(), T.RandomApply([T.Grayscale(3)])])
def test_a_colour_step_is_refused_when_the_loader_is_made(path, step):
    images(path, [values("uint16", 3)])
    with pytest.raises(ValueError, match=r"'image' is a uint16 image of 3 bands.*depth=8"):
        RecordIter(path, transform=step)
    with pytest.raises(ValueError, match="8-bit"):
        step(values("uint16", 3))
    assert first_batch(path, transform=step, depth=8).data[0].dtype == np.uint8


def test_a_function_may_make_bytes_for_a_colour_step(path):
    images(path, [pixels := values("uint16", 6)])
    to_rgb = T.OnSample(lambda sample: sample | {"image": (sample["image"][:, :, :3] >> 8).astype(np.uint8)})
    assert np.array_equal(
        Dataset(path, [to_rgb, T.Grayscale(3)])[0]["image"],
        T.Grayscale(3)(to_rgb({"image": pixels})["image"]),
    )
    picked = Dataset(path, [lambda image: image[:, :, 1:3], T.RandomVerticalFlip(1)])[0]["image"]
    assert np.array_equal(picked, pixels[::-1, :, 1:3])


def test_a_stray_deep_image_is_scaled_and_a_subset_inherits_that(path):
    deep = values("uint16", 1)
    images(path, [picture(0, 24, 20), deep, picture(1, 24, 20)])
    for image in Dataset(path)[1]["image"], Dataset(path).subset([1])[0]["image"]:
        assert np.array_equal(image, (deep >> 8).astype(np.uint8).repeat(3, 2))
    forced = Dataset(path, depth=16)
    assert np.array_equal(forced[1]["image"], deep.repeat(3, 2))
    assert np.array_equal(forced[0]["image"], picture(0, 24, 20).astype(np.uint16) * 257)


@pytest.mark.parametrize(
    ("usual", "stray", "message"),
    [
        (values("uint16", 1), values("uint8", 1), "8 bits, among images of uint16.*depth=8"),
        (values("uint16", 1), values("float32", 1), "float32, among images of uint16"),
        (values("uint16", 1), values("uint16", 3), "3 bands, among images of 1 band"),
        (values("uint16", 5), values("uint16", 6), "6 bands, among images of 5 bands"),
        (picture(0), values("float32", 1), "floats run from"),
        (picture(0), tiff(np.zeros((3, 20, 24), np.uint8)), "TIFF of 3 full-size pages.*save each page"),
    ],
)
def test_an_image_that_the_spread_missed_is_an_error_if_it_would_lose_values(path, usual, stray, message):
    usual, stray = EncodedImage(usual), EncodedImage(stray)
    written(path, ({"image": stray if n == 1 else usual} for n in range(700)))
    with pytest.raises(CorruptRecordError, match=message):
        Dataset(path)[1]


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("bands", [3, 7])
def test_depth_8_makes_bytes_and_refuses_floats_beyond_1(path, bands, stored):
    shares = values("uint16", bands) / np.float32(65535)
    images(path, [shares, shares * 2], stored)
    dataset = Dataset(path, depth=8, fields={"image": "image"})
    assert np.array_equal(dataset[0]["image"], np.rint(shares * 255).astype(np.uint8))
    with pytest.raises(CorruptRecordError, match="only 0 to 1"):
        dataset[1]


def test_the_pages_of_a_tiff_are_its_bands(path):
    pages = values("uint8", 3).transpose(2, 0, 1)
    images(path, [tiff(pages)])
    assert np.array_equal(first_batch(path, 1).data[0][0], pages)
    with pytest.raises(ValueError, match="3 bands, and channels= or data_shape asks for 1"):
        RecordIter(path, channels="gray")


def test_labelled_images_are_deep_too_but_not_for_mxnets_iterator(path):
    from recordio import mx

    pixels = values("uint16", 3)
    with Writer(path) as out:
        out.write_image(pixels, 1)
    assert np.array_equal(first_batch(path, 1, layout="NHWC").data[0][0], pixels)
    batch = mx.io.ImageRecordIter(path_imgrec=str(path), data_shape=(3, 20, 24), batch_size=1).next()
    assert np.array_equal(batch.data[0].asnumpy()[0], pixels.transpose(2, 0, 1) >> 8)


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "BMP"])
def test_a_format_that_would_lose_values_is_refused(format):
    for image in values("uint16", 3), values("uint8", 5), Image.fromarray(values("float32", 1)[..., 0]):
        with pytest.raises(ValueError, match=f"{format} cannot hold"):
            EncodedImage(image, format)


@pytest.mark.parametrize(("dtype", "bands"), [("uint16", 1), ("float32", 5)])
def test_served_batches_are_the_local_ones(path, service, dtype, bands):
    images(path, [values(dtype, bands, seed) for seed in range(3)])
    for more in [], [T.Normalize(0.5, 0.2)]:
        options = {"transform": [T.RandomResizedCrop(9), T.Pad(1, fill=999), *more]}
        assert contents(first_batch(path.name, service=service, **options)) == contents(
            first_batch(path, **options)
        )
    assert first_batch(path.name, service=service, depth=16).data[0].dtype == dtype


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_frameworks_loaders_keep_16_bits(path, framework):
    pytest.importorskip(framework)
    loader = pytest.importorskip(f"recordio.{framework}").Loader
    with Writer(path) as out:
        out.write_image(pixels := values("uint16", 3))
    image = np.asarray(next(iter(loader(path, 1, layout="NHWC")))[0][0])
    assert image.dtype == np.uint16 and np.array_equal(image, pixels)


@pytest.mark.parametrize("order", [("image", "parts"), ("parts", "image"), ("parts", "photo")])
def test_a_palette_image_beside_another_is_refused_until_declared(path, order):
    indices = picture(0)[:, :, 0] // 50
    written(
        path, [{name: palette(indices) if name == "parts" else EncodedImage(picture(0)) for name in order}]
    )
    with pytest.raises(ValueError, match=r"fields=\{'parts': recordio.Mask\}"):
        RecordIter(path)
    assert np.array_equal(Dataset(path, fields={"parts": Mask})[0]["parts"], indices)
    assert Dataset(path, fields={"parts": "image"})[0]["parts"].shape == (30, 40, 3)


def test_a_palette_image_that_the_spread_missed_is_refused_too(path):
    usual, stray = EncodedImage(picture(0)), palette(picture(0)[:, :, 0])
    written(path, ({"image": stray, "parts": stray if n == 1 else usual} for n in range(700)))
    assert Dataset(path)[0]["image"].shape == (30, 40, 3)
    with pytest.raises(CorruptRecordError, match="'parts' holds palette images"):
        Dataset(path)[1]


def test_upright_false_leaves_the_pixels_as_they_are_stored(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = picture(0)
    turned = EncodedImage(encoded(pixels, "PNG", exif=exif))
    written(path, [{"image": turned, "parts": Mask(pixels[:, :, 0]), "file": turned}])
    with pytest.raises(CorruptRecordError, match="upright=False"):
        Dataset(path)[0]
    sample = Dataset(path, upright=False, fields={"file": Mask})[0]
    assert np.array_equal(sample["image"], pixels) and np.array_equal(sample["file"], pixels)


def test_bgr_is_refused_for_four_bands(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        out.write_sample({"image": np.zeros((8, 8, 4), np.uint8)})
    with pytest.raises(ValueError, match="is for three bands, and 'image' has 4"):
        RecordIter(tmp_path / "a.rec", transform=T.Resize(4), channels="BGR")
