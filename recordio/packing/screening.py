"""The name by which `upkeep.salvage` checks an image."""

from recordio.images.codec import check as screen

__all__ = ["screen"]
