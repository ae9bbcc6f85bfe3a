"""Runs the application on uvicorn, until it is told to stop."""

import errno
import signal
import socket
from collections.abc import Callable, Iterable
from typing import Any

from recordio.images import kernels
from recordio.loading.client import TOKEN_VARIABLE, Token
from recordio.service.app import create_app
from recordio.service.connections import Server
from recordio.service.guard import is_loopback

_SHUTDOWN_SECONDS = 10
_BACKLOG = 4096


def run(
    folder: str,
    host: str,
    port: int,
    *,
    announce: Callable[[str], None],
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    certificate: str | None = None,
    key: str | None = None,
    **options: Any,
) -> None:
    """`announce` gets the URL. On SIGINT or SIGTERM, the requests under way are finished first."""
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if not is_loopback(str(address[0])):
        if not Token(token).reveal():
            raise ValueError(
                f"{host} can be reached from other machines, so it needs a token: set {TOKEN_VARIABLE}"
            )
        allowed_hosts = [*allowed_hosts, socket.gethostname()]
    app = create_app(folder, token=token, allowed_hosts=[host, *allowed_hosts], **options)
    with _listen(address, family) as listener:
        server = Server(
            app,
            listener,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        # Compile the image kernels before serving, or the first request would time out meanwhile.
        kernels.expect(images=2**31, nbytes=0)
        for number in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises the signal again once it has stopped, but a stop on request is no failure.
            signal.signal(number, server.handle_exit)
        shown = f"[{host}]" if ":" in host else host
        announce(f"{'https' if certificate else 'http'}://{shown}:{listener.getsockname()[1]}")
        server.run()


def _listen(address: Any, family: socket.AddressFamily) -> socket.socket:
    try:
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        reason = "this port is in use. Choose another with --port, or 0 for a free one"
        raise OSError(error.errno, reason, f"{address[0]}:{address[1]}") from None
