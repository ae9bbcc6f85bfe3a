"""Requests to one server, over urllib3's pool of keep-alive connections."""

import contextlib
import http.client
import io
import queue
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast
from urllib.parse import urlsplit

import numpy as np
import urllib3

from recordio import workers
from recordio.errors import RecordIOError
from recordio.loading import wire
from recordio.loading.client.settings import Service

_MAX_ERROR_BYTES = 1 << 16
_BAD_GATEWAY = 502
# How soon a thread that waits for a reply notices that its loader was closed.
_POLL_SECONDS = 0.1


class Refused(Exception):
    """The server answered, but not with what was asked for."""

    def __init__(self, status: int, error: Exception) -> None:
        super().__init__(str(error))
        self.status, self.error = status, error


class Endpoint:
    """Follows no redirect and uses no proxy, so the token goes nowhere else."""

    def __init__(self, url: str, service: Service) -> None:
        self.url, parts = url, urlsplit(url)
        self._prefix, self._headers = parts.path, {"Content-Type": wire.MEDIA_TYPE}
        if token := service.token.reveal():
            self._headers["Authorization"] = f"Bearer {token}"
        host = parts.hostname or ""
        if parts.scheme == "https":
            tls = ssl.create_default_context(cafile=service.ca_file)
            self._new_pool: Callable[[], _Pool] = partial(_SecurePool, host, parts.port, ssl_context=tls)
        else:
            self._new_pool = partial(_Pool, host, parts.port)
        self._pool = self._new_pool()

    def ask(self, path: str, request: Any, timeout: float, empty: Callable[..., np.ndarray]) -> Any:
        """Raises `Refused`, or OSError if the server is gone or takes over `timeout` seconds."""
        with self._request("POST", path, b"".join(wire.frame(request)), timeout) as reply:
            if reply.status == 200 and reply.headers.get("Content-Type") == wire.MEDIA_TYPE:
                size = reply.length_remaining or 0
                # Not urllib3's `readinto`, which would copy every byte once more.
                body = cast(_Connection, reply.connection).response
                value = wire.read_frame(body.readinto, size, size, empty)
                reply.release_conn()
                return value
            error = wire.error_from_reply(reply.read(_MAX_ERROR_BYTES), self.url)
        if error is None:
            # A proxy may answer for a replica that it has lost, so another try may do better.
            status = reply.status if reply.status == wire.BUSY else _BAD_GATEWAY
            raise Refused(
                status, RecordIOError(f"HTTP status {reply.status}, and not from a recordio server")
            )
        raise Refused(reply.status, error)

    def is_healthy(self, timeout: float) -> bool:
        with contextlib.suppress(OSError), self._request("GET", "/healthz", None, timeout) as reply:
            reply.read(_MAX_ERROR_BYTES)
            return reply.status == 200
        return False

    def close(self) -> None:
        """Close the connections. A later request opens a new one."""
        pool, self._pool = self._pool, self._new_pool()
        pool.close()

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: bytes | None, timeout: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        try:
            # A reply that is read to its end, or released, leaves its connection in the pool.
            with self._pool.urlopen(
                method,
                self._prefix + path,
                body,
                self._headers,
                retries=False,
                redirect=False,
                timeout=urllib3.Timeout(total=timeout),
                preload_content=False,
                decode_content=False,
            ) as reply:
                yield reply
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise _as_os_error(error) from None


class _DeadlineReader(io.RawIOBase):
    """A socket's timeout starts again with each byte. This reader's does not, and it can be cancelled."""

    def __init__(self, sock: socket.socket, file: io.BufferedIOBase) -> None:
        # The socket stays open for as long as its `file` does, even if the reply says "Connection: close".
        self._sock, self._file = sock, file
        self._deadline = time.monotonic() + (sock.gettimeout() or 0)
        sock.settimeout(_POLL_SECONDS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while time.monotonic() < self._deadline:
            workers.check_cancelled()
            with contextlib.suppress(TimeoutError):
                return self._sock.recv_into(buffer)
        raise TimeoutError

    def close(self) -> None:
        self._file.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_DeadlineReader(sock, self.fp))


class _Connection(urllib3.connection.HTTPConnection):
    def response_class(self, *arguments: Any, **options: Any) -> _Response:  # type: ignore[override]
        """Keeps the standard library's response, which urllib3 wraps."""
        self.response = _Response(*arguments, **options)
        return self.response


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection

    @staticmethod
    def QueueCls(maxsize: int) -> Any:  # type: ignore[override]
        """Keeps every connection. The usual queue has a lock, which a fork could inherit held."""
        return queue.SimpleQueue()


class _SecurePool(urllib3.HTTPSConnectionPool, _Pool):
    class ConnectionCls(urllib3.connection.HTTPSConnection, _Connection):
        pass


def _as_os_error(error: Exception) -> OSError:
    """The socket's own error, which urllib3 wraps: a timeout, a refusal or a certificate's."""
    for cause in (error.__cause__, *error.args):
        if isinstance(cause, OSError):
            return cause.with_traceback(None)
    if isinstance(error, urllib3.exceptions.ReadTimeoutError):
        return TimeoutError()
    return ConnectionError(f"its reply is broken ({error!r})")
