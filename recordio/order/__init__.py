"""The arithmetic of an epoch: which slots a step takes, and which sample fills each slot."""

from recordio.order.chunks import Chunked, Chunks
from recordio.order.parts import LAST_BATCH_MODES, LastBatch, Schedule
from recordio.order.slots import Order, draws_for

__all__ = ["LAST_BATCH_MODES", "Chunked", "Chunks", "LastBatch", "Order", "Schedule", "draws_for"]
