"""The process's one pool of threads for requests, and the clients whose sockets they use.

Every request is made on one of these threads. That bounds how many are under way, and leaves whoever waits
for a stalled one free to be interrupted or cancelled.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, partial
from typing import Any, TypeVar

from recordio import workers
from recordio.storage import descriptors

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread = threading.local()
_lock = workers.Lock()
_clients: dict[int, OrderedDict[Hashable, Any]] = {}  # By process, as a fork must not touch its parent's.


def overlap(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`function` of each item in order, where the calls wait on requests. They may use `overlap` in turn."""
    job = partial(_on_pool, function)
    if getattr(_thread, "pid", None) == os.getpid():
        return iter(workers.share(job, list(items)))
    with _lock:
        return _pool(os.getpid()).map(job, items)


def call(function: Callable[[], Result]) -> Result:
    [result] = overlap(lambda _: function(), [None])
    return result


def client(name: Hashable, make: Callable[[], Result]) -> Result:
    """The process's client of that name. The least recently used is dropped, and its sockets with it."""
    with _lock:
        clients = _clients.setdefault(os.getpid(), OrderedDict())
        if name not in clients:
            clients[name] = make()
            while len(clients) > descriptors.most_clients():
                clients.popitem(last=False)
        clients.move_to_end(name)
        return clients[name]


@cache
def _pool(pid: int) -> workers.Pool:
    return workers.Pool(descriptors.most_requests())


def _on_pool(function: Callable[[Item], Result], item: Item) -> Result:
    _thread.pid = os.getpid()
    return function(item)
