"""Datasets, the service and the packer on a Ray cluster, whose every node must see the files."""

import contextlib
import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from recordio import limits, packing
from recordio.arguments import at_least
from recordio.batch import DataBatch
from recordio.errors import RecordIOError
from recordio.images import kernels
from recordio.loading.client import Token
from recordio.loading.collate import NoOpCollate
from recordio.loading.iterator import RecordIter
from recordio.packing.engine import Summary
from recordio.records.listing import UNFINISHED, list_files
from recordio.records.names import Names
from recordio.records.transaction import Transaction
from recordio.storage import pool, system
from recordio.storage.files import is_url, open_optional
from recordio.storage.options import sending_secrets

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
        self._epoch = at_least("epoch", epoch, 0)
        batches = RecordIter(source, collate=NoOpCollate, last_batch="partial", epoch=epoch, **options)
        self._steps, self._batch_size = len(batches), batches.batch_size
        # Ray answers count() from this. Skipped records are not known yet, and samplers may give short steps.
        steps_are_full = batches.options["on_error"] == "raise" and batches.options["sampler"] is None
        self._rows = batches.schedule.size if steps_are_full else None
        # The loader holds the index, so it is stored once, and each node fetches it once.
        with sending_secrets():
            self._loader = ray.put(batches)

    def get_name(self) -> str:
        return "RecordIO"

    def estimate_inmemory_data_size(self) -> int:
        if not self._steps:
            return 0
        first = next(ray.get(self._loader).batches(self._epoch, slice(1)))
        values = [value for column in _columns(first).values() for value in column]
        sizes = (
            len(value) if isinstance(value, str | bytes) else np.asarray(value).nbytes for value in values
        )
        return sum(sizes) * self._steps

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        tasks, count = [], max(1, min(parallelism, self._steps))
        for first, end in pairwise(self._steps * at // count for at in range(count + 1)):
            rows = self._rows and min(end * self._batch_size, self._rows) - first * self._batch_size
            facts = BlockMetadata(num_rows=rows, size_bytes=None, input_files=None, exec_stats=None)
            blocks = partial(_blocks, self._loader, self._epoch, slice(first, end))
            tasks.append(ray.data.ReadTask(blocks, facts))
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
    existing = _existing_shards(stem, paths, options.get("storage_options"))
    if in_the_way := sorted(set(existing) - set(paths if options.get("overwrite") else ())):
        advice = "remove it" if in_the_way[0] not in paths else "pass overwrite=True to replace it"
        raise RecordIOError(f"{in_the_way[0]} exists already; {advice}")
    options = {"threads": 1} | {
        name: _absolute(value) if name in ("root", "labels", "classes") else value
        for name, value in options.items()
    }
    # A task whose node is lost is run again, and may find its own shard in the object store.
    options |= {"overwrite": True, "num_parts": shards}
    task = ray.remote(num_cpus=options["threads"] or 1)(_attempt)
    sources = [_absolute(each) for each in (source if isinstance(source, list | tuple) else [source])]
    with sending_secrets():
        running = [
            task.remote(_pack_shard, sources, path, stem, options | {"part_index": at})
            for at, path in enumerate(paths)
        ]
    try:
        summaries = ray.get(running)
    except BaseException as error:
        finished = _stop(running, paths)
        # Bad input must be mended, which moves the samples of every shard.
        is_bad_input = isinstance(error, RecordIOError | ValueError)
        if is_url(stem):
            error.add_note(f"The shards {stem}-* are incomplete: pack them again with overwrite=True.")
        elif finished and not existing and not is_bad_input:
            _publish(finished)
            missing = [at for at, path in enumerate(paths) if path not in finished]
            error.add_note(
                f"The finished shards {stem}-* are kept. Those with part_index {missing} are missing."
            )
        _remove_attempts(stem)
        raise
    if not is_url(stem):
        # Old shards beside new ones would read as a dataset with some samples twice.
        marks = [Path(path + UNFINISHED) for path in paths]
        for mark in marks if existing else ():
            mark.write_text("recordio.ray.pack has not finished replacing these shards.\n")
        _publish(dict(zip(paths, summaries, strict=True)))
        for mark in filter(Path.exists, marks):
            system.unlink(mark)
        _remove_attempts(stem)
    return summaries


class _SendingBytes:
    """A replica's replies are pickled on their way to the proxy, which a memoryview cannot be."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_bytes(message: dict[str, Any]) -> None:
            await send(message | {"body": bytes(message["body"])} if "body" in message else message)

        await self._app(scope, receive, send_bytes)


def _blocks(loader: "ray.ObjectRef[RecordIter]", epoch: int, steps: slice) -> Iterator[Any]:
    for batch in ray.get(loader).batches(epoch, steps):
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


def _attempt(
    pack_shard: Callable[..., Summary], sources: list[str], path: str, stem: str, options: dict[str, Any]
) -> Summary:
    """On a disk, write under a hidden name of this attempt's own.

    On NFS a lost node's lock outlives it, and a node that is only cut off from Ray goes on writing.
    """
    name = path if is_url(path) else f"{_attempts(stem)}{secrets.token_hex(8)}.rec"
    return pack_shard(sources, name, options)


def _attempts(stem: str) -> str:
    folder, name = os.path.split(stem)
    return os.path.join(folder, f".{name}.attempt-")


def _stop(running: list[Any], paths: list[str]) -> dict[str, Summary]:
    """Cancel the tasks, and give the shards of those that had finished."""
    # Ray 2.61 can abort the program if a task is cancelled just as it is given to a worker. That happens when
    # another task ends, as one has now, so wait a moment and begin with those at the back of the queue.
    _, unfinished = ray.wait(running, num_returns=len(running), timeout=1, fetch_local=False)
    for reference in reversed(unfinished):
        ray.cancel(reference)
    ray.wait(running, num_returns=len(running), fetch_local=False)
    finished = {}
    for path, reference in zip(paths, running, strict=True):
        with contextlib.suppress(ray.exceptions.RayError):
            finished[path] = ray.get(reference)
    return finished


def _publish(finished: dict[str, Summary]) -> None:
    """Give each attempt its shard's name. One that cannot have it stays, and holds up no other."""
    errors = []
    for path, summary in finished.items():
        try:
            with contextlib.closing(Transaction(path)) as transaction:
                for attempt, name in zip(Names.of(summary.path)[:3], transaction.names, strict=False):
                    staged = transaction.stage(name).name
                    shutil.copymode(staged, attempt)
                    system.replace(attempt, staged)
                transaction.commit()
            summary.path = path
        except (RecordIOError, OSError) as error:
            error.add_note(f"That shard was packed as {summary.path}. The others are in place.")
            errors.append(error)
    if errors:
        raise errors[0]


def _remove_attempts(stem: str) -> None:
    for name in glob.glob(glob.escape(_attempts(stem)) + "*") if not is_url(stem) else ():
        with contextlib.suppress(OSError):
            (shutil.rmtree if os.path.isdir(name) else os.unlink)(name)


def _existing_shards(stem: str, planned: list[str], storage_options: Any) -> list[str]:
    folder, name = os.path.split(stem)
    try:
        return list_files(f"{folder}/{glob.escape(name)}-[0-9]*-of-[0-9]*.rec", storage_options).files
    except FileNotFoundError:
        return []
    except PermissionError:  # Writing needs no right to list.
        found = pool.overlap(partial(open_optional, storage_options=storage_options), planned)
        return [file.path for file in found if file]


def _absolute(path: Any) -> Any:
    """Workers have another working folder. What is no path is left alone."""
    return os.path.abspath(path) if isinstance(path, str | os.PathLike) and not is_url(path) else path
