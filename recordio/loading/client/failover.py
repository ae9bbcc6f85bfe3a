"""Spreads requests over servers that stand in for one another, and moves on from those that fail."""

import math
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from recordio import workers
from recordio.errors import RecordIOError
from recordio.loading import wire
from recordio.loading.client.endpoint import Endpoint, Refused
from recordio.loading.client.settings import Service

# A request goes to another server after this many seconds, or this many usual waits if that is longer.
_STALL_SECONDS, _STALL_FACTOR = 3.0, 4
_PROBE_SECONDS = 0.25
# How long a server that failed is avoided.
_MIN_BACKOFF, _MAX_BACKOFF = 0.05, 10.0
# How long a request waits once every server has failed it.
_MIN_PAUSE, _MAX_PAUSE = 0.05, 1.0

# Asks one server, within so many seconds.
Request = Callable[[Endpoint, float], Any]


class ServiceTimeout(RecordIOError):
    """No server answered within `timeout`."""


@dataclass(eq=False)
class _Server:
    endpoint: Endpoint
    under_way: int = 0
    # Above 0 after a failure. It then gets no work until it answers a probe, unless all the others fail too.
    backoff: float = 0.0
    next_probe: float = 0.0
    trouble: str = "not asked in time"


class Servers:
    """Requests share only what they learn about the servers. Each ends by itself, or when it is cancelled."""

    def __init__(self, service: Service) -> None:
        self._timeout, self._usual_seconds = service.timeout, 0.0
        self._lock = workers.Lock()
        self._servers = [_Server(Endpoint(url, service)) for url in service.urls]

    def ask_each(self, request: Request) -> dict[str, Any]:
        """The answers of all that answer soon, by URL. It is an error if none does."""
        deadline = time.monotonic() + self._timeout
        timeout = self._first_timeout()

        def attempt(server: _Server) -> tuple[_Server, Any]:
            return server, self._attempt(self._choose([server], 0), request, timeout)

        results = dict(workers.ordered_map(attempt, self._servers, len(self._servers)))
        answers = {
            server.endpoint.url: got for server, got in results.items() if not isinstance(got, Exception)
        }
        if answers:
            return answers
        if not any(isinstance(got, TimeoutError) or _status(got) == wire.BUSY for got in results.values()):
            raise RecordIOError(f"no server can be reached. {self._troubles()}")
        return dict([self._ask(request, 0, deadline)])

    def ask(self, request: Request, turn: int) -> Any:
        """Requests with the same `turn` go to one server, unless it lags, so that it can share the work."""
        return self._ask(request, turn, time.monotonic() + self._timeout)[1]

    def close(self) -> None:
        for server in self._servers:
            server.endpoint.close()

    def _ask(self, request: Request, turn: int, deadline: float) -> tuple[str, Any]:
        timeout, pause = self._first_timeout(), _MIN_PAUSE
        while time.monotonic() < deadline:
            untried, faults = list(self._servers), 0
            while untried and time.monotonic() < deadline:
                workers.check_cancelled()
                self._probe(untried)
                server = self._choose(untried, turn)
                got = self._attempt(server, request, max(0.01, min(timeout, deadline - time.monotonic())))
                if not isinstance(got, Exception):
                    return server.endpoint.url, got
                untried.remove(server)
                faults += _status(got) == wire.FAULT
            if faults == len(self._servers):
                raise RecordIOError(f"every server failed to make a batch. {self._troubles()}")
            workers.pause(min(pause, deadline - time.monotonic()))
            timeout, pause = 2 * timeout, min(2 * pause, _MAX_PAUSE)
        raise ServiceTimeout(
            f"no server gave an answer within timeout={self._timeout:g} seconds. {self._troubles()}"
        )

    def _first_timeout(self) -> float:
        """Leaves time to ask even a lone server again: the fault may be one connection's or one replica's."""
        stall = max(_STALL_SECONDS, _STALL_FACTOR * self._usual_seconds)
        return min(stall if len(self._servers) > 1 else math.inf, self._timeout / 3)

    def _probe(self, servers: list[_Server]) -> None:
        """Take back a server whose backoff is over, if it is healthy again."""
        for server in servers if len(self._servers) > 1 else ():
            with self._lock:
                if not server.backoff or time.monotonic() < server.next_probe:
                    continue
                server.next_probe = time.monotonic() + 2 * _PROBE_SECONDS  # No other thread need probe it.
            if server.endpoint.is_healthy(_PROBE_SECONDS):
                server.backoff = 0
            else:
                self._back_off(server, _PROBE_SECONDS)
            return  # One at a time, or many stalled servers would use up the request's own time.

    def _choose(self, servers: list[_Server], turn: int) -> _Server:
        """Counts the request as under way there, until `_attempt` has ended."""
        with self._lock:
            servers = [server for server in servers if not server.backoff] or servers
            chosen, least_busy = servers[turn % len(servers)], min(servers, key=lambda each: each.under_way)
            if chosen.under_way > least_busy.under_way + 1:
                chosen = least_busy
            chosen.under_way += 1
        return chosen

    def _attempt(self, server: _Server, request: Request, timeout: float) -> Any:
        """The answer, or a failure that another server might not share. Any other failure is raised."""
        began = time.monotonic()
        try:
            answer = request(server.endpoint, timeout)
        except (Refused, OSError) as failure:
            if isinstance(failure, Refused) and failure.status < wire.FAULT:
                raise failure.error from None
            server.trouble = _explained(failure).removeprefix(f"{server.endpoint.url}: ")
            self._back_off(server, time.monotonic() - began)
            # Its traceback, and those of its causes, would hold a half-read batch until a garbage collection.
            failure.__context__ = None
            return failure.with_traceback(None)
        finally:
            with self._lock:
                server.under_way -= 1
        server.backoff = 0
        self._usual_seconds = (3 * self._usual_seconds + time.monotonic() - began) / 4
        return answer

    def _back_off(self, server: _Server, wasted_seconds: float) -> None:
        with self._lock:
            server.backoff = min(max(2 * server.backoff, _MIN_BACKOFF, 4 * wasted_seconds), _MAX_BACKOFF)
            server.next_probe = time.monotonic() + server.backoff

    def _troubles(self) -> str:
        return "; ".join(f"{server.endpoint.url}: {server.trouble}" for server in self._servers)


def _status(failure: Exception) -> int | None:
    return failure.status if isinstance(failure, Refused) else None


def _explained(failure: Exception) -> str:
    if isinstance(failure, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({failure.verify_message}); see ca_file="
    return "it stalled" if isinstance(failure, TimeoutError) else str(failure)
