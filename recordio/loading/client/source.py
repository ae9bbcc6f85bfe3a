"""A source of batches that asks servers for rendered steps, and collates them as a local loader would."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from recordio.buffers import BufferPool
from recordio.errors import RecordIOError
from recordio.images import kernels
from recordio.loading import requests, wire
from recordio.loading.client.endpoint import Endpoint, Refused
from recordio.loading.client.failover import Servers, ServiceTimeout
from recordio.loading.client.settings import Service
from recordio.loading.collator import RenderedStep
from recordio.loading.options import Options
from recordio.loading.prefetch import PREFETCH_BYTES, Run
from recordio.loading.stats import Stats
from recordio.order import Schedule
from recordio.sources.mix import Mix
from recordio.transforms.pipeline import Pipeline
from recordio.transforms.rendering import Output

_MAX_UNDER_WAY = 64


@dataclass(frozen=True)
class ServedDataset:
    """What the servers say of a dataset. Its samples stay with them."""

    # As a request has it: the names, or a Mix of names.
    names: Any
    samples: int
    kind: str
    fingerprint: str = field(repr=False)
    classes: list[str] | None = field(repr=False)
    schema: dict[str, Any] | None = field(repr=False)
    has_class_labels: bool = field(repr=False)
    # How its batches are made under the options that it was opened with.
    plan: dict[str, Any] = field(repr=False)

    @property
    def name(self) -> str:
        return _spelt(self.names)

    def __len__(self) -> int:
        return self.samples

    def close(self) -> None:
        pass


def open_served(source: Any, options: Options, opening: dict[str, Any], service: Service) -> ServedDataset:
    names = _names(source)
    request = {"dataset": names, "options": requests.options_to_data(options, opening)}
    servers = Servers(service)
    try:
        answers = servers.ask_each(lambda server, wait: server.ask(wire.DESCRIBE, request, wait, np.empty))
    finally:
        servers.close()
    if old := [url for url, answer in answers.items() if "counts" not in answer["plan"]]:
        raise RecordIOError(f"{old[0]} runs an earlier recordio than this client; upgrade the server")
    (first, said), *others = answers.items()
    for url, other in others:
        if any(other[name] != said[name] for name in ("fingerprint", "classes", "kind")):
            raise RecordIOError(
                f"the copy of {_spelt(names)} at {url} ({other['samples']} samples) differs from the one "
                f"at {first} ({said['samples']} samples); give every server the same files"
            )
    # A server that is down now may be back later, and is taken to be like the others.
    threads = sum(answer["threads"] for answer in answers.values()) * len(service.urls) // len(answers)
    facts = {name: said[name] for name in ("samples", *wire.FACTS)}
    return ServedDataset(names, **facts, plan=said["plan"] | {"threads": threads})


class Client:
    """`threads` is how many requests to keep under way. None is enough to keep the servers busy."""

    def __init__(
        self,
        dataset: ServedDataset,
        options: Options,
        opening: dict[str, Any],
        service: Service,
        threads: int | None,
        stats: Stats,
        pool: BufferPool,
    ) -> None:
        self._schedule_of = partial(options.schedule, **dataset.plan["counts"])
        self._schedule, self.fingerprint = self._schedule_of(), dataset.fingerprint
        self._dataset, self._service, self._stats = dataset, service, stats
        self._pool, plan = pool, dataset.plan
        output = Output(plan["channels_first"], plan["bgr"], plan["fit"] and tuple(plan["fit"]), pool=pool)
        self.pipeline = Pipeline(options.transform, output)
        self._steps_a_job: int = plan["steps"]
        job_bytes = self._steps_a_job * plan["step_bytes"] * (4 if self.pipeline.converts else 1)
        self._under_way = threads or min(
            plan["threads"] + len(service.urls), _MAX_UNDER_WAY, max(2, PREFETCH_BYTES // job_bytes)
        )
        self._options = self._short_options = requests.options_to_data(options, opening)
        if isinstance(options.weights, np.ndarray):
            self._short_options = self._options | {"weights": requests.weights_reference(options.weights)}
        self._servers, self._pid = Servers(service), os.getpid()

    def had_fingerprint(self, fingerprint: str) -> bool:
        return fingerprint == self.fingerprint

    def schedule_of(self, epoch: int) -> Schedule:
        return self._schedule_of(epoch=epoch)

    def order_checksum(self, epoch: int) -> None:
        return None

    def start(self, epoch: int, steps: range) -> Run:
        if self._pid != os.getpid():
            # A forked child must not use the connections that it shares with its parent.
            self._servers, self._pid = Servers(self._service), os.getpid()
        if self.pipeline.converts:
            kernels.expect(len(self._dataset), 0)
        return Run(partial(self._render, epoch, {}), self._steps_a_job, self._under_way, self._under_way)

    def _render(self, epoch: int, timed_out: dict[int, str], steps: Sequence[int]) -> list[RenderedStep]:
        # The iterator asks for failed steps again one by one, which must not wait out a second timeout.
        if message := timed_out.pop(steps[0], None):
            raise ServiceTimeout(message)
        request = {
            "dataset": self._dataset.names,
            "options": self._short_options,
            "fingerprint": self.fingerprint,
            "epoch": epoch,
            "steps": list(steps),
        }

        def ask(server: Endpoint, timeout: float) -> Any:
            try:
                return server.ask(wire.BATCHES, request, timeout, self._pool.empty)
            except Refused as refusal:
                if refusal.status != wire.WEIGHTS_UNKNOWN:
                    raise
            return server.ask(wire.BATCHES, request | {"options": self._options}, timeout, self._pool.empty)

        began = time.perf_counter()
        turn = steps[0] // (self._schedule.stride * self._steps_a_job) + self._schedule.part_index
        try:
            answer = self._servers.ask(ask, turn)
        except ServiceTimeout as error:
            if len(steps) > 1:
                timed_out[steps[0]] = str(error)
            raise
        waited = time.perf_counter() - began
        decoding = min(waited, answer["seconds"])
        self._stats.add_work(waited - decoding, decoding)
        return [wire.step_from_data(step, epoch) for step in answer["drafts"]]

    def close(self) -> None:
        self._servers.close()
        self._pool.clear()


def _names(source: Any) -> Any:
    if isinstance(source, ServedDataset):
        return source.names
    if isinstance(source, Mix):
        return {
            "sources": list(map(_names, source.sources)),
            "shares": source.shares,
            "length": source.length,
        }
    if not isinstance(source, str | os.PathLike | list | tuple):
        raise TypeError(
            f"with service=, the source names files under the server's folder, so it cannot be {source!r}"
        )
    names = source if isinstance(source, list | tuple) else [source]
    return tuple(map(requests.served_name, names))


def _spelt(names: Any) -> str:
    return " + ".join(map(_spelt, names["sources"])) if isinstance(names, dict) else ", ".join(names)
