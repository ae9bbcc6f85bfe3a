"""What the samplers cost."""

from tools.bench.groups.cast import FACE, FULL, S256
from tools.bench.model import IMAGES, MEMORY, OURS, SECONDS, Count, Group, Module, Row

samplers = Module(OURS, "contenders.samplers")

_PLAIN = {"Plain shuffle": samplers.sampled(FACE, "face", None)}
_FIRST_BATCH = samplers.first_class_batch(Count(40_000_000, 20_000))

GROUPS = [
    Group(
        "samplers",
        "Samplers",
        """
The first rows are `face`, whose small images make an order's cost show most. `Buckets` has five sizes, and
its plain shuffle loads each bucket's images as a dataset of their own. The last two rows take a loader from
nothing to its first batch, with the classes in random order. Their source computes its labels: a `.rec` must
first have the head of every record read, once for each dataset.
""",
        [
            Row("`ClassBatches`", IMAGES, samplers.sampled(FACE, "face", "classes"), _PLAIN, times=0.95),
            Row("`Repeat`", IMAGES, samplers.sampled(FACE, "face", "repeat"), _PLAIN, times=0.95),
            Row("A function", IMAGES, samplers.sampled(FACE, "face", "function"), _PLAIN, times=0.95),
            Row("`Mix` of two", IMAGES, samplers.mixed(FACE, "face"), _PLAIN, times=0.95),
            Row(
                "`Buckets`, shorter side 256",
                IMAGES,
                samplers.bucketed(S256),
                {"Plain shuffle": samplers.bucketed(S256, sampler=False)},
                times=0.95,
            ),
            Row("`Dataset.sizes`", IMAGES, samplers.sizes(FULL), {"Pillow": samplers.sizes_by_pillow(FULL)}),
            Row("40 million samples of 2 million classes: time", SECONDS, _FIRST_BATCH, under=5),
            Row("40 million samples of 2 million classes: memory", MEMORY, _FIRST_BATCH, under=1000),
        ],
    )
]
