"""The manifest's summary of an image file's labels.

It lets readers size label arrays, and trust a scan of the headers, without reading the images.
"""

from typing import Any

from isal.isal_zlib import crc32


def extend_summary(
    meta: dict[Any, Any], before: int, count: int, labels: bytes | memoryview, narrowest: int, widest: int
) -> None:
    """Take in the float32 `labels` of the `count` records that follow the first `before`.

    A summary that has missed a record stays behind, and readers then disregard it.
    """
    if not before:
        meta["labels"] = {"count": 0, "crc": 0, "narrowest": narrowest, "widest": widest}
    summary = meta.get("labels")
    if summary and summary["count"] == before:
        summary["count"] += count
        summary["crc"] = crc32(labels, summary["crc"])
        summary["narrowest"] = min(summary["narrowest"], narrowest)
        summary["widest"] = max(summary["widest"], widest)
