"""The arithmetic of an epoch: which slots a step takes, and which sample fills each slot."""

from recordio.order.chunks import Chunked, Chunks
from recordio.order.parts import LAST_BATCH_MODES, LastBatch, Schedule
from recordio.order.samplers import Buckets, ClassBatches, Repeat
from recordio.order.slots import Order, draws_for

__all__ = [
    "LAST_BATCH_MODES",
    "Buckets",
    "Chunked",
    "Chunks",
    "ClassBatches",
    "LastBatch",
    "Order",
    "Repeat",
    "Schedule",
    "draws_for",
]
