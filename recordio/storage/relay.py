"""Requests to object stores on behalf of a forked process.

obstore's threads do not survive a fork, after which its calls hang. So a fork, such as a worker of
PyTorch's DataLoader, starts one fresh interpreter and hands it each call over a socket pair of their own.
"""

import contextlib
import io
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from recordio.errors import RecordIOError
from recordio.workers import ordered_map

_THREADS = 64
_helpers: dict[int, socket.socket] = {}  # By process. A helper ends when its socket closes.
_processes: list[subprocess.Popen[bytes]] = []


def call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """`function(*arguments)` in this process's helper. The last argument may be an open file."""
    ours, theirs = socket.socketpair()
    fds = [theirs.fileno()]
    if isinstance(arguments[-1], io.FileIO):
        fds.append(arguments[-1].fileno())
        arguments = arguments[:-1]
    try:
        with Connection(ours.detach()) as connection:
            with theirs:
                socket.send_fds(_helper(), [b"."], fds)
            connection.send((function, arguments))
            result, error = connection.recv()
    except (EOFError, ConnectionError):
        _helpers.pop(os.getpid(), None)
        raise RecordIOError(f"{arguments[0]}: the process that makes this fork's requests has died") from None
    if error:
        raise error
    return result


def _helper() -> socket.socket:
    if os.getpid() not in _helpers:
        ours, theirs = socket.socketpair()
        if _helpers.setdefault(os.getpid(), ours) is not ours:  # Another thread was first.
            ours.close()
        else:
            code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve()"
            # In a session of its own, so that Ctrl-C reaches only its owner.
            _processes.append(
                subprocess.Popen([sys.executable, "-c", code], stdin=theirs.fileno(), start_new_session=True)
            )
        theirs.close()
    return _helpers[os.getpid()]


def serve() -> None:
    control = socket.socket(fileno=0)

    def calls() -> Iterator[list[int]]:
        while fds := socket.recv_fds(control, 1, 2)[1]:
            yield fds
        os._exit(0)  # Nobody waits for what is still under way.

    for _ in ordered_map(_answer, calls(), _THREADS, ahead=64 * _THREADS):
        pass


def _answer(fds: list[int]) -> None:
    with contextlib.suppress(EOFError, ConnectionError), Connection(fds[0]) as connection:
        try:
            function, arguments = connection.recv()
            connection.send((function(*arguments, *map(io.FileIO, fds[1:])), None))
        except Exception as error:
            connection.send((None, error))
