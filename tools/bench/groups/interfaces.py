"""The other ways in: MXNet's names, training features, the adapters and `Dataset`."""

from tools.bench.groups.cast import (
    FACE,
    FULL,
    HEADLINE,
    SHORT,
    bare,
    make,
    mxnet,
    our_mx,
    ours,
    pytorch,
    raw,
    stores,
)
from tools.bench.model import IMAGES, MEMORY, SAMPLES, SECONDS, Count, Group, Input, Photos, Row, Unit


def _script(name, unit, function, *args, times=None, under=None):
    theirs = {"MXNet": getattr(mxnet, function)(*args)}
    return Row(name, unit, getattr(our_mx, function)(*args), theirs, times, under)


_DETECTION = bare(Input("detection", make.detection(Photos, Count(512, 64))))
_MILLION, _GLINT = bare(raw(200, 1_000_000)), bare(raw(16, 17_000_000))
_ADDED = Unit("MB", "added_bytes", more_is_better=False, scale=1e-6)
_COPIED = Unit("MB", "copied_bytes", more_is_better=False, scale=1e-6)

mx = Group(
    "mx",
    "MXNet's names",
    """
One script runs on both sides, with `mxnet` or `recordio.mx` as its import, on files without a manifest. The
detection row mirrors and crops at random, and stretches to 300 x 300. Both are given two threads, but MXNet's
`ImageRecordIter` caps itself at half the cores, so a part of those ratios would not hold on a larger machine.

An index is opened once in a new process, and one record is read. A fork then reads 20,000 records at random,
and its row counts the memory that it no longer shares. The offsets of 17 million records alone take 136 MB.
""",
    [
        *(
            _script(f"`ImageRecordIter`: {name}", IMAGES, "loader", bare(file), work, times=3)
            for name, (file, work) in HEADLINE.items()
        ),
        _script("`ImageDetRecordIter`", IMAGES, "detection", _DETECTION, times=2),
        *(
            _script(
                f"`read_idx`, `unpack`, `imdecode`: {name}", IMAGES, "decode_loop", bare(file), count, times=2
            )
            for name, file, count in (("faces", FACE, Count(2048, 64)), ("photographs", FULL, Count(512, 64)))
        ),
        _script("Open an `.idx` of a million lines", SECONDS, "open_index", _MILLION, times=10),
        _script("Memory that a million lines add", _ADDED, "open_index", _MILLION),
        _script("Memory that a fork copies, a million lines", _COPIED, "open_index", _MILLION),
        Row("Open an `.idx` of 17 million lines", SECONDS, our_mx.open_index(_GLINT)),
        Row("Peak memory, 17 million lines", MEMORY, our_mx.open_index(_GLINT), under=500),
        Row("Memory that a fork copies, 17 million lines", _COPIED, our_mx.open_index(_GLINT), under=20),
    ],
)

_SAMPLES = Count(100_000, 2000)
_STRUCTURED = Input("structured", make.structured(_SAMPLES))
_FOR_GRAIN = Input("structured-arrayrecord", stores.samples_for_grain(_SAMPLES), "data.array_record")
_FOR_DATASETS = Input("structured-arrow", stores.samples_for_datasets(_SAMPLES), "data")
_SOME = Count(512, 32)


training = Group(
    "training",
    "Training",
    """
The full recipe is `train` with `RandAugment()` and `RandomErasing(0.25)`. PyTorch runs torchvision's `v2`
transforms in a `DataLoader` with two workers, on tensors, which is faster than on Pillow images.

A structured sample is 256 float32 values and a label, in shuffled NumPy batches of 256 from a file of
100,000. Grain reads msgpack from an uncompressed ArrayRecord file with no threads, its faster setting for
cached data. Hugging Face `datasets` maps an Arrow file. It verifies no checksums.

The adapters run `train` on the CPU. Their baseline is `RecordIter` itself, which shows what they add.
""",
    [
        Row(
            "Full recipe",
            IMAGES,
            ours.loader(SHORT, "recipe"),
            {"PyTorch": pytorch.loader(SHORT, "recipe")},
            times=2,
        ),
        Row(
            "Small structured samples",
            SAMPLES,
            ours.structured(_STRUCTURED, 256),
            {
                "Grain": stores.grain_loader(_FOR_GRAIN, 256),
                "datasets": stores.datasets_loader(_FOR_DATASETS, 256),
            },
            times=3,
        ),
        Row(
            "`recordio.torch`",
            IMAGES,
            ours.torch_loader(FULL, "train"),
            {"PyTorch": pytorch.loader(FULL, "train")},
            times=1,
        ),
        *(
            Row(
                f"`recordio.{name}`, beside `RecordIter`",
                IMAGES,
                call(FULL, "train"),
                {"`RecordIter`": ours.loader(FULL, "train")},
            )
            for name, call in (("torch", ours.torch_loader), ("jax", ours.jax_loader))
        ),
        Row(
            "`Dataset`, a sample at a time",
            IMAGES,
            ours.dataset(SHORT, "train", _SOME, threads=1),
            {"PyTorch": pytorch.dataset(SHORT, "train", _SOME, threads=1)},
            times=1,
        ),
    ],
)

_SORTED = raw(100, 2_000_000, 20_000), Count(1_281_167, 20_000)
_CLASSES = Unit("classes", "classes")

mixing = Group(
    "mixing",
    'How well `shuffle="chunks"` mixes',
    """
The mean number of distinct classes in a batch of 256, over 200 batches. The file has ImageNet's shape:
1,281,167 records sorted into 1,000 classes, 38 to a chunk, as 4 MiB of photographs would be. A sorted file is
the worst case. One that was packed with `--shuffle` has every class in every stretch.
""",
    [
        Row(name, _CLASSES, call, {"`shuffle=True`": ours.classes_in_a_batch(*_SORTED)})
        for name, call in {
            "No shuffle": ours.classes_in_a_batch(*_SORTED, shuffle=False),
            "32 open chunks, the default": ours.classes_in_a_batch(*_SORTED, open_chunks=32),
            "128 open chunks": ours.classes_in_a_batch(*_SORTED, open_chunks=128),
            "512 open chunks": ours.classes_in_a_batch(*_SORTED, open_chunks=512),
        }.items()
    ],
)

GROUPS = [mx, training, mixing]
