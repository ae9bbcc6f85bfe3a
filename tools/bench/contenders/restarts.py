"""Files that `recordio pack` encoded, and random crops of them. Each peer imports only its own library."""

import io
from pathlib import Path

from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch, Repeated, count_of, index_of, scratch
from tools.bench.timing import THREADS

SIDE = 256


def packed(out, source, size=None, **options):
    """With a `size`, the images of `source` are first cut to it."""
    from PIL import Image

    from recordio.packing import pack
    from tools.bench.contenders.common import Records

    records, folder = Records(source), Path(scratch("images"), "class")
    folder.mkdir(parents=True)
    for position in range(len(records)):
        path, data = folder / f"{position:06}.jpg", records.image(position)
        if size:
            Image.open(io.BytesIO(data)).crop((0, 0, *size)).save(path, quality=100)
        else:
            path.write_bytes(data)
    pack(folder.parent, out, **options)


def repeated(out, source, times):
    import recordio
    from tools.bench.contenders.common import Records

    records = Records(source)
    with recordio.Writer(out) as writer:
        for key in range(times * len(records)):
            writer.write_image(records.image(key % len(records)), key % 1000)


def marker_cost(source, resize):
    """The share of bytes that restart markers add to what `pack` encodes."""
    from recordio.packing.conversion import Reencoded
    from tools.bench.contenders.common import Records

    class Unmarked(Reencoded):
        restart_interval = 0

    records = Records(source)
    images = [records.image(position) for position in range(min(len(records), 256))]
    marked, unmarked = (sum(map(len, kind(resize)(images, len(images)))) for kind in (Reencoded, Unmarked))
    return {"share": marked / unmarked - 1}


def crops(path):
    import recordio
    from recordio import transforms as T
    from tools.bench.contenders.ours import options

    settings = options("face")
    settings["transform"].insert(0, T.RandomCrop(SIDE))
    return ImageEpoch(recordio.RecordIter(path, BATCH, **settings), lambda batch: batch.data[0], len)


def crops_with_dali(path):
    """Its decoder is told the crop, and so transforms only those blocks."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=THREADS, device_id=None)
    def pipeline():
        data, label = fn.readers.mxnet(path=path, index_path=index_of(path), random_shuffle=True)
        x, y = fn.random.uniform(range=(0, 1)), fn.random.uniform(range=(0, 1))
        image = fn.decoders.image_crop(data, crop=(SIDE, SIDE), crop_pos_x=x, crop_pos_y=y)
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(image, dtype=types.FLOAT, mean=MEAN, std=STD, mirror=mirror), label

    pipe = pipeline()
    pipe.build()
    batches = Repeated(lambda: pipe.run()[0], max(1, count_of(path) // BATCH))
    return ImageEpoch(batches, lambda images: images.as_array(), len)


def crops_with_pytorch(path):
    from torch.utils.data import DataLoader
    from torchvision.transforms import v2

    from tools.bench.contenders.pytorch import Samples

    samples = Samples(path, "face")
    samples.transform = v2.Compose([v2.RandomCrop(SIDE), samples.transform])
    batches = DataLoader(samples, BATCH, True, num_workers=THREADS, persistent_workers=True)
    return ImageEpoch(batches, lambda batch: batch[0])
