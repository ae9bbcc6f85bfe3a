"""Files on a web server, through urllib3, which sends a URL as it is written and tells of redirects."""

import contextlib
import re
import ssl
import time
import urllib.request
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from recordio import workers
from recordio.errors import RecordIOError
from recordio.storage import descriptors, pool, replies
from recordio.storage.options import CLIENT_OPTIONS, is_true
from recordio.storage.replies import Transient, Unreachable, Version

_MOST_REDIRECTS = 10
_STEP = 1 << 18  # Of a body: small enough to stay in the CPU's cache on its way to the caller's buffer.
_MOST_DRAINED = 1 << 16
# A redirect's target that fails is asked for again, but no more often than this.
_KEEP_FAILING_TARGET_SECONDS = 10
_PRIVATE_HEADERS = ("authorization", "cookie")
_UNITS = {
    "nsec|ns": 1e-9,
    "usec|us": 1e-6,
    "msec|ms": 1e-3,
    "seconds?|secs?|s": 1,
    "minutes?|mins?|m": 60,
    "hours?|hrs?|h": 3600,
    "days?|d": 86_400,
    "weeks?|w": 604_800,
    "months?|M": 2_630_016,
    "years?|y": 31_557_600,
}


class WebObject:
    """Remembers where redirects led, until that place refuses, as a signed URL does once it has expired."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self.store = url, _origin(url)
        self._options = given = dict(options.get("client_options") or {})
        if unknown := given.keys() - CLIENT_OPTIONS:
            raise ValueError(f"storage_options: client_options has no {min(unknown)!r}")
        self._timeout = urllib3.Timeout(
            connect=_seconds(given.get("connect_timeout", "5s")),
            read=_seconds(given.get("read_timeout", given.get("timeout", "30s"))),
        )
        self._headers = {"User-Agent": given.get("user_agent", "recordio"), **_login(url, "basic_auth")}
        self._headers |= given.get("default_headers", {})
        self._routes: dict[str, tuple[Any, ...]] = {}
        self._target: str | None = None
        self._resolved_at, self._resolving = 0.0, workers.Lock()

    def head(self) -> Version:
        with self._exchange("HEAD", {}) as reply:
            return self._version(reply, reply.headers.get("Content-Length"))

    def read_into(self, version: Version, start: int, out: memoryview) -> None:
        wanted = f"{start}-{start + len(out) - 1}"
        headers = {} if len(out) == version.size else {"Range": f"bytes={wanted}"}
        if version.if_match:
            headers["If-Match"] = version.if_match
        with self._exchange("GET", headers) as reply:
            size = reply.headers.get("Content-Length", str(version.size))
            if "Range" in headers:
                if reply.status != 206:
                    raise RecordIOError(f"{self.url}: {replies.NO_RANGES}")
                sent, _, size = reply.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
            if self._version(reply, str(version.size) if size == "*" else size) != version:
                raise replies.changed(self.url)
            if "Range" in headers and sent != wanted:
                raise RecordIOError(f"{self.url}: the server sent bytes {sent} when asked for {wanted}")
            while len(out):
                workers.check_cancelled()
                if not (data := reply.read(min(_STEP, len(out)))):
                    raise Transient("the reply was cut short")
                out[: len(data)] = data
                out = out[len(data) :]
            if reply.read(1):
                raise RecordIOError(f"{self.url}: the server sent more bytes than were asked for")

    def _version(self, reply: BaseHTTPResponse, size: str | None) -> Version:
        if not (size or "").isdecimal():
            raise RecordIOError(f"{self.url}: the server does not tell the file's size; download it instead")
        return Version.of(int(size or 0), reply.headers.get("ETag"), reply.headers.get("Last-Modified"))

    @contextlib.contextmanager
    def _exchange(self, method: str, headers: dict[str, str]) -> Iterator[BaseHTTPResponse]:
        try:
            with _translating(self.url), _finishing(self._ask(method, headers)) as reply:
                if reply.status >= 300:
                    raise self._error(reply)
                yield reply
        except Transient:
            if time.monotonic() > self._resolved_at + _KEEP_FAILING_TARGET_SECONDS:
                self._target = None if self._target != self.url else self.url
            raise

    def _error(self, reply: BaseHTTPResponse) -> Exception:
        wait = 0.0
        with contextlib.suppress(exceptions.InvalidHeader):
            wait = urllib3.Retry().get_retry_after(reply) or 0
        return replies.error_for(self.url, reply.status, f"HTTP status {reply.status} {reply.reason}", wait)

    def _ask(self, method: str, headers: dict[str, str]) -> BaseHTTPResponse:
        while True:
            if target := self._target:
                reply = self._send(method, target, headers)
                is_refused = target != self.url and reply.status in (400, 401, 403, 404, 410)
                if not is_refused and not reply.get_redirect_location():
                    return reply
                _finish(reply)
            # One thread asks, and the others use its answer.
            with self._resolving:
                if self._target in (target, None):
                    workers.check_cancelled()
                    return self._follow(method, headers)

    def _follow(self, method: str, headers: dict[str, str]) -> BaseHTTPResponse:
        url, self._target = self.url, None
        for _ in range(_MOST_REDIRECTS + 1):
            reply = self._send(method, url, headers)
            if not (location := reply.get_redirect_location()):
                if reply.status < 300:
                    self._target, self._resolved_at = url, time.monotonic()
                return reply
            _finish(reply)
            url = urljoin(url, location)
            is_downgrade = self.store.startswith("https") and not _origin(url).startswith("https")
            if is_downgrade and not is_true(self._options.get("allow_http")):
                raise RecordIOError(
                    f"{self.url} redirects to plain HTTP; allow_http in client_options allows it"
                )
        raise RecordIOError(f"{self.url} redirects more than {_MOST_REDIRECTS} times")

    def _send(self, method: str, url: str, headers: dict[str, str]) -> BaseHTTPResponse:
        origin = _origin(url)
        ours = self._headers.items()
        headers = headers | {
            name: value
            for name, value in ours
            if origin == self.store or name.lower() not in _PRIVATE_HEADERS
        }
        if origin not in self._routes:
            self._routes[origin] = _route(origin, self._options)
        route = self._routes[origin]
        return pool.client(route, lambda: _manager(*route)).urlopen(
            method,
            url.partition("#")[0],
            headers=headers,
            timeout=self._timeout,
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"


def _login(url: str, kind: str) -> dict[str, str]:
    """The header for the user and password in a URL."""
    parts = urlsplit(url)
    login = parts.username and f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    given: dict[str, Any] = {kind: login}
    return urllib3.make_headers(**given)


def _route(origin: str, options: Mapping[str, Any]) -> tuple[Any, ...]:
    """The arguments of `_manager`."""
    scheme, _, host = origin.partition("://")
    proxies = urllib.request.getproxies_environment()
    if options.get("proxy_url"):
        proxies = {"all": options["proxy_url"], "no": options.get("proxy_excludes", "")}
    is_direct = urllib.request.proxy_bypass_environment(host, proxies)  # type: ignore[attr-defined]
    proxy = None if is_direct else proxies.get(scheme) or proxies.get("all")
    roots = tuple(filter(None, map(options.get, ("root_certificate", "proxy_ca_certificate"))))
    return origin, proxy, roots, not is_true(options.get("allow_invalid_certificates"))


def _manager(
    origin: str, proxy: str | None, roots: tuple[str | bytes, ...], verify: bool
) -> urllib3.PoolManager:
    settings: dict[str, Any] = {"maxsize": descriptors.most_requests()}
    if origin.startswith("https") or (proxy or "").startswith("https"):
        # One for all connections, as loading the system's certificates takes tens of milliseconds.
        settings["ssl_context"] = context = ssl.create_default_context()
        for root in roots:
            context.load_verify_locations(cadata=root if isinstance(root, str) else root.decode())
        if not verify:
            context.check_hostname, settings["cert_reqs"] = False, ssl.CERT_NONE
    if proxy is None:
        return urllib3.PoolManager(**settings)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    settings["proxy_ssl_context"] = settings.get("ssl_context")
    return urllib3.ProxyManager(proxy, proxy_headers=_login(proxy, "proxy_basic_auth"), **settings)


@contextlib.contextmanager
def _translating(url: str) -> Iterator[None]:
    try:
        yield
    except exceptions.LocationValueError as error:
        raise ValueError(f"{url}: {error}") from None
    except exceptions.HTTPError as error:
        cause = error.original_error if isinstance(error, exceptions.ProxyError) else error
        if any(isinstance(each, ssl.SSLCertVerificationError) for each in cause.args):
            raise RecordIOError(f"{url}: {cause}") from None
        # A refused connection and an unknown name are kinds of ConnectTimeoutError.
        is_unreachable = isinstance(error, exceptions.ConnectTimeoutError | exceptions.ProxyError)
        raise (Unreachable if is_unreachable else Transient)(str(error)) from None


@contextlib.contextmanager
def _finishing(reply: BaseHTTPResponse) -> Iterator[BaseHTTPResponse]:
    try:
        yield reply
    finally:
        _finish(reply)


def _finish(reply: BaseHTTPResponse) -> None:
    """Give the connection back, for use again if little of the reply is left."""
    if reply.length_remaining is not None and reply.length_remaining <= _MOST_DRAINED:
        reply.drain_conn()
    else:
        reply.close()
    reply.release_conn()


def _seconds(duration: str | timedelta) -> float:
    """A duration as obstore takes it, such as "1min 30s"."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    spans = re.findall(r"([\d.]+)\s*([A-Za-z]+)", str(duration))
    seconds = [
        float(n) * size for n, unit in spans for name, size in _UNITS.items() if re.fullmatch(name, unit)
    ]
    if not spans or len(seconds) < len(spans):
        raise ValueError(f'storage_options: a timeout is a timedelta or text such as "30s", not {duration!r}')
    return sum(seconds)
