"""WebDataset, TFRecord and Parquet, read where they lie."""

from tools.bench.groups.cast import FACE, FULL, ours, tar, turbo
from tools.bench.model import IMAGES, OURS, Group, Input, Module, Row

containers = Module(OURS, "contenders.containers")
dali = Module("dali", "contenders.containers_dali")
tfdata = Module("tfdata", "contenders.containers_tfdata")


def _rows(source, work, times):
    shards = Input(f"{source.name}-webdataset", containers.write_tar(source), "*.tar")
    records = Input(f"{source.name}-tfrecord", containers.write_tfrecord(source), "*.tfrecord")
    new = Input(f"{source.name}-parquet", containers.write_parquet(source, False), "*.parquet")
    old = Input(f"{source.name}-snappy", containers.write_parquet(source, True), "*.parquet")
    datasets = {"`datasets`": containers.with_datasets(new, work)}
    cases = {
        "WebDataset": (
            containers.ours(shards, work),
            {
                "DALI": dali.tar(shards),
                "TurboLoader": turbo.loader(tar(source), work, antialias=False),
                "`webdataset`": containers.with_webdataset(shards, work),
            },
        ),
        "TFRecord": (
            containers.ours(records, work),
            {"DALI": dali.records(records), "tf.data": tfdata.records(records)},
        ),
        "Parquet": (containers.ours(new, work), datasets),
        'Parquet in Snappy, `shuffle="chunks"`': (containers.ours(old, work, shuffle="chunks"), datasets),
    }
    packed = {"recordio on a `.rec`": ours.loader(source, work)}
    for name, (call, peers) in cases.items():
        parquet = name.startswith("Parquet")
        yield Row(f"`{work}`, {name}, beside a `.rec`", IMAGES, call, packed, times=0.7 if parquet else 0.9)
        if times:
            yield Row(f"`{work}`, {name}", IMAGES, call, peers, times=times[parquet])


GROUPS = [
    Group(
        "containers",
        "WebDataset, TFRecord and Parquet",
        """
The headline's images in four shards, written by `webdataset`, `tfrecord` and `datasets`. Indexes are made
before the timing, for DALI as for recordio. recordio shuffles the whole set and, but for Parquet, verifies a
checksum of each sample. DALI, `webdataset` and tf.data shuffle within a buffer. `webdataset` and `datasets`
decode with torchvision in a `DataLoader`, and `datasets` reads its own Arrow cache, made beforehand.
""",
        [*_rows(FULL, "train", (3.5, 4)), *_rows(FACE, "face", None)],
    )
]
