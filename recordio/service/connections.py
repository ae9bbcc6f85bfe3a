"""Accepts connections for uvicorn, and drops those whose client stalls.

uvicorn alone would accept until no descriptor is left, and wait for ever for a request's head.
"""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from recordio.limits import MAX_SERVED_CONNECTIONS, MAX_SERVED_HEADER_BYTES
from recordio.loading import wire
from recordio.service.app import CLIENT_TIMEOUT_SECONDS
from recordio.storage.system import descriptor_limit

# A client's time starts again whenever this much has moved, so a slow link is kept and a trickle is not.
_PROGRESS_BYTES = 1 << 20
# When others need its place, a client has only this long to send, or to read. Dropping a reader wastes work.
_SEND_GRACE_SECONDS, _READ_GRACE_SECONDS = 0.25, 5.0
# For the event loop, the listener, imports and the like.
_SPARE_DESCRIPTORS = 32
_POLL_SECONDS = 0.01

_log = logging.getLogger("recordio.service")


def _max_connections() -> int:
    """Data files have half of the process's descriptors, and connections most of the other half."""
    half = descriptor_limit() // 2
    return min(max(half - _SPARE_DESCRIPTORS, half // 4), MAX_SERVED_CONNECTIONS)


class _Connection:
    """Whether the server is waiting for this client, and since when."""

    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.requests = 0
        self.closed = asyncio.Event()
        self.waiting_since: float | None = time.monotonic()
        self.grace = _SEND_GRACE_SECONDS

    def waited(self, now: float) -> float:
        return 0 if self.waiting_since is None else now - self.waiting_since

    @contextlib.contextmanager
    def waiting(self, since: float, grace: float) -> Iterator[None]:
        self.waiting_since, self.grace = since, grace
        try:
            yield
        finally:
            self.waiting_since = None

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        self.requests, self.waiting_since = self.requests + 1, None
        try:
            yield
        finally:
            self.requests -= 1
            if not self.requests:  # A pipelined request may have begun.
                self.waiting_since, self.grace = time.monotonic(), _SEND_GRACE_SECONDS


class _Protocol(HttpToolsProtocol):
    """Reports the connection's end, and limits the headers, which httptools would collect without end."""

    _header_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_SERVED_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the headers are over the limit of {MAX_SERVED_HEADER_BYTES:,} bytes")

    def on_body(self, body: bytes) -> None:
        self._header_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state["connection"].closed.set()


class Server(uvicorn.Server):
    """Runs `app` on `listener`. The options are those of `uvicorn.Config`."""

    def __init__(self, app: ASGIApp, listener: socket.socket, **options: Any) -> None:
        super().__init__(
            uvicorn.Config(
                self._handle,
                interface="asgi3",
                ws="none",
                timeout_keep_alive=CLIENT_TIMEOUT_SECONDS,
                **options,
            )
        )
        self.config.load()
        self._app, self._listener, self._max_connections = app, listener, _max_connections()
        self._connections: set[_Connection] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._accepting = asyncio.create_task(self._accept())
        self._sweeping = asyncio.create_task(self._drop_timed_out())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        # An idle client has nothing to finish, and may never answer TLS's goodbye.
        for connection in list(self._connections):
            if not connection.requests and connection.waited(time.monotonic()) > _READ_GRACE_SECONDS:
                self._drop(connection)
        await super().shutdown(sockets=[self._listener])

    async def _accept(self) -> None:
        """While every place is taken by a client at work, the next ones wait in the kernel's queue."""
        self._listener.setblocking(False)
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except ConnectionError:
                continue
            except OSError as error:
                _log.warning("cannot accept a connection: %s", error)
                await asyncio.sleep(1)
                continue
            while self._is_full() and not self._drop_longest_stalled(self._connections):
                await asyncio.sleep(_POLL_SECONDS)
            self._connections.add(connection := _Connection())
            connection.task = asyncio.create_task(self._hold(sock, connection))

    async def _hold(self, sock: socket.socket, connection: _Connection) -> None:
        """Lasts as long as the connection, from before TLS's handshake. Cancelling it drops the client."""
        protocol = _Protocol(self.config, self.server_state, self.lifespan.state | {"connection": connection})
        try:
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol, sock, ssl=self.config.ssl
            )
            try:
                await connection.closed.wait()
            finally:
                transport.abort()
        except OSError:
            pass  # The handshake failed, which the client can see for itself.
        finally:
            self._connections.discard(connection)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The application, with a note of each time that it waits for the client."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        connection: _Connection = scope["state"]["connection"]
        since, moved = time.monotonic(), 0

        def count(nbytes: int) -> None:
            nonlocal since, moved
            moved += nbytes
            if moved >= _PROGRESS_BYTES:
                since, moved = time.monotonic(), 0

        async def timed_receive() -> Message:
            with connection.waiting(since, _SEND_GRACE_SECONDS):
                message = await receive()
            count(len(message.get("body", b"")))
            return message

        async def timed_send(message: Message) -> None:
            nonlocal since
            if message["type"] == "http.response.start":
                since = time.monotonic()
                self._make_room(message)
            for part in _split(message):
                with connection.waiting(since, _READ_GRACE_SECONDS):
                    await send(part)
                count(len(part.get("body", b"")))

        with connection.serving():
            await self._app(scope, timed_receive, timed_send)

    def _make_room(self, response_start: Message) -> None:
        if response_start["status"] == wire.BUSY:
            self._drop_longest_stalled({each for each in self._connections if each.requests})
        if self._is_full():
            # Clients then take turns, and none is cut off as it sends its next request.
            response_start["headers"] = [*response_start["headers"], (b"connection", b"close")]

    def _is_full(self) -> bool:
        return len(self._connections) >= self._max_connections

    def _drop_longest_stalled(self, connections: set[_Connection]) -> bool:
        now = time.monotonic()
        stalled = [each for each in connections if each.waited(now) > each.grace]
        if stalled:
            self._drop(max(stalled, key=lambda each: each.waited(now) - each.grace))
        return bool(stalled)

    async def _drop_timed_out(self) -> None:
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            for connection in [
                each for each in self._connections if each.waited(now) > CLIENT_TIMEOUT_SECONDS
            ]:
                self._drop(connection)

    def _drop(self, connection: _Connection) -> None:
        self._connections.discard(connection)
        connection.task.cancel()


def _split(message: Message) -> Iterator[Message]:
    """A large body in parts, without copying. uvicorn takes each only when the one before has left."""
    body = memoryview(message.get("body", b""))
    while len(body) > _PROGRESS_BYTES:
        yield {**message, "body": body[:_PROGRESS_BYTES], "more_body": True}
        body = body[_PROGRESS_BYTES:]
        message = {**message, "body": body}
    yield message
