"""Records at rest: reading and writing bytes, and the commands."""

from tools.bench.groups.cast import (
    LONG,
    SHORT,
    commands,
    images,
    make,
    mxnet,
    mxnet_commands,
    our_mx,
    ours,
    raw,
    stores,
    tar,
)
from tools.bench.model import MEMORY, RECORDS, SECONDS, Count, Group, Input, Photos, Row, Unit


def _reading(name, size, count, quick, patterns, times=None):
    """`times` is the target beside MXNet. Bagz maps its file and checks nothing, so its rows have none."""
    file, records = raw(size, count, quick), Count(count, quick)
    bagz = Input(f"{file.name}-bagz", stores.convert("bagz", size, records), "data.bagz")
    array = Input(f"{file.name}-arrayrecord", stores.convert("array", size, records), "data.array_record")
    for pattern in patterns.split():
        title, call = f"`Reader`, {name}, {pattern}", ours.read(file, pattern)
        peers = {"Bagz": stores.read_bagz(bagz, pattern), "ArrayRecord": stores.read_array(array, pattern)}
        if pattern != "batched":
            yield Row(f"{title}, beside MXNet", RECORDS, call, {"MXNet": mxnet.read(file, pattern)}, times)
        yield Row(title, RECORDS, call, peers)


_HUGE = raw(16, 40_000_000)
_MANY, _FEW = Count(100_000, 2000), Count(16, 2)

reading = Group(
    "reading",
    "Reading records",
    """
Bytes objects from files in the page cache. "Random" is one record a call, "batched" is 256 at random a call,
and "sequential" is a loop over the file. Each store has the fastest settings found for the pattern, and no
compression. recordio and ArrayRecord verify checksums. MXNet and Bagz have none.

The 40 million records are of 16 bytes, with a manifest. Opening includes reading the last one.
""",
    [
        *_reading("200 bytes", 200, 200_000, 2000, "random batched sequential", times=2),
        *_reading("10 MB", 10_000_000, 32, 2, "random", times=1),
        *(
            Row(
                name,
                RECORDS,
                our_mx.read(raw(200, 200_000), pattern),
                {"MXNet": mxnet.read(raw(200, 200_000), pattern)},
                times=1,
            )
            for name, pattern in (
                ("`mx.recordio`, `read_idx`", "random"),
                ("`mx.recordio`, `read`", "sequential"),
            )
        ),
        Row("Open 40 million records", SECONDS, ours.opening(_HUGE), under=0.1),
        Row("First shuffled batch of 40 million", SECONDS, ours.first_shuffled_batch(_HUGE), under=2),
    ],
)

writing = Group(
    "writing",
    "Writing records",
    """
From opening to closing. recordio computes checksums and syncs its files to the disk. No peer syncs, and of
the peers only ArrayRecord computes checksums. The work is unlike, so these rows have no target.
""",
    [
        Row("`Writer`, 100 bytes", RECORDS, ours.write(100, _MANY), {"MXNet": mxnet.write(100, _MANY)}),
        Row("`Writer`, 10 MB", RECORDS, ours.write(10**7, _FEW), {"MXNet": mxnet.write(10**7, _FEW)}),
        Row("`write_image`", RECORDS, ours.write_images(SHORT), {"MXNet": mxnet.write_images(SHORT)}),
        Row(
            "`mx.recordio`, `write_idx`",
            RECORDS,
            our_mx.write(100, _MANY),
            {"MXNet": mxnet.write(100, _MANY)},
        ),
        Row(
            "`Writer`, 100 bytes, beside other formats",
            RECORDS,
            ours.write(100, _MANY),
            {"Bagz": stores.write("bagz", 100, _MANY), "ArrayRecord": stores.write("array", 100, _MANY)},
        ),
        Row(
            "`write_sample`",
            RECORDS,
            ours.write_samples(Count(10_000, 500)),
            {"msgpack in ArrayRecord": stores.write_samples(Count(10_000, 500))},
        ),
    ],
)

_UPKEEP = {
    "verify": "{recordio} verify {0}",
    "index": "ln {0} {out}/a.rec && {recordio} index {out}/a.rec",
    "merge": "{recordio} merge {out}/a.rec {0}",
}
_CAT, _CP, _SYNCED = "cat {0}", "cp {0} {out}/a", "cp {0} {out}/a && sync {out}/a"
_FOLDER = Input("folders", make.class_folders(Photos, Count(2000, 50)), "")
_DISTINCT = images("distinct", 2048)
_LARGE = images("large", 48, 4)
_GROWTH = Unit("bytes/record", "growth", more_is_better=False)
_SIZES = raw(100, 200_000), raw(100, 2_000_000, 20_000)


def _beside(name, command, baseline_name, baseline, file=LONG, times=None, **options):
    theirs = {baseline_name: commands.run(baseline, file, **options)}
    return Row(name, SECONDS, commands.run(command, file, **options), theirs, times)


def _packing(name, command, flags, times):
    listed = "cp {0}/data.lst {out} && {im2rec} {out}/data {0} --num-thread 2 " + flags
    theirs = {"`im2rec.py`": mxnet_commands.run(listed, _FOLDER)}
    return Row(name, SECONDS, commands.run(command or listed, _FOLDER), theirs, times)


_PACK = "{recordio} pack {0}/data.lst {out}/a.rec --threads 2"

upkeep = Group(
    "commands",
    "Commands",
    """
Each time is that of the whole command, Python's start included. `verify`, `index`, `merge` and `info` get
16,384 photographs. `cat` writes to `/dev/null`, and `cp` returns
before its copy is on the disk, whereas our commands sync what they write. Memory a record is the rise in peak
memory from 200,000 records of 100 bytes to 2 million.

Packing takes 2,000 photographs on two threads. MXNet's `im2rec.py` neither syncs nor computes checksums, and
its resize does not antialias, as that of `recordio pack` does. The remaining rows take 1,024 photographs, and
`verify --decode` twice that.
""",
    [
        *(
            _beside(f"`{name}`", _UPKEEP[name], f"`{baseline.split()[0]}`", baseline, evicted=False)
            for name, baseline in (("verify", _CAT), ("index", _CAT), ("merge", _CP))
        ),
        *(
            Row(f"Memory of `{name}`", _GROWTH, commands.growth(command, *_SIZES), under=32)
            for name, command in _UPKEEP.items()
        ),
        _beside("`info`, from disk", "{recordio} info {0}", "`cat`", _CAT, evicted=True),
        _packing("`im2rec --resize 256`", None, "--resize 256", times=2),
        _packing("`pack --resize 256`", f"{_PACK} --resize 256", "--resize 256", times=2),
        Row(
            "Memory of `pack --resize 256`, 12-megapixel JPEG",
            MEMORY,
            commands.run("{recordio} pack {0} {out}/a.rec --threads 2 --resize 256", tar(_LARGE), times=1),
        ),
        _packing("`im2rec --pass-through`", None, "--pass-through", times=1),
        _packing("`pack`", _PACK, "--pass-through", times=1),
        _beside(
            "`pack` of a tar file", "{recordio} pack {0} {out}/a.rec", "`cp`, `sync`", _SYNCED, tar(SHORT)
        ),
        _beside("`repair`", "{recordio} repair {0} {out}/a.rec", "`cp`, `sync`", _SYNCED, SHORT),
        _beside("`split`", "{recordio} split {0} {out}/a --shards 8", "`cp`, `sync`", _SYNCED, SHORT),
        Row(
            "`extract`",
            SECONDS,
            commands.run("{recordio} extract {0} {out}/a", SHORT),
            {"`tar -x`": commands.run("tar -xf {0} -C {out}", tar(SHORT))},
        ),
        Row(
            "`verify --decode`",
            SECONDS,
            commands.run("{recordio} verify --decode {0}", _DISTINCT),
            {
                "Pillow alone, two threads": commands.run(
                    "{python} -m tools.bench.contenders.pillow decode {0}", _DISTINCT
                )
            },
            times=0.9,
        ),
        _beside(
            "`view`",
            "{recordio} view {0} -o {out}/a.png",
            "Pillow alone, no captions",
            "{python} -m tools.bench.contenders.pillow sheet {0} {out}/a.png",
            SHORT,
        ),
    ],
)

GROUPS = [reading, writing, upkeep]
