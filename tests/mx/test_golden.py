"""What MXNet 1.9.1 gave, except where that was one of its faults."""

import hashlib

import numpy as np
import pytest

from recordio import mx
from tests.mx.support import epoch, golden_arguments, real_ids
from tests.support import EXPECTED, GOLDEN, ON_ARM


def described(descs):
    return [{"name": d.name, "shape": list(d.shape), "dtype": np.dtype(d.dtype).name} for d in descs]


def labels_by_id(entries):
    batches = (batch for entry in entries for batch in entry["epochs"][0])
    return {id: label for batch in batches for id, label in zip(batch["ids"], batch["label"], strict=True)}


@pytest.mark.parametrize("entry", EXPECTED["iterators"], ids=lambda entry: entry["name"])
def test_record_iterators(entry):
    kwargs = entry["kwargs"]
    make = getattr(mx.io, entry["iter"])
    parts = [
        make(**golden_arguments(kwargs) | {"part_index": part}) for part in range(kwargs.get("num_parts", 1))
    ]
    assert described(parts[0].provide_data) == entry["provide_data"]
    assert described(parts[0].provide_label) == entry["provide_label"]
    whole = kwargs | {"part_index": 0}
    labels = labels_by_id(e for e in EXPECTED["iterators"] if e["kwargs"] | {"part_index": 0} == whole)
    labels.pop(None, None)
    for _ in entry["epochs"]:
        epochs = [epoch(part) for part in parts]
        assert sorted(id for batches in epochs for id in real_ids(batches)) == sorted(labels)
        assert len({len(batches) for batches in epochs}) == 1
        for batch in (batch for batches in epochs for batch in batches):
            np.testing.assert_allclose(batch.label[0], [labels[id] for id in batch.index.tolist()], atol=1e-7)
        if len(parts) == 1:  # Every epoch is like MXNet's first.
            assert [batch.pad for batch in epochs[0]] == [batch["pad"] for batch in entry["epochs"][0]]
        if len(parts) == 1 and entry["order_fixed"]:
            for ours, theirs in zip(epochs[0], entry["epochs"][0], strict=True):
                written = [id for id in theirs["ids"] if id is not None]
                assert ours.index.tolist()[: len(written)] == written


@pytest.mark.parametrize("entry", EXPECTED["array_iterators"])
def test_array_iterators(entry):
    kwargs, rows = golden_arguments(entry["kwargs"]), np.arange(entry["rows"])
    batches = (
        mx.io.CSVIter(**kwargs) if entry["iter"] == "CSVIter" else mx.io.NDArrayIter(rows, rows, **kwargs)
    )
    if entry["resize_to"]:
        batches = mx.io.ResizeIter(batches, entry["resize_to"])
    assert described(batches.provide_data) == entry["provide_data"]
    assert described(batches.provide_label) == entry["provide_label"]
    rolls = kwargs.get("last_batch_handle") == "roll_over"
    for expected in [entry["epochs"][0]] * 3 if entry["iter"] == "CSVIter" else entry["epochs"]:
        for ours, theirs in zip(epoch(batches), expected, strict=True):
            written = [label for label in theirs["label"] if label is not None]
            assert ours.label[0].tolist()[: len(written)] == written
            assert ours.data[0].ravel().tolist() == ours.label[0].tolist()
            assert ours.pad == (0 if rolls else theirs["pad"])
            if theirs["mxnet_index"] is None:
                assert ours.index is None
            else:
                assert ours.index.tolist()[: len(written)] == theirs["mxnet_index"][: len(written)]


@pytest.mark.parametrize("decoder", ["pillow", "kernels"])
@pytest.mark.parametrize("entry", EXPECTED["pixels"], ids=lambda entry: entry["key"])
def test_pixels(entry, decoder, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", decoder)
    kwargs, golden = entry["kwargs"], np.load(GOLDEN / "pixels.npz")
    batch = getattr(mx.io, entry["iter"])(**golden_arguments(kwargs)).next()
    wanted = golden[entry["key"] + ".data"]
    assert batch.data[0].dtype == wanted.dtype
    level = [[[kwargs.get("scale", 1) / kwargs.get(f"std_{c}", 1)]] for c in "rgba"[: wanted.shape[1]]]
    levels = entry["resampled"] * (2 if ON_ARM else 1)  # The golden pixels are those of OpenCV on x86-64.
    allowed = np.zeros(wanted.shape) + np.multiply(level, levels) + 1e-4
    if entry["key"] == "unusual":
        allowed[2] += 1  # CMYK
    assert (np.abs(batch.data[0].astype(float) - wanted) <= allowed).all()
    np.testing.assert_allclose(batch.label[0], golden[entry["key"] + ".label"], atol=1e-7)


@pytest.mark.parametrize("decoder", ["pillow", "kernels"])
@pytest.mark.parametrize("entry", EXPECTED["decoded"], ids=lambda entry: entry["color"])
def test_decoded(entry, decoder, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", decoder)
    path, golden = GOLDEN / entry["rec"], np.load(GOLDEN / "decoded.npz")
    payload = mx.recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "r").read_idx(entry["key"])
    ours = {
        "unchanged": mx.recordio.unpack_img(payload)[1],
        "color": mx.recordio.unpack_img(payload, 1)[1],
        "gray": mx.recordio.unpack_img(payload, 0)[1],
        "imdecode": mx.image.imdecode(mx.recordio.unpack(payload)[1]).asnumpy(),
    }
    for name, pixels in ours.items():
        wanted = golden[entry[name]]
        assert (pixels.shape, pixels.dtype) == (wanted.shape, wanted.dtype)
        assert np.abs(pixels.astype(int) - wanted).max() <= (name == "gray" or "unusual.2" in entry[name])
    np.testing.assert_array_equal(
        mx.gluon.data.vision.ImageRecordDataset(path)[entry["key"]][0], ours["imdecode"]
    )


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_files_are_read_and_written_byte_for_byte(name, tmp_path):
    entry, path = EXPECTED["files"][name], GOLDEN / name
    payloads = list(iter(mx.recordio.MXRecordIO(path, "r").read, None))
    assert [hashlib.sha256(p).hexdigest() for p in payloads] == [r["sha256"] for r in entry["records"]]
    key_type = {"int": int, "str": str}[entry["key_type"]]
    out = mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w", key_type)
    for payload, record in zip(payloads, entry["records"], strict=True):
        assert out.tell() == record["offset"]
        if entry["kind"] == "header":
            header, body = mx.recordio.unpack(payload)
            assert (header.flag, header.id, header.id2) == (record["flag"], record["id"], record["id2"])
            np.testing.assert_array_equal(np.float32(header.label), np.float32(record["label"]))
            assert hashlib.sha256(body).hexdigest() == record["body_sha256"]
            payload = mx.recordio.pack(header, body)
        out.write(payload) if record["key"] is None else out.write_idx(record["key"], payload)
    assert (tmp_path / "a.rec").read_bytes() == path.read_bytes()
    if entry["idx"]:
        if "edited" not in entry["note"]:
            assert (tmp_path / "a.idx").read_bytes() == (GOLDEN / entry["idx"]).read_bytes()
        records = mx.recordio.MXIndexedRecordIO(GOLDEN / entry["idx"], path, "r", key_type)
        assert records.keys == entry["keys"]
        assert records.idx == {key: out.idx[key] for key in entry["keys"]}
        assert [records.read_idx(key) for key in records.keys] == [
            payloads[out.keys.index(key)] for key in records.keys
        ]
