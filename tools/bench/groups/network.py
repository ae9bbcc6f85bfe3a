"""Batches from a server, and records from an object store."""

import math

from tools.bench.groups.cast import FULL, LONG, network, ours, tfdata
from tools.bench.model import CPU, IMAGES, Group, Row, Unit
from tools.bench.tables import table

_GPU_IMAGES_A_SECOND = 2500
_SERVED, _LOCAL = network.served(FULL, "train"), {"Local": ours.loader(FULL, "train")}


def _sizing(figures: dict[str, float]) -> str:
    rows = []
    for gpus in (8, 64, 512):
        rate = gpus * _GPU_IMAGES_A_SECOND
        cores = [math.ceil(rate * figures[name] / 1e6) for name in ("Server's CPU", "Client's CPU")]
        links = [rate * figures[name] * 8 / 1e6 for name in ("Sent to the client", "Read from storage")]
        rows.append([f"{value:,.0f}" for value in (gpus, rate, *cores, *links)])
    header = ["GPUs", "Images/s", "Server cores", "Client cores", "Network, Gbit/s", "Storage, Gbit/s"]
    return f"""### Sizing

These costs multiplied out, for GPUs that are assumed to take {_GPU_IMAGES_A_SECOND:,} images a second each.
Scale by your own model's rate. No cluster of these sizes was run, and the table has no headroom and no TLS.

{table(header, rows)}"""


service = Group(
    "service",
    "The service",
    """
`train` on the full-size photographs, with the server and the client on the same two cores, over loopback. The
tf.data service also runs as a second process and sends uint8 images, uncompressed, which its client
normalises. It runs in a network namespace that has only a loopback. It leaves out what tf.data leaves out in
the headline, and it never pauses between epochs.
""",
    [
        Row("Service, beside local", IMAGES, _SERVED, _LOCAL, times=0.8),
        Row(
            "Service, beside tf.data's",
            IMAGES,
            _SERVED,
            {"tf.data service": tfdata.service(FULL, "train")},
            times=2,
        ),
        Row("Client's CPU", CPU, _SERVED, _LOCAL),
        Row("Server's CPU", Unit(CPU.label, "server_cpu", more_is_better=False, scale=1e6), _SERVED),
        Row("Sent to the client", Unit("KB/image", "sent_bytes", scale=1e-3), _SERVED),
        Row("Read from storage", Unit("KB/image", "stored_bytes", scale=1e-3), _SERVED),
    ],
    _sizing,
)

storage = Group(
    "storage",
    "Object storage",
    """
An epoch of `train` with `shuffle="chunks"` over 16,384 photographs, opening included. The store is an HTTP
server on loopback and on the same two cores, which waits 20 ms before each reply. The local file is in the
page cache.
""",
    [
        Row(
            "Chunks, 20 ms a request",
            IMAGES,
            network.chunks(LONG, "train", delay=0.02),
            {"Local": network.chunks(LONG, "train")},
            times=0.8,
        ),
    ],
)

GROUPS = [service, storage]
