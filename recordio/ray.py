"""Datasets, the service and the packer on a Ray cluster, whose every node must see the files."""

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from recordio import limits, packing
from recordio.batch import DataBatch
from recordio.errors import RecordIOError
from recordio.images import kernels
from recordio.loading.collate import NoOpCollate
from recordio.loading.endpoints import Token
from recordio.loading.iterator import RecordIter
from recordio.loading.options import at_least
from recordio.packing.engine import Summary
from recordio.records.names import Names
from recordio.records.shards import find_files
from recordio.storage.files import is_url

try:
    import ray
    import ray.data
    from ray.data.block import BlockAccessor, BlockMetadata
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"recordio.ray needs {error.name}: install recordio with its `ray` extra", name=error.name
    ) from None

__all__ = ["Datasource", "deployment", "pack", "read"]

_TUPLE_NAMES = {2: ("image", "label"), 4: ("image", "boxes", "classes", "count")}
_FIXED_OPTIONS = ("collate", "last_batch", "pad_value", "num_parts", "part_index")


def read(source: Any, *, epoch: int = 0, blocks: int | None = None, **options: Any) -> ray.data.Dataset:
    """A row for each sample, with its `position` and `index`. The options are those of `RecordIter`."""
    return ray.data.read_datasource(Datasource(source, epoch=epoch, **options), override_num_blocks=blocks)


class Datasource(ray.data.Datasource):
    """Each task makes a run of one epoch's steps, so a task that is run again gives the same rows."""

    def __init__(self, source: Any, *, epoch: int = 0, **options: Any) -> None:
        super().__init__()
        if fixed := [name for name in _FIXED_OPTIONS if name in options]:
            raise TypeError(f"{fixed[0]} does not apply here, as Ray Data makes the batches and the parts")
        options = {"threads": 1} | options
        self._batches = RecordIter(source, collate=NoOpCollate, last_batch="partial", **options)
        self._epoch = at_least("epoch", epoch, 0)

    def get_name(self) -> str:
        return "RecordIO"

    def estimate_inmemory_data_size(self) -> int:
        if not len(self._batches):
            return 0
        first = next(self._batches.batches(self._epoch, slice(1)))
        values = [value for column in _columns(first).values() for value in column]
        sizes = (
            len(value) if isinstance(value, str | bytes) else np.asarray(value).nbytes for value in values
        )
        return sum(sizes) * len(self._batches)

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        batches, tasks = self._batches, []
        count = max(1, min(parallelism, len(batches)))
        for first, end in pairwise(len(batches) * at // count for at in range(count + 1)):
            rows = min(end * batches.batch_size, len(batches.dataset)) - first * batches.batch_size
            # Ray answers count() from this, and nobody knows yet how many records will be skipped.
            known = None if batches.options["on_error"] == "skip" else rows
            facts = BlockMetadata(num_rows=known, size_bytes=None, input_files=None, exec_stats=None)
            tasks.append(ray.data.ReadTask(partial(_blocks, batches, self._epoch, slice(first, end)), facts))
        return tasks


def deployment(
    folder: str | os.PathLike[str],
    *,
    replicas: int = 2,
    threads: int = 1,
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    **options: Any,
) -> Any:
    """The service as an application for `ray.serve.run`. Other options go to `ray.serve.deployment`."""
    from ray import serve

    from recordio.service import create_app

    path, secret, hosts = os.path.abspath(folder), Token(token).reveal(), list(allowed_hosts)

    # A closure, since Ray shows a deployment's arguments and the token must not be among them.
    def build() -> Any:
        kernels.expect(images=2**31, nbytes=0)
        app = create_app(path, token=secret, allowed_hosts=hosts, threads=threads, replicas=replicas)
        return _SendingBytes(app)

    options.setdefault("name", "recordio")
    options.setdefault("max_ongoing_requests", 4 * threads + 4)
    options["ray_actor_options"] = {"num_cpus": threads} | options.get("ray_actor_options", {})
    options.setdefault("max_queued_requests", limits.MAX_SERVED_REQUESTS * replicas)
    return serve.deployment(num_replicas=replicas, **options)(serve.ingress(build)()).bind()


def pack(source: Any, output: str | os.PathLike[str], shards: int, **options: Any) -> list[Summary]:
    """Pack `source` into OUTPUT-00000-of-0000N.rec and so on, one task each, with the options of `pack`."""
    if refused := options.keys() & {"append", "num_parts", "part_index", "progress"}:
        raise TypeError(f"{min(refused)} does not apply to packing into shards")
    stem = _absolute(output).removesuffix(".rec")
    paths = [f"{stem}-{at:05d}-of-{shards:05d}.rec" for at in range(at_least("shards", shards, 1))]
    existing = _existing_shards(stem, options.get("storage_options"))
    if in_the_way := sorted(set(existing) - set(paths if options.get("overwrite") else ())):
        advice = "remove it" if in_the_way[0] not in paths else "pass overwrite=True to replace it"
        raise RecordIOError(f"{in_the_way[0]} exists already; {advice}")
    options = {"threads": 1} | {
        name: _absolute(value) if name in ("root", "labels", "classes") else value
        for name, value in options.items()
    }
    # A task whose node is lost is run again, and may find its own shard there.
    options |= {"overwrite": True, "num_parts": shards}
    task = ray.remote(num_cpus=options["threads"] or 1)(_pack_shard)
    sources = [_absolute(each) for each in (source if isinstance(source, list | tuple) else [source])]
    running = [task.remote(sources, path, options | {"part_index": at}) for at, path in enumerate(paths)]
    try:
        return ray.get(running)
    except BaseException as error:
        for reference in running:
            ray.cancel(reference)
        ray.wait(running, num_returns=len(running), fetch_local=False)
        if existing or is_url(stem):
            error.add_note(f"The shards {stem}-* are incomplete: pack them again with overwrite=True.")
        else:
            _remove(paths)
        raise


class _SendingBytes:
    """A replica's replies are pickled on their way to the proxy, which a memoryview cannot be."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_bytes(message: dict[str, Any]) -> None:
            await send(message | {"body": bytes(message["body"])} if "body" in message else message)

        await self._app(scope, receive, send_bytes)


def _blocks(batches: RecordIter, epoch: int, steps: slice) -> Iterator[Any]:
    for batch in batches.batches(epoch, steps):
        if batch.size:
            yield BlockAccessor.batch_to_block(_columns(batch.unpadded()))


def _columns(batch: DataBatch) -> dict[str, Any]:
    samples, columns = batch.data, {"position": batch.position, "index": batch.index}
    if isinstance(samples[0], dict):
        named = {name: [sample[name] for sample in samples] for name in samples[0]}
    elif isinstance(samples[0], tuple):
        names = _TUPLE_NAMES.get(len(samples[0])) or [f"data{at}" for at in range(len(samples[0]))]
        named = dict(zip(names, map(list, zip(*samples, strict=True)), strict=True))
    else:
        named = {"data": samples}
    return columns | named


def _pack_shard(sources: list[str], path: str, options: dict[str, Any]) -> Summary:
    return packing.pack(sources, path, **options)


def _existing_shards(stem: str, storage_options: Any) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return find_files(f"{glob.escape(stem)}-[0-9]*-of-[0-9]*.rec", storage_options)
    return []


def _remove(paths: list[str]) -> None:
    """Some shards of a set would read as a whole, smaller dataset."""
    for name in (name for path in paths for name in Names.of(path)[:3]):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name)


def _absolute(path: Any) -> Any:
    """Workers have another working folder. What is no path is left alone."""
    return os.path.abspath(path) if isinstance(path, str | os.PathLike) and not is_url(path) else path
