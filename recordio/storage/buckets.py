"""Objects in S3, Google's and Azure's stores, through obstore. Each method is one attempt."""

import io
import os
import re
import sys
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from recordio import workers
from recordio.errors import RecordIOError
from recordio.storage import descriptors, pool, relay, replies, settings, system
from recordio.storage.credentials import Credentials
from recordio.storage.options import StorageOptions
from recordio.storage.replies import Transient, Unreachable, Version
from recordio.storage.retries import Retries

# The process in which obstore may be used. In a fork of one that used it, a request hangs, and can crash the
# parent, whose event queue the two share. The fork may have come before this module was imported.
_SAFE_PROCESS = None if "obstore" in sys.modules and system.was_forked() else os.getpid()

from obstore import exceptions  # noqa: E402
from obstore.store import from_url  # noqa: E402

_PART_BYTES = 1 << 23
_MAX_PARTS = 9000  # S3 allows 10,000.
_PARTS_AT_ONCE = 6
# By default obstore allows a whole request 30 s, which fails a long one on a slow link.
_READING, _WRITING = {"timeout": "15m", "read_timeout": "30s"}, {"timeout": "15m"}
_ONCE = Retries(max_retries=0)


class Client(NamedTuple):
    """All that tells one obstore client from another."""

    settings: settings.Settings
    credentials: dict[str, Any] | None
    timeouts: dict[str, str]
    retries: Retries


class BucketObject:
    def __init__(self, url: str, options: StorageOptions) -> None:
        scheme, _, rest = url.partition("://")
        bucket, _, self.name = rest.partition("/")
        self.url = url
        self._settings, provider = settings.resolve(f"{scheme.lower()}://{bucket}", options)
        self._credentials = Credentials.of(provider) if provider else None
        self.store = self._settings.root

    def head(self) -> Version:
        return self._request(_head, self.name)

    def read_into(self, version: Version, start: int, out: memoryview) -> None:
        out[:] = memoryview(self._request(_get, self.name, self.url, version, start, start + len(out)))

    def list(self, folder: str, deep: bool) -> list[str]:
        """The names in a folder of this object's bucket."""
        return self._request(_list, folder or None, deep)

    def put(self, content: bytes) -> None:
        self._request(_put, self.name, content, timeouts=_WRITING)

    def put_parts(self, file: BinaryIO, retries: Retries) -> None:
        """Here obstore retries, so that a failure costs one part and not the whole."""
        self._request(_put_parts, self.name, file, timeouts=_WRITING, retries=retries)

    def delete(self) -> None:
        self._request(_delete, self.name)

    def _request(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        timeouts: dict[str, str] = _READING,
        retries: Retries = _ONCE,
    ) -> Any:
        keys = self._credentials.current() if self._credentials else None
        client = Client(self._settings, keys, timeouts, retries)
        if os.getpid() == _SAFE_PROCESS:
            return _perform(self.url, client, function, *arguments)
        return relay.call(_perform, (self.url, client, function, *arguments))


def _perform(url: str, client: Client, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(pool.client(repr(client), lambda: _connect(client)), *arguments)
    except FileNotFoundError:
        raise replies.error_for(url, 404, "") from None
    except exceptions.UnknownConfigurationKeyError as error:
        raise ValueError(f"storage_options: {_summary(error)}") from None
    except exceptions.BaseError as error:
        raise _meaning(url, error) from None


def _meaning(url: str, error: Exception) -> Exception:
    """obstore has one class for most failures, so the text must tell those that may pass."""
    text, summary = str(error), _summary(error)
    status = re.search(r"status code: (\d{3})", summary)
    if re.search(
        "<Code>(RequestTimeout|SlowDown|InternalError)<", text
    ):  # S3 sends these with 400 or 200 too.
        return Transient(summary)
    if status:
        return replies.error_for(url, int(status[1]), summary)
    if isinstance(error, exceptions.PreconditionError):
        return replies.changed(url)
    if "Range request not supported" in summary:
        return RecordIOError(f"{url}: {replies.NO_RANGES}")
    if "InvalidCertificate" in text:
        return RecordIOError(f"{url}: the store's certificate is not trusted")
    if "HTTP error" in summary and "builder error" not in summary:
        return (
            Unreachable(summary) if "kind: Connect," in text or "ConnectError" in text else Transient(summary)
        )
    return RecordIOError(f"{url}: {summary}")


def _summary(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(": ") + " (timed out)" * ("TimedOut" in str(error))


def _connect(client: Client) -> Any:
    root, config, given, _ = client.settings
    keys = client.credentials
    options = {"pool_max_idle_per_host": str(descriptors.most_requests())}
    options |= given if "timeout" in given else client.timeouts | given
    more: dict[str, Any] = {"client_options": options, "retry_config": client.retries.as_config()}
    if keys:
        more["credential_provider"] = lambda: keys | {"expires_at": None}
    return from_url(root, **more, **config)


def _version(found: Any) -> Version:
    return Version.of(found["size"], found["e_tag"], found["last_modified"])


def _head(store: Any, name: str) -> Version:
    return _version(store.head(name))


def _get(store: Any, name: str, url: str, version: Version, start: int, end: int) -> Any:
    conditions: dict[str, Any] = {} if end - start == version.size else {"range": (start, end)}
    if version.if_match:
        conditions["if_match"] = version.if_match
    reply = store.get(name, options=conditions)
    if _version(reply.meta) != version:
        raise replies.changed(url)
    if len(data := reply.bytes()) != end - start:
        raise Transient(f"the server sent {len(data):,} bytes for a range of {end - start:,}")
    return data


def _list(store: Any, folder: str | None, deep: bool) -> list[str]:
    listed = store.list(folder).collect() if deep else store.list_with_delimiter(folder)["objects"]
    return [item["path"] for item in listed]


def _put(store: Any, name: str, content: bytes) -> None:
    store.put(name, content, use_multipart=False)


def _put_parts(store: Any, name: str, file: io.FileIO) -> None:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    part_bytes = max(_PART_BYTES, size // _MAX_PARTS + 1)
    store.put(name, _WhileWanted(file), chunk_size=part_bytes, max_concurrency=_PARTS_AT_ONCE)


def _delete(store: Any, name: str) -> None:
    store.delete(name)


class _WhileWanted:
    """A file that ends an upload once nobody waits for it."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int = -1) -> bytes:
        workers.check_cancelled()
        return self._file.read(size)
