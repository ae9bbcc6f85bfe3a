"""The ASGI application."""

import asyncio
import contextlib
import io
import logging
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recordio import limits
from recordio.arguments import at_least
from recordio.cores import default_threads
from recordio.errors import RecordIOError
from recordio.loading import wire
from recordio.loading.client import Token
from recordio.service import page
from recordio.service.folder import Folder
from recordio.service.guard import Guard
from recordio.service.jobs import Job, Jobs, Reply
from recordio.service.metrics import Metrics
from recordio.service.refusals import Refusal, limit, status_of
from recordio.service.scheduler import Scheduler

# The longest that the server waits for a client to send or to read.
CLIENT_TIMEOUT_SECONDS = 30

_log = logging.getLogger("recordio.service")
_PUBLIC = ("/healthz", *page.FILES)
_HEADERS = [
    (b"content-security-policy", page.POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def create_app(
    folder: str | os.PathLike[str],
    *,
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    threads: int | None = None,
    max_requests: int = limits.MAX_SERVED_REQUESTS,
    replicas: int = 1,
) -> Starlette:
    """Serve the datasets under `folder`. Without a token, or RECORDIO_TOKEN, only to this machine.

    `replicas` is how many such applications share one address, which tells clients how much to ask at once.
    """
    threads = default_threads() if threads is None else at_least("threads", threads, 1)
    service = _Service(Folder(folder), threads, at_least("max_requests", max_requests, 1), replicas)
    routes = [
        Route("/healthz", _healthy),
        Route("/metrics", service.show_metrics),
        Route(wire.DESCRIBE, service.describe, methods=["POST"]),
        Route(wire.BATCHES, service.batches, methods=["POST"]),
        *page.routes(service.folder, service.scheduler),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(_RequestMiddleware, Guard(Token(token).reveal(), allowed_hosts), service)],
        exception_handlers={HTTPException: _no_such_address},
        lifespan=service.lifespan,
    )


class _Service:
    def __init__(self, folder: Folder, threads: int, max_requests: int, replicas: int) -> None:
        self.folder, self.jobs, self.metrics = folder, Jobs(folder, threads), Metrics()
        self.scheduler, self._threads = Scheduler(threads, max_requests, self.metrics), threads * replicas

    @contextlib.asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        yield
        self.scheduler.close()

    async def show_metrics(self, request: Request) -> Response:
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def describe(self, request: Request) -> Response:
        _, job = await self._job(request, for_batches=False)
        return _FrameResponse(Reply(wire.frame(job.description | {"threads": self._threads})))

    async def batches(self, request: Request) -> Response:
        with self.metrics.seconds.time():
            asked, job = await self._job(request, for_batches=True)
            epoch, steps = asked.get("epoch"), asked.get("steps")
            job.check(epoch, steps)
            request.state.reservations.enter_context(
                self.scheduler.reserve(nbytes=len(steps) * job.step_bytes)
            )
            reply = await self.scheduler.shared(
                (weakref.ref(job), epoch, *steps), partial(job.reply, epoch, steps)
            )
        self.metrics.sent.inc(reply.samples)
        self.metrics.sent_bytes.inc(reply.nbytes)
        return _FrameResponse(reply)

    async def _job(self, request: Request, for_batches: bool) -> tuple[Any, Job]:
        if "content-length" not in request.headers:
            raise Refusal(411, "a request needs a Content-Length", ValueError)
        size = int(request.headers["content-length"])
        limit("the request's size in bytes", size, limits.MAX_SERVED_REQUEST_BYTES)
        request.state.reservations.enter_context(self.scheduler.reserve(nbytes=3 * size))
        try:
            async with asyncio.timeout(CLIENT_TIMEOUT_SECONDS):
                body = await request.body()
        except TimeoutError:
            raise Refusal(
                408, f"the request did not arrive within {CLIENT_TIMEOUT_SECONDS} seconds"
            ) from None

        def find() -> tuple[Any, Job]:
            asked = wire.read_frame(io.BytesIO(body).readinto, len(body), limits.MAX_SERVED_HEAD_BYTES)
            return asked, self.jobs.find(asked)

        return await self.scheduler.run(find, for_batches)


class _FrameResponse(Response):
    """Hands the arrays' own memory to the server, with no copy."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(None, headers={"content-length": str(reply.nbytes)}, media_type=wire.MEDIA_TYPE)
        self._pieces = reply.pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for piece in self._pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        # This send returns once the arrays have left, so their memory stays reserved until then.
        await send({"type": "http.response.body", "body": b""})


class _RequestMiddleware:
    """Checks who is asking, counts the request as under way, and turns its errors into JSON."""

    def __init__(self, app: ASGIApp, guard: Guard, service: _Service) -> None:
        self._app, self._guard, self._service = app, guard, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, answered = Request(scope), False
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))

        async def answer(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered, message["headers"] = True, [*message["headers"], *_HEADERS]
                self._service.metrics.requests.labels(message["status"]).inc()
            await send(message)

        try:
            self._guard.check(request, public=path in _PUBLIC)
            with contextlib.ExitStack() as request.state.reservations:
                if path not in (*_PUBLIC, "/metrics"):
                    request.state.reservations.enter_context(self._service.scheduler.reserve(requests=1))
                await self._app(scope, receive, answer)
        except ClientDisconnect:
            pass
        except Exception as error:
            if answered:
                raise
            await self._error_response(error)(scope, receive, answer)

    def _error_response(self, error: Exception) -> Callable[..., Awaitable[None]]:
        status = error.status if isinstance(error, Refusal) else status_of(error)
        if isinstance(error, Refusal):
            error = error.error
        elif status == 500:
            _log.error("a request failed", exc_info=error)
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            error = RecordIOError(f"the server failed ({cause}); see its log")
        headers = {401: {"www-authenticate": "Bearer"}, wire.BUSY: {"retry-after": "1"}}.get(status)
        return page.Json(wire.error_to_data(error, self._service.folder.hide), status, headers)


async def _healthy(request: Request) -> Response:
    return PlainTextResponse("ok\n")


async def _no_such_address(request: Request, error: Any) -> Response:
    known = (
        f"this server takes POST {wire.DESCRIBE} and {wire.BATCHES}. "
        "Does service= have a dataset's name after the address, or is the client of another version?"
    )
    raise Refusal(error.status_code, f"{error.detail}: {known}")
