"""Every measurement that `recordio bench` makes, as plain data."""

import contextlib
import math
import platform
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recordio import native
from recordio.cores import default_threads
from recordio.errors import RecordIOError
from recordio.fields.images import MODES, EncodedImages
from recordio.images import headers, kernels
from recordio.images.geometry import Geometry
from recordio.loading.dataset import Dataset
from recordio.packing.conversion import Reencoded
from recordio.sources.base import Source
from recordio.sources.rec.writer import Writer
from recordio.storage.files import PathLike, is_url
from recordio.transforms.base import Transform
from recordio.transforms.geometric import Fit, RandomResizedCrop, Resize
from recordio.transforms.pipeline import Pipeline
from recordio.upkeep.bench import timing
from recordio.upkeep.bench.advice import advise
from recordio.upkeep.bench.pillow import NoBaseline
from recordio.upkeep.bench.timing import Contender, Timing
from recordio.upkeep.bench.workload import Baseline, Workload
from recordio.upkeep.recipe_text import parse_transform
from recordio.upkeep.view import open_dataset

# Few enough to be in the system's cache when they are read again.
_MOST_SAMPLES, _MOST_BYTES = 4096, 256 << 20
_PIXELS_A_BATCH = 48 << 20
_CROP = 224
_FLIP = "RandomHorizontalFlip()"


def bench(
    source: PathLike,
    *,
    transform: str | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    seconds: float = 10,
    trials: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """What `recordio bench --json` prints. Rates are samples a second. `options` are those of `Dataset`.

    With `trials`, changes that may help are timed too, on copies of a few images in the temporary folder.
    """
    threads, share = threads or default_threads(), seconds / 10
    with contextlib.ExitStack() as stack:
        dataset = stack.enter_context(open_dataset(source, **options))
        if not len(dataset):
            raise RecordIOError(f"{dataset.source.name} has no samples to time.")
        recipe = _usual_recipe(dataset) if transform is None else transform
        batch_size = batch_size or _usual_batch_size(dataset)
        work = Workload(dataset, parse_transform(recipe), batch_size)
        compiled = bool(work.image) and native.load(kernels.DRIVER) is not None

        positions = _shuffled(dataset.source)
        batches = np.split(positions, range(batch_size, len(positions), batch_size))
        dataset.source.read(dataset.source.spread()[0], compiled)  # Loads the kernels that read.
        first = timing.reading(dataset.source, batches, threads, compiled, share)
        batches = batches[: math.ceil(first.samples / batch_size)]
        again = timing.reading(dataset.source, batches, threads, compiled, share)

        work.choose(np.concatenate(batches), threads, share / 8)
        files = work.files(np.arange(len(work.samples))) if work.image else []
        images = _describe(work, files, compiled) if files else None
        contenders = {("recordio", count): work.loading(count) for count in (threads, 1)}
        try:
            baseline = Baseline(work, compiled)
        except NoBaseline as why:
            pillow: dict[str, Any] = {"not_timed": str(why)}
        else:
            pillow = {"same_pixels": baseline.count_same(), "spared": baseline.spared}
            contenders |= {("pillow", count): baseline.contender(count) for count in (threads, 1)}

        path = dataset.source.locate(int(positions[0]))[0]
        stored = "remote" if is_url(path) else "rec" if path.endswith(".rec") else "local"
        tried = dict(_trials(work, files, images, stored, threads, stack)) if trials and images else {}
        if trials and stored == "remote":
            tried["more_threads"] = work.loading(4 * threads)
        timings = timing.race(contenders | tried, 8 * share / (len(contenders) + len(tried)))

    ours = timings["recordio", threads]
    facts = {
        "source": str(source),
        "stored": stored,
        "samples": len(dataset),
        "timed_samples": len(work.samples),
        "mean_bytes": dataset.source.mean_bytes,
        "damaged": len(work.damage),
        "first_damage": str(work.damage[0]) if work.damage else None,
        "images": images,
        "other_fields": work.others,
        "transform": recipe,
        "batch_size": batch_size,
        "threads": threads,
        "cores": default_threads(),
        "busy_cores": ours.cpu_seconds / ours.seconds,
        "kernels": _instructions() if compiled else None,
        "recordio": _rates(timings, "recordio", threads),
        "pillow": pillow | _rates(timings, "pillow", threads),
        "reading": {"first_rate": first.rate, "repeat_rate": again.rate, "samples": first.samples},
        "trials": {name: timings[name].rate for name in tried},
        "time_shares": _shares(ours, timings, bool(work.others)),
    }
    return facts | advise(facts)


def _usual_recipe(dataset: Dataset) -> str:
    plan = dataset.plan(Pipeline(None))
    if not plan.image_files:
        return ""
    # Small images of one size, such as faces, are trained on as they are.
    size = dataset.survey.shared_size(plan.image_files[0])
    steps = [] if size and max(size) <= _CROP else [f"RandomResizedCrop({_CROP})"]
    # Keypoints can only be mirrored if their pairs are known.
    has_points = any(field.type == "keypoints" for field in (plan.fields or {}).values())
    return ", ".join(steps + [_FLIP] * (not has_points))


def _usual_batch_size(dataset: Dataset) -> int:
    """Smaller for very large images, as every timing takes at least a batch for each thread."""
    found = [traits for name in dataset.survey.findings.images for traits in dataset.survey.traits(name)]
    pixels = sum(each.width * each.height for each in found) // max(1, len(dataset.survey.findings.positions))
    return max(1, min(32, _PIXELS_A_BATCH // max(1, pixels)))


def _shuffled(source: Source) -> np.ndarray:
    """Others on each run, so that a run on a large dataset does not find the last one's samples cached."""
    rng, count = np.random.default_rng(), min(len(source), _MOST_SAMPLES)
    count = min(count, max(2, _MOST_BYTES // max(1, source.mean_bytes)))
    if source.random_access_warning:  # Such a source is trained on in chunks.
        return rng.integers(len(source) - count + 1) + np.arange(count)
    return rng.choice(len(source), count, replace=False)


def _describe(work: Workload, files: Sequence[Any], compiled: bool) -> dict[str, Any]:
    assert work.image
    found = [headers.read(file) for file in files]
    if compiled and any(header.progressive for header in found):
        native.load(kernels.PROGRESSIVE)  # As a long job does, once it has met enough of them.
    pictures = work.image.decoder(EncodedImages.joining(files))
    pictures.render(Geometry.whole(*np.ones((2, len(files)), np.int64)))
    median = sorted(found, key=lambda header: header.width * header.height)[len(found) // 2]
    enough = _side_that_is_enough(work.stages.on_images)
    return {
        "formats": dict(Counter(header.format for header in found).most_common()),
        "median_size": [median.width, median.height],
        "left_to_pillow": dict(Counter(found[row].format for row in pictures.left_to_pillow).most_common()),
        "resize": enough if enough and min(median.width, median.height) > 1.25 * enough else None,
    }


def _side_that_is_enough(steps: list[Transform]) -> int | None:
    """For `pack --resize`. None unless the recipe begins by resizing, as other steps count stored pixels."""
    first = next((step for step in steps if step.sets_size), None)
    if isinstance(first, Resize):
        return max(first.size or [first.max_size])
    if isinstance(first, RandomResizedCrop | Fit):  # 256 goes with crops of 224, and so in proportion.
        return math.ceil(max(first.size) * 256 / _CROP)
    return None


def _trials(
    work: Workload,
    files: Sequence[Any],
    images: dict[str, Any],
    stored: str,
    threads: int,
    stack: contextlib.ExitStack,
) -> Iterator[tuple[str, Contender]]:
    """The loader with one thing changed, for each change that may help. Copies hold the images alone."""
    if not (work.is_plain and work.runs_on_images_alone()):
        return
    assert work.image
    folder, mode = stack.enter_context(tempfile.TemporaryDirectory()), MODES[work.image.channels]

    def packed(name: str, conversion: Reencoded | None = None) -> Dataset:
        with Writer(path := Path(folder, f"{name}.rec")) as writer:
            for file in map(bytes, files):
                writer.write_image(conversion([file], len(files))[0] if conversion else file)
        return stack.enter_context(Dataset(path))

    alone, steps = work.samples, work.stages.on_images
    if stored != "rec" or work.others:
        yield "packed", work.loading(threads, alone := packed("packed"))
    moves = [step for step in steps if step.only_moves or step.sets_size]
    if len(moves) < len(work.stages.steps) and not work.stages.views:
        yield "geometry_only", work.loading(threads, alone, moves)
    if images["resize"]:
        resized = packed("resized", Reencoded(images["resize"], mode=mode))
        yield "resized", work.loading(threads, resized)
    if set(images["formats"]) != {"JPEG"} or images["left_to_pillow"]:
        yield "jpeg", work.loading(threads, packed("jpeg", Reencoded(mode=mode)))


def _rates(timings: dict[Any, Timing], name: str, threads: int) -> dict[str, float]:
    if (name, 1) not in timings:
        return {}
    return {"rate": timings[name, threads].rate, "one_thread_rate": timings[name, 1].rate}


def _shares(ours: Timing, timings: dict[Any, Timing], has_others: bool) -> dict[str, float]:
    """Of the loader's time. A part of its work takes what is saved when that part is left out."""
    alone = min(ours.decoding, timings["packed"].decoding) if has_others and "packed" in timings else None
    with_steps = ours.decoding if alone is None else alone
    geometry = min(with_steps, timings["geometry_only"].decoding) if "geometry_only" in timings else None
    parts = {"reading": ours.reading, "decoding": with_steps if geometry is None else geometry}
    if geometry is not None:
        parts["augmentation"] = with_steps - geometry
    if alone is not None:
        parts["annotations"] = ours.decoding - alone
    return {name: part / (ours.reading + ours.decoding) for name, part in parts.items()}


def _instructions() -> str:
    """The widest vector instructions that the kernels are compiled to."""
    from numba.core.registry import cpu_target

    features = cpu_target.target_context.codegen().magic_tuple()[-1].split(",")
    known = {"+avx512bw": "AVX-512", "+avx2": "AVX2", "+sse2": "SSE"}
    return next((name for feature, name in known.items() if feature in features), platform.machine())
