"""Which images are turned upright, and the pixels of unusual ones, against MXNet itself."""

import os
import subprocess

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from recordio import mx
from tests.images.support import jpeg_segment, tiff_of, turned
from tests.mx.support import write
from tests.support import IMAGES, encoded, picture

RGB = picture(0, 32, 24)
RGBA = np.dstack([RGB, picture(1, 32, 24)[:, :, 0]])
XMP = b'<a tiff:Orientation="3"/>'
EXIF_SEGMENT = jpeg_segment(0xE1, turned(3).tobytes())
XMP_SEGMENT = jpeg_segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP)
JFIF, AFTER_JFIF = encoded(RGB)[:20], encoded(RGB)[20:]
TEXT = PngImagePlugin.PngInfo()
TEXT.add_itxt("XML:com.adobe.xmp", XMP.decode())

# Each file, and whether it is turned by the iterators, by `imdecode` and by `unpack_img` in colour.
TURNED = {
    "jfif": (JFIF + EXIF_SEGMENT + AFTER_JFIF, [True, False, True]),
    "camera": (JFIF[:2] + EXIF_SEGMENT + AFTER_JFIF, [True, True, True]),
    "xmp": (JFIF + XMP_SEGMENT + AFTER_JFIF, [False] * 3),
    "xmp_then_exif": (JFIF + XMP_SEGMENT + EXIF_SEGMENT + AFTER_JFIF, [False] * 3),
    "progressive": (encoded(RGB, progressive=True, exif=turned(3)), [True, False, True]),
    "png_exif": (encoded(RGB, "PNG", exif=turned(3)), [False, False, True]),
    "png_xmp": (encoded(RGB, "PNG", pnginfo=TEXT), [False] * 3),
    "tiff": (encoded(RGB, "TIFF", exif=turned(3)), [True] * 3),
    "tiff_xmp": (encoded(RGB, "TIFF", tiffinfo={700: XMP}), [False] * 3),
}
WITH_ALPHA = {
    "rgba_png": encoded(RGBA, "PNG"),
    "rgba_tiff": encoded(RGBA, "TIFF"),
    "premultiplied_tiff": tiff_of(RGBA, photometric="rgb", extrasamples=[1]),
}

# Run by both. Each file's results are saved under its name.
SCRIPT = """
results = {}
for name in names:
    path = folder + "/" + name + ".rec"
    record = mx.recordio.MXRecordIO(path, "r").read()
    for channels in (1, 3, 4)[: 3 if name in with_alpha else 2]:
        shape = {"data_shape": (channels, 24, 24), "resize": 24, "inter_method": 0, "batch_size": 1}
        batch = mx.io.ImageRecordUInt8Iter(path_imgrec=path, preprocess_threads=1, **shape).next()
        results[f"{name} iterator {channels}"] = batch.data[0].asnumpy()
    for flag in 0, 1:
        results[f"{name} imdecode {flag}"] = mx.image.imdecode(record[24:], flag).asnumpy()
    for flag in -1, 0, 1:
        results[f"{name} unpack_img {flag}"] = mx.recordio.unpack_img(record, flag)[1]
step = lambda array: array[:: 1 + len(array) // 200]
results = {name: step(array).copy() for name, array in results.items()}
"""
# MXNet cannot read the first three, and mirrors the last where it should turn it.
NOT_COMPARED = {"12bit.jpg", "gray_16bit.tif", "tiled_jpeg.tif", "tiff_6.tif"}


def three_ways(data, folder, **options):
    path = write(folder / "a.rec", [data])
    batches = mx.io.ImageRecordUInt8Iter(path_imgrec=path, data_shape=(3, 24, 32), batch_size=1, **options)
    return [
        batches.next().data[0][0].transpose(1, 2, 0),
        mx.image.imdecode(data, **options),
        mx.recordio.unpack_img(bytes(24) + data, 1, **options)[1][:, :, ::-1],
    ]


@pytest.mark.parametrize("decoder", ["pillow", "kernels"])
@pytest.mark.parametrize("name", TURNED)
def test_each_function_turns_what_mxnets_does(name, decoder, monkeypatch, tmp_path):
    monkeypatch.setenv("RECORDIO_DECODER", decoder)
    data, turns = TURNED[name]
    stored = mx.image.imdecode(encoded(RGB)) if data.startswith(b"\xff") else RGB
    for found, turn in zip(three_ways(data, tmp_path), turns, strict=True):
        assert np.array_equal(found, stored[::-1, ::-1] if turn else stored)
    assert all(np.array_equal(found, stored) for found in three_ways(data, tmp_path, upright=False))
    assert np.array_equal(mx.image.imdecode(data, upright=True), stored[::-1, ::-1])


def test_a_tiffs_colours_are_multiplied_by_its_alpha(tmp_path):
    for found in three_ways(WITH_ALPHA["rgba_tiff"], tmp_path):
        np.testing.assert_allclose(found, RGB * (RGBA[:, :, 3:] / 255), atol=1)


@pytest.mark.skipif("RECORDIO_MXNET_PYTHON" not in os.environ, reason="RECORDIO_MXNET_PYTHON is not set")
def test_unusual_images_match_mxnet(tmp_path):
    files = {name: data for name, (data, _) in TURNED.items()} | WITH_ALPHA
    Image.fromarray(RGB).convert("CMYK").save(tmp_path / "cmyk.jpg", exif=turned(3))
    files["cmyk"] = (tmp_path / "cmyk.jpg").read_bytes()
    for path in IMAGES.glob("*/*"):  # Where they are present.
        if path.suffix in (".jpg", ".mpo", ".png", ".bmp", ".tif", ".tiff") and path.name not in NOT_COMPARED:
            files[f"{path.parent.name}_{path.stem}"] = path.read_bytes()
    for name, data in files.items():
        write(tmp_path / f"{name}.rec", [data])
    given = {"names": list(files), "with_alpha": list(WITH_ALPHA), "folder": str(tmp_path)}
    theirs = (
        f"import mxnet as mx, numpy as np; globals().update({given}){SCRIPT}np.savez('theirs', **results)"
    )
    subprocess.run([os.environ["RECORDIO_MXNET_PYTHON"], "-c", theirs], cwd=tmp_path, check=True)
    exec(SCRIPT, ours := given | {"mx": mx})
    for name, wanted in np.load(tmp_path / "theirs.npz").items():
        # The libjpeg built into MXNet does not interpolate chroma that is halved only in height.
        tolerance = 2 * (
            "unpack" not in name and name.startswith(("jpeg_baseline_440", "jpeg_sampling_mixed"))
        )
        assert ours["results"][name].shape == wanted.shape, name
        np.testing.assert_allclose(ours["results"][name], wanted, atol=tolerance, err_msg=name)
