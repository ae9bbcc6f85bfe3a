"""Requests to buckets on behalf of a forked process.

obstore's threads do not survive a fork, and it cannot start others. So a fork, such as a worker of
PyTorch's DataLoader, starts one fresh interpreter and hands it each call over a socket pair of their own.
"""

import contextlib
import io
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from recordio import workers
from recordio.storage import descriptors
from recordio.storage.replies import Transient

_POLL_SECONDS = 0.1
_lock = workers.Lock()
# By process. A helper ends when its socket closes.
_helpers: dict[int, tuple[socket.socket, subprocess.Popen[bytes]]] = {}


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
            while not connection.poll(_POLL_SECONDS):
                workers.check_cancelled()
            result, error = connection.recv()
    except (EOFError, OSError) as failure:
        raise Transient(f"the process that makes this fork's requests has failed: {failure!r}") from None
    if error:
        raise error
    return result


def _helper() -> socket.socket:
    with _lock:
        control, process = _helpers.get(os.getpid(), (None, None))
        if control and process and process.poll() is None:
            return control
        if control:
            control.close()
        control, theirs = socket.socketpair()
        code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve()"
        with theirs:  # In a session of its own, so that Ctrl-C reaches only its owner.
            process = subprocess.Popen(
                [sys.executable, "-c", code], stdin=theirs.fileno(), start_new_session=True
            )
        _helpers[os.getpid()] = control, process
        return control


def serve() -> None:
    control, threads = socket.socket(fileno=0), workers.Pool(descriptors.most_requests())
    while fds := socket.recv_fds(control, 1, 2)[1]:
        threads.submit(_answer, fds)
    os._exit(0)  # Nobody waits for what is still under way.


def _answer(fds: list[int]) -> None:
    files = [io.FileIO(fd) for fd in fds[1:]]
    with contextlib.suppress(EOFError, ConnectionError), Connection(fds[0]) as connection:
        try:
            function, arguments = connection.recv()
            if not connection.poll():  # Or the caller has hung up while this waited for a thread.
                connection.send((function(*arguments, *files), None))
        except Exception as error:
            connection.send((None, error))
    for file in files:
        file.close()
