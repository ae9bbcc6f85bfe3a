"""Several views of each image from NVIDIA DALI, on the CPU."""

from nvidia.dali import fn, pipeline_def, types

from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch, Repeated, count_of, index_of
from tools.bench.contenders.view_recipes import VIEWS
from tools.bench.timing import THREADS

_FILTERS = {"bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}
_SOLARIZED = [level if level < 128 else 255 - level for level in range(256)]


def _by_chance(probability):
    return fn.random.coin_flip(probability=probability, dtype=types.BOOL)


def _around(neutral, reach):
    return fn.random.uniform(range=[neutral - reach, neutral + reach])


def _view(image, view):
    image = fn.random_resized_crop(
        image, size=[view.side] * 2, random_area=view.area, interp_type=_FILTERS[view.filter], antialias=False
    )
    brightness, contrast, saturation, hue = view.jitter
    if _by_chance(0.8):
        image = fn.color_twist(
            image,
            brightness=_around(1, brightness),
            contrast=_around(1, contrast),
            saturation=_around(1, saturation),
            hue=_around(0, 360 * hue),
        )
    if _by_chance(0.2):
        image = fn.saturation(image, saturation=0)
    if _by_chance(view.blur):
        image = fn.gaussian_blur(image, sigma=fn.random.uniform(range=[0.1, 2]))
    if _by_chance(view.solarize):
        image = fn.lookup_table(image, keys=list(range(256)), values=_SOLARIZED, dtype=types.UINT8)
    return fn.crop_mirror_normalize(
        image, dtype=types.FLOAT, mean=MEAN, std=STD, mirror=fn.random.coin_flip()
    )


def loader(path, work):
    @pipeline_def(batch_size=BATCH, num_threads=THREADS, device_id=None, enable_conditionals=True)
    def pipeline():
        data, label = fn.readers.mxnet(path=path, index_path=index_of(path), random_shuffle=True)
        image = fn.decoders.image(data)
        return label, *[_view(image, view) for view in VIEWS[work]]

    pipe = pipeline()
    pipe.build()
    batches = Repeated(lambda: pipe.run()[-1], max(1, count_of(path) // BATCH))
    return ImageEpoch(batches, lambda images: images.as_array(), len)
