"""`recordio bench`: the loader beside plain Pillow on a user's data, and what limits it."""

from recordio.upkeep.bench.measuring import bench

__all__ = ["bench"]
