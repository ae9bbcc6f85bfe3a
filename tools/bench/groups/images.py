"""Loading images: the headline, starting up, and inputs that nothing was tuned to."""

from tools.bench.groups.cast import (
    FACE,
    FULL,
    HEADLINE,
    SHORT,
    beton,
    commands,
    dali,
    ffcv,
    images,
    make,
    mxnet,
    ours,
    pillow,
    pytorch,
    spdl,
    tar,
    tfdata,
    turbo,
)
from tools.bench.model import IMAGES, MEMORY, SECONDS, SHARE, Count, Group, Input, Row


def _every_peer(file, work):
    return {
        "MXNet": mxnet.loader(file, work),
        "DALI": dali.loader(file, work, antialias=False),
        "PyTorch": pytorch.loader(file, work),
        "tf.data": tfdata.loader(file, work),
        "FFCV": ffcv.loader(beton(file), work),
        "TurboLoader": turbo.loader(tar(file), work, antialias=False),
        "SPDL": spdl.loader(file, work),
    }


headline = Group(
    "headline",
    "Headline",
    """
`for batch in RecordIter(...)` with default settings, on files as `recordio pack` writes them, so every
record's checksum is verified. No peer verifies any. The files hold 4,096 photographs (16,384 for `face`),
untouched or resized and saved at quality 95. They repeat their photographs, and every contender decodes each
one anew.

recordio antialiases, and gives Pillow's pixels. Most peers do less, which favours them:

| Peer | What it leaves out |
| --- | --- |
| MXNet | Antialiasing. It caps its threads at half the cores, so of its two, one decodes |
| DALI | Antialiasing, switched off as that is its faster setting. It shuffles within a buffer |
| PyTorch | Nothing. Its memory is that of the main process, without the workers |
| tf.data | Antialiasing, reading (the records are held in memory), labels, and the move to NCHW |
| SPDL | Nothing. Its threads run the same decoder and transforms as PyTorch's workers |
| FFCV | Antialiasing and the move to NCHW. It reads its own format, converted beforehand |
| TurboLoader | Antialiasing, switched off; the crop of `eval`; the mirror of `face`. It reads a tar file |

Peak memory is resident memory, which includes the input for the peers that map it. A process that has to
compile the kernels holds more.
""",
    [
        *(
            Row(name, IMAGES, ours.loader(*case), _every_peer(*case), times=4.5 if FULL in case else 4)
            for name, case in HEADLINE.items()
        ),
        Row(
            "`train`, full-size photographs, AVX2 alone",
            IMAGES,
            ours.with_avx2_alone(FULL, "train"),
            _every_peer(FULL, "train"),
            times=4,
        ),
        *(
            Row(f"Peak memory of {name}", MEMORY, ours.loader(*case), _every_peer(*case), under=400)
            for name, case in HEADLINE.items()
        ),
    ],
)

_FIRST_BATCH = (
    "from recordio import RecordIter, transforms as T; import sys; "
    "steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize([0.5] * 3, [0.25] * 3)]; "
    "RecordIter(sys.argv[1], 64, shuffle=True, transform=steps).next()"
)

startup = Group(
    "startup",
    "Starting up",
    """
Each time is that of a whole Python process, from its start to its exit. The batch is one of `train` on the
full-size photographs. The first ever has an empty cache of compiled kernels.
""",
    [
        Row(
            "`from recordio import *`",
            SECONDS,
            commands.run("{python} -c 'from recordio import *'"),
            under=0.3,
        ),
        Row("First batch", SECONDS, commands.run(f"{{python}} -c '{_FIRST_BATCH}' {{0}}", FULL), under=1.5),
        Row(
            "First batch ever",
            SECONDS,
            commands.run(f"NUMBA_CACHE_DIR={{out}} {{python}} -c '{_FIRST_BATCH}' {{0}}", FULL, times=1),
            under=15,
        ),
    ],
)

_PNG = images("png", 4096)
_WEBP, _PROGRESSIVE = images("webp", 256, 64), images("progressive", 512, 64)
_OPTIMIZED, _LARGE = images("optimized", 1024), images("large", 48, 4)
_SHARDS = Input("shards", make.shards(SHORT, Count(1000, 100)), "")
_CONTENDERS = {
    "DALI": dali.loader,
    "PyTorch": pytorch.loader,
    "MXNet": mxnet.loader,
    "tf.data": tfdata.loader,
    "TurboLoader": lambda file, *args, **options: turbo.loader(tar(file), *args, **options),
}


def _untuned(name, file, peers="DALI TurboLoader", work="train", times=1, **options):
    calls = {peer: _CONTENDERS[peer](file, work, **options) for peer in peers.split()}
    return Row(name, IMAGES, ours.loader(file, work, **options), calls, times)


def _beside_pillow(name, file, work="train"):
    alone = {"Pillow alone": pillow.loader(file, work)}
    return Row(f"{name}, beside Pillow", IMAGES, ours.loader(file, work), alone, times=0.9)


untuned = Group(
    "untuned",
    "Other inputs and settings",
    """
The `train` workload, except that the PNGs are only mirrored and normalised. Here the peers antialias, so the
output is equal, and only those that could be the fastest run. "Pillow alone" does the same steps with Pillow
and NumPy on two threads. For the cold row, the time covers opening the files and one epoch, after they were
dropped from the page cache; a virtual machine's host may still hold them.
""",
    [
        _untuned("32 x 32 PNG", _PNG, "DALI MXNet tf.data", "tiny"),
        _beside_pillow("32 x 32 PNG", _PNG, "tiny"),
        _untuned("WebP", _WEBP, "DALI PyTorch", times=None),
        _untuned("Progressive JPEG", _PROGRESSIVE, "DALI TurboLoader PyTorch", times=2),
        _untuned("12-megapixel JPEG, batches of 4", _LARGE, times=2.5, batch=4),
        _untuned("Huffman tables of each image's own", _OPTIMIZED),
        _untuned("Batches of 1", SHORT, batch=1),
        _untuned("Batches of 1,024", images("s256", 2048, 1024), batch=1024),
        _untuned("One thread", SHORT, threads=1),
        _untuned("A thousand shards", _SHARDS, "DALI"),
        _untuned("Cold page cache", SHORT, cold=True),
    ],
)

threads = Group(
    "threads",
    "The GIL",
    """
Work that holds the GIL cannot spread over cores, so a share of 1% caps the loader at about a hundred of them.
The share is of the process's CPU time. For eight seconds, the kernel's profiling timer interrupts whichever
thread is running, and a compiled handler asks `PyGILState_Check`. At 250 ticks a second on each core, a share
near 2% has a standard error of 0.2 points.

The busy thread is a Python loop that never waits, beside a loader with two threads on two cores. It may cost
the core that it takes, so the baseline is the loader alone on one core.
""",
    [
        Row("GIL held, `train`", SHARE, ours.gil_share(FULL, "train"), under=2),
        Row("GIL held, `face`", SHARE, ours.gil_share(FACE, "face"), under=5),
        *(
            Row(
                f"`{work}` beside a busy Python thread",
                IMAGES,
                ours.beside_busy_thread(file, work),
                {"One core, undisturbed": ours.loader(file, work, threads=1)},
                times=1,
            )
            for file, work in ((FULL, "train"), (FACE, "face"))
        ),
    ],
)

GROUPS = [headline, startup, untuned, threads]
