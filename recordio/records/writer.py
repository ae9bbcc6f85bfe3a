"""Writing a dataset of payloads, which appears whole or not at all."""

import errno
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Self

import numpy as np

from recordio import workers
from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records import framing
from recordio.records.blocks import Block
from recordio.records.framing import HEADER, MAGIC, PADDING
from recordio.records.keys import Key
from recordio.records.manifest import IndexWriter
from recordio.records.newkeys import NewKeys
from recordio.records.reader import Reader
from recordio.records.reindex import copy_index
from recordio.records.transaction import Transaction
from recordio.storage import system
from recordio.storage.files import Options, PathLike, is_url

_BUFFER_BYTES = 1 << 19
_LARGE_RECORD = 1 << 17  # Written from the caller's memory, without a copy.
_WRITEBACK_BYTES = 1 << 24
_INDEXED_TOGETHER = 1024  # Adding to the index costs about as much for one record as for this many.
_pack_header = HEADER.pack


class RecordWriter:
    """Writes NAME.rec, NAME.idx and NAME.manifest, and publishes them on `close()`.

    An existing dataset is an error, unless `append` adds to it or `overwrite` replaces it.
    An exception inside `with` publishes nothing.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        append: bool = False,
        overwrite: bool = False,
        storage_options: Options = None,
    ) -> None:
        if append and overwrite:
            raise ValueError("pass append=True or overwrite=True, not both")
        self.path = os.fsdecode(path)
        self.meta: dict[Any, Any] = {}
        self._payloads: list[bytes] = []  # Waiting, with their keys, to be framed together.
        self._waiting_keys: list[Key] = []
        self._room = _BUFFER_BYTES
        self._unindexed: list[tuple[Any, Any, Any]] = []  # The keys, sizes and checksums of runs of records.
        self._count = self._indexed = self._size = self._written_back = 0
        self._keys = NewKeys()
        self._failed = False
        self._lock = threading.RLock()
        self._pid = os.getpid()
        if is_url(path):
            from recordio.records.upload import Upload

            self._transaction: Transaction | Upload = Upload(self.path, storage_options)
        else:
            self._transaction = Transaction(self.path)
        self._forgotten = weakref.finalize(self, _discard, self._transaction.close, self.path, self._pid)
        self._open = True
        _writers.add(self)
        with self._writing():
            self._begin(append, overwrite)

    def _begin(self, append: bool, overwrite: bool) -> None:
        transaction, names = self._transaction, self._transaction.names
        exists = transaction.exists()
        self._may_exist = overwrite or (append and exists)
        self._refuse_existing()
        self._index = IndexWriter(transaction.stage(names.idx), transaction.stage(names.manifest))
        if not (exists and append):
            self._rec = transaction.stage(names.rec)
            return
        self._rec = transaction.extend()
        with Reader(self.path) as existing:
            copy_index(existing, self._index)
            self.meta, self._keys = existing.meta, NewKeys(existing.keys)
            self._count = self._indexed = len(existing)
            self._size = self._written_back = existing.file.size
        if self._size % 4:
            raise CorruptRecordError("the file ends inside a record; see `recordio repair`", self.path)

    def _refuse_existing(self) -> None:
        if not self._may_exist and self._transaction.exists():
            raise FileExistsError(
                errno.EEXIST, "The dataset exists; ask to append to it or overwrite it", self.path
            )

    def __len__(self) -> int:
        return self._count + len(self._payloads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def __reduce__(self) -> Any:
        raise TypeError("a writer cannot be pickled or copied; give each process a file of its own")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r}, {len(self)} records)"

    @property
    def next_key(self) -> int:
        """The key that a record gets by default: the largest so far, plus one."""
        return self._keys.next

    def write(self, payload: Any, key: Key | None = None) -> Key:
        """Add bytes, or anything that has a buffer, and return the record's key."""
        if type(payload) is not bytes:
            payload = _as_bytes(payload)
        size, keys = len(payload), self._keys
        with self._lock:
            if size >= _LARGE_RECORD or not self._open:
                return self._write_large(payload, key)
            if key is None and keys.type is int:
                key = keys.next
                keys.next = key + 1
            else:
                key = keys.take(key)
            self._payloads.append(payload)
            self._waiting_keys.append(key)
            self._room -= size + 32
            if self._room < 0:
                self._flush()
        return key

    def write_block(self, block: Block, keys: np.ndarray | Sequence[Key] | None = None) -> None:
        """Add every row of a block, with no Python for each. Its payloads may have been edited in place.

        A repeat among keys given as an integer array is refused only by `close()`.
        """
        if block.errors:
            raise block.errors[min(block.errors)]
        if keys is not None and len(keys) != len(block):
            raise ValueError(f"there are {len(keys)} keys for {len(block)} records")
        if not len(block):
            return
        with self._writing():
            self._flush()
            if keys is None and self._keys.type is not str and self.next_key < 2**62:
                keys = np.arange(self.next_key, self.next_key + len(block))
            if isinstance(keys, np.ndarray) and np.can_cast(keys.dtype, np.int64):
                keys = keys.astype(np.int64, copy=False)
                self._keys.take_many(keys)
            else:
                keys = [self._keys.take(key) for key in ([None] * len(block) if keys is None else keys)]
            self._update_index()  # So that keys in an array are not joined to others in a list.
            self._store_run(keys, *(block.stored() or framing.frame_many(block.payloads())))
            self._update_index()

    def close(self) -> None:
        """Publish the dataset. It is on the disk when this returns."""
        if not self._open and not self._failed:
            return
        with self._writing():
            self._flush()
            self._update_index()
            self._keys.check()
            self._index.finish(self._size, self.meta)
            self._refuse_existing()
            self._transaction.commit()
            self.abort()

    def abort(self) -> None:
        """Leave the dataset as it was."""
        self._open = False
        if self._forgotten.detach() and os.getpid() == self._pid:
            self._transaction.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A failure leaves the files in an unknown state, which a caller that goes on must not publish."""
        with self._lock:
            self._check_open()
            try:
                yield
            except BaseException as error:
                self._failed = True
                self.abort()
                if isinstance(error, OSError) and error.errno and error.filename is None:
                    error.filename = self.path
                raise

    def _check_open(self) -> None:
        if os.getpid() != self._pid:
            raise RecordIOError(f"the writer of {self.path} belongs to the process that made it")
        if self._failed:
            raise RecordIOError(f"{self.path} was given up after an earlier error")
        if not self._open:
            raise ValueError(f"the writer of {self.path} is closed")

    def _write_large(self, payload: bytes, key: Key | None) -> Key:
        self._flush()
        size = framing.check_size(len(payload))
        key = self._keys.take(key)
        with self._writing():
            if framing.aligned_magics(payload):
                pieces = [framing.frame(payload)]
            else:
                pieces = [_pack_header(MAGIC, size), payload, PADDING[size & 3]]
            self._store([key], pieces, [sum(map(len, pieces))], [framing.checksum(*pieces)])
        return key

    def _flush(self) -> None:
        with self._writing():
            if self._payloads:
                payloads, keys = self._payloads, self._waiting_keys
                self._payloads, self._waiting_keys, self._room = [], [], _BUFFER_BYTES
                self._store_run(keys, *framing.frame_many(payloads))

    def _store_run(self, keys: Any, pieces: Sequence[Any], bounds: np.ndarray, crcs: np.ndarray) -> None:
        self._store(keys, pieces, bounds[1:] - bounds[:-1], crcs)

    def _store(self, keys: Any, pieces: Sequence[Any], sizes: Any, crcs: Any) -> None:
        self._size += sum(map(self._rec.write, pieces))
        self._count += len(keys)
        self._unindexed.append((keys, sizes, crcs))
        if self._count - self._indexed >= _INDEXED_TOGETHER:
            self._update_index()
        if self._size - self._written_back > _WRITEBACK_BYTES:
            system.write_back(self._rec.fileno(), self._written_back)
            self._written_back = self._size

    def _update_index(self) -> None:
        if self._unindexed:
            runs, sizes, crcs = zip(*self._unindexed, strict=True)
            keys = runs[0] if len(runs) == 1 else list(chain.from_iterable(runs))
            ends = (stored := np.concatenate(sizes)).cumsum()
            self._index.add(keys, self._size - ends[-1] + ends - stored, stored, np.concatenate(crcs))
            self._unindexed, self._indexed = [], self._count


_writers: "weakref.WeakSet[RecordWriter]" = weakref.WeakSet()


def _disown_writers() -> None:
    for writer in list(_writers):
        writer._open, writer._lock = False, threading.RLock()


workers.at_fork(after_in_child=_disown_writers)


def _as_bytes(payload: Any) -> bytes:
    try:
        view = memoryview(payload)
    except TypeError:
        raise TypeError(f"a record is bytes, not {type(payload).__name__}; encode it first") from None
    if view.format == "O":
        raise TypeError("a record is bytes, not an array of objects; encode them first")
    framing.check_size(view.nbytes)
    return view.tobytes()


def _discard(close: Callable[[], None], path: str, pid: int) -> None:
    if os.getpid() == pid:
        close()
        warnings.warn(f"the writer of {path} was never closed, so nothing was published", stacklevel=3)
