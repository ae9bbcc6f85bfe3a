"""A bounded disk cache of objects' blocks, which any number of processes may share without locks.

It is one sparse file of fixed slots, so it cannot outgrow its bound. A block may lie in any slot of one
set. Its tag holds a CRC, so a slot that a killed or racing writer left torn is only a miss.
"""

import contextlib
import hashlib
import os
import random
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from isal.isal_zlib import crc32

from recordio.storage import system
from recordio.storage.descriptors import Descriptor

BLOCK = 1 << 18
_DEFAULT_BYTES = 10 << 30
_WAYS = 16
_TAG = struct.Struct("<16sII")  # Which block, its length and its CRC.
_TAGS_BYTES = 4096
_random = random.SystemRandom()  # Leaves the program's seeded generator alone.


class Cache:
    def __init__(self, folder: str, nbytes: int) -> None:
        if nbytes < _TAGS_BYTES + BLOCK:
            raise ValueError(f"cache_bytes must be at least {_TAGS_BYTES + BLOCK}, not {nbytes}")
        self._arguments = folder, nbytes
        self._ways = min(_WAYS, (nbytes - _TAGS_BYTES) // BLOCK)
        self._set_bytes = _TAGS_BYTES + self._ways * BLOCK
        self._sets = nbytes // self._set_bytes
        os.makedirs(folder, exist_ok=True)
        path = os.path.join(folder, "recordio-blocks")
        self._file = Descriptor(system.open_private(path))
        if os.fstat(self._file.fd).st_size > nbytes:
            os.ftruncate(self._file.fd, nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared, self._arguments

    @staticmethod
    def of(options: Mapping[str, Any]) -> "Cache | None":
        folder = options.get("cache_dir", os.environ.get("RECORDIO_CACHE_DIR"))
        if not folder:
            return None
        nbytes = options.get("cache_bytes", os.environ.get("RECORDIO_CACHE_BYTES") or _DEFAULT_BYTES)
        return _shared(os.path.abspath(os.path.expanduser(folder)), int(float(nbytes)))

    def get(self, name: str, number: int) -> memoryview | None:
        identity, base, tags = self._find(name, number)
        for way, (found, size, crc) in enumerate(tags):
            if found == identity:
                data = system.pread(self._file.fd, min(size, BLOCK), base + _TAGS_BYTES + way * BLOCK)
                return memoryview(data) if crc32(data, crc32(identity)) == crc else None
        return None

    def put(self, name: str, number: int, data: memoryview) -> None:
        identity, base, tags = self._find(name, number)
        ours = [way for way, tag in enumerate(tags) if tag[0] == identity]
        free = [way for way, tag in enumerate(tags) if not tag[1]]
        # At random: epochs read in a cycle, in which the least recently used block is the next one needed.
        way = _random.choice(ours[:1] or free or range(self._ways))
        with contextlib.suppress(OSError):  # A full disk only makes the cache smaller.
            system.pwrite(
                self._file.fd,
                _TAG.pack(identity, len(data), crc32(data, crc32(identity))),
                base + way * _TAG.size,
            )
            system.pwrite(self._file.fd, data, base + _TAGS_BYTES + way * BLOCK)

    def drop(self, name: str, number: int) -> None:
        identity, base, tags = self._find(name, number)
        for way, tag in enumerate(tags):
            if tag[0] == identity:
                with contextlib.suppress(OSError):
                    system.pwrite(self._file.fd, bytes(_TAG.size), base + way * _TAG.size)

    def _find(self, name: str, number: int) -> tuple[bytes, int, list[tuple[Any, ...]]]:
        digest = hashlib.blake2b(name.encode(), digest_size=12).digest()
        # An object's blocks take the sets in turn, which fills them evenly.
        base = (int.from_bytes(digest) + number) % self._sets * self._set_bytes
        size = self._ways * _TAG.size
        tags = _TAG.iter_unpack(system.pread(self._file.fd, size, base).ljust(size, b"\0"))
        return digest + number.to_bytes(4), base, list(tags)


@lru_cache(maxsize=16)
def _shared(folder: str, nbytes: int) -> Cache:
    return Cache(folder, nbytes)
