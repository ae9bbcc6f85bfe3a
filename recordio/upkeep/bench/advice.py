"""What the measurements show, in words. A change is only advised with the speed that it was seen to give."""

from collections.abc import Iterator
from typing import Any

Facts = dict[str, Any]

# Smaller gains can be the noise of a short timing.
_WORTH_SAYING = 1.25
_LARGE_SHARE = 0.25
_NOTICEABLE_SECONDS = 0.05


def advise(facts: Facts) -> Facts:
    """`limit` is the largest part of the work, unless first reads outweigh it."""
    shares = facts["time_shares"]
    limit = "first reads" if _first_reads_limit(facts) else max(shares, key=shares.get)
    return {"limit": limit, "advice": [*_storage(facts), *_images(facts), *_work(facts), *_machine(facts)]}


def _first_reads_limit(facts: Facts) -> bool:
    reading = facts["reading"]
    first, again = reading["first_rate"], reading["repeat_rate"]
    extra = 1 / first - 1 / again
    is_clear = again > 2 * first and extra * reading["samples"] > _NOTICEABLE_SECONDS
    return is_clear and extra > 1 / facts["recordio"]["rate"]


def _gain(facts: Facts, trial: str, over: str | None = None) -> str | None:
    """What a trial gave, if that was clearly more than the trial `over`, or else than the loader as it is."""
    trials = facts["trials"]
    rate, before = trials.get(trial, 0), trials.get(over, facts["recordio"]["rate"])
    return f"{rate:,.0f} a second, up from {before:,.0f}" if rate >= _WORTH_SAYING * before else None


def _storage(facts: Facts) -> Iterator[str]:
    if _first_reads_limit(facts):
        yield (
            "Samples came far more slowly when first read than when read again. That holds back the first "
            "epoch, and every epoch if the dataset is too large to stay cached. Use faster storage, or a "
            '.rec with shuffle="chunks", which is read in long runs.'
        )
    if facts["stored"] == "remote":
        if facts["time_shares"]["reading"] > _LARGE_SHARE and (gain := _gain(facts, "packed")):
            yield (
                f"From a local copy, the images loaded at {gain}. Copy the dataset here, or set "
                "RECORDIO_CACHE_DIR to keep what is fetched."
            )
        if gain := _gain(facts, "more_threads"):
            yield f"With threads={4 * facts['threads']}, to wait on more requests at once, it gave {gain}."
    elif (
        facts["time_shares"]["reading"] > 0.1
        and not facts["other_fields"]
        and (gain := _gain(facts, "packed"))
    ):
        yield f"Copied into a .rec, as `recordio pack` does, the images loaded at {gain}."


def _images(facts: Facts) -> Iterator[str]:
    if not (images := facts["images"]):
        return
    which = "the images alone" if facts["other_fields"] else "they"
    # `pack` takes any source but a .rec, and re-encodes only images that nothing lies on.
    pack = "`recordio extract`, then " * (facts["stored"] == "rec") + "`recordio pack` with"

    def how(flag: str) -> str:
        return (
            "Convert the files and their annotations yourself"
            if facts["other_fields"]
            else f"That is {pack} `{flag}`"
        )

    if facts["kernels"] and (left := images["left_to_pillow"]):
        share = sum(left.values()) / sum(images["formats"].values())
        yield f"{share:.0%} of the images ({', '.join(left)}) are of a kind that the kernels leave to Pillow."
    if facts["time_shares"]["decoding"] < _LARGE_SHARE:
        return
    if gain := _gain(facts, "jpeg", "packed"):
        yield f"As JPEG, which is lossy, {which} loaded at {gain}. {how('--encoding jpg')}."
    if gain := _gain(facts, "resized", "packed"):
        yield (
            f"The images are larger than the recipe's output. As smaller JPEGs, {which} loaded at {gain}. "
            f"{how('--resize ' + str(images['resize']))}; small crops then have less detail."
        )


def _work(facts: Facts) -> Iterator[str]:
    shares = facts["time_shares"]
    if shares.get("annotations", 0) > _LARGE_SHARE and (gain := _gain(facts, "packed")):
        yield (
            f"Without {' and '.join(map(repr, facts['other_fields']))}, the images loaded at {gain}. "
            "Load only the annotations that the model uses."
        )
    if shares.get("augmentation", 0) > _LARGE_SHARE and (gain := _gain(facts, "geometry_only", "packed")):
        yield f"With only the recipe's crops, resizes and flips, the images loaded at {gain}."


def _machine(facts: Facts) -> Iterator[str]:
    threads, cores, busy, ours = facts["threads"], facts["cores"], facts["busy_cores"], facts["recordio"]
    if facts["images"] and not facts["kernels"]:
        yield (
            "The compiled kernels are not in use, so Pillow decodes for the loader too. Unset "
            "RECORDIO_DECODER if it is set; otherwise the warning above says why."
        )
    if facts["kernels"] == "SSE":
        yield "The kernels found no AVX2, so they use narrower vectors. A virtual machine may be hiding it."
    if facts["time_shares"]["reading"] > 0.5 or not facts["images"]:
        return
    if busy < 0.75 * min(threads, cores):
        yield (
            f"The loader kept only {busy:.1f} of {min(threads, cores)} cores busy. If other programs are "
            "using them, every figure here is uncertain, so stop those. If not, try a larger --batch-size."
        )
    elif threads < cores:
        yield f"It used {threads} of the {cores} cores here. By default it uses them all."
    elif threads == 1:
        yield "It kept its one core busy. It uses more where it has them."
    elif (scaling := ours["rate"] / ours["one_thread_rate"]) > 0.7 * cores:
        yield f"It kept all {cores} cores busy, at {scaling:.1f} times one thread's speed. Try more cores."
