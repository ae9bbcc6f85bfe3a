"""The few requests that we make of a store or a web server: each on the pool, and retried."""

import contextlib
import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, BinaryIO, TypeVar

from recordio.errors import RecordIOError
from recordio.storage import pool, system
from recordio.storage.base import is_web
from recordio.storage.options import Options, StorageOptions
from recordio.storage.replies import Transient, Version
from recordio.storage.retries import Retries
from recordio.storage.settings import PREFIXES

Result = TypeVar("Result")

_WHOLE_BYTES = 1 << 23  # Anything longer is uploaded in parts.
_LOST_SECRETS = "A pickle leaves out the secrets of storage_options: give them in the environment."
_answered: set[str] = set()


class Object:
    """What a URL names, whether or not it exists."""

    def __init__(self, url: str, options: Options) -> None:
        self.url, self.options = url, StorageOptions.of(options)
        if not is_web(url) and url.partition("://")[0].lower() not in PREFIXES:
            raise ValueError(f"{url}: only s3://, gs://, az://, http:// and https:// URLs can be opened")
        self._retries = Retries.of(self.options.get("retry_config"))
        self._by_process: dict[int, Any] = {}
        # Now, as a fork during an import on one of the pool's threads would leave the import locked.
        self._backend_class()

    def __reduce__(self) -> tuple[Any, ...]:
        return Object, (self.url, self.options)

    def head(self) -> Version:
        return self._request(lambda backend: backend.head())

    def read_into(self, version: Version, start: int, out: memoryview) -> None:
        """Fill `out` from that version of the object."""
        self._request(lambda backend: backend.read_into(version, start, out), has_answered=True)

    def list(self, folder: str, *, deep: bool = False) -> list[str]:
        """The names in a folder of this object's bucket."""
        return self._request(lambda backend: backend.list(folder, deep))

    def put(self, content: bytes | BinaryIO) -> None:
        if not isinstance(content, bytes) and os.fstat(content.fileno()).st_size <= _WHOLE_BYTES:
            content = system.pread(content.fileno(), _WHOLE_BYTES, 0)
        if isinstance(content, bytes):
            self._request(lambda backend: backend.put(content))
            return
        try:
            pool.call(lambda: self._backend().put_parts(content, self._retries))
        except Transient as error:
            raise RecordIOError(f"{self.url}: {error}") from None

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._request(lambda backend: backend.delete())

    def _request(self, attempt: Callable[[Any], Result], has_answered: bool = False) -> Result:
        def retrying() -> Result:
            backend = self._backend()
            is_known = has_answered or backend.store in _answered
            try:
                result = self._retries.run(self.url, lambda: attempt(backend), has_answered=is_known)
            except (FileNotFoundError, PermissionError):
                _answered.add(backend.store)
                raise
            _answered.add(backend.store)
            return result

        try:
            return pool.call(retrying)
        except (PermissionError, RecordIOError) as error:
            if self.options.lost_secrets:
                error.add_note(_LOST_SECRETS)
            raise

    def _backend(self) -> Any:
        if (backend := self._by_process.get(pid := os.getpid())) is None:
            backend = self._by_process.setdefault(pid, self._backend_class()(self.url, self.options))
        return backend

    def _backend_class(self) -> Any:
        try:
            if is_web(self.url):
                from recordio.storage.web import WebObject

                return WebObject
            from recordio.storage.buckets import BucketObject

            return BucketObject
        except ModuleNotFoundError as error:
            raise RecordIOError(f"URLs need the extra `cloud`: run `pip install {error.name}`") from error


def expand(url: str, options: Options) -> tuple[list[str], bool]:
    """The URLs that an object's name, a glob or a folder stands for, and whether it is a folder."""
    if is_web(url):  # Plain HTTP cannot list.
        return [url], False
    target, name = Object(url, options), url.partition("://")[2].partition("/")[2]
    root, literal = url.removesuffix(name).rstrip("/"), re.split(r"[*?[]", name)[0]
    if name and not name.endswith("/") and _exists(target, name):
        return [url], False
    if "*" not in name:  # A folder may be called `run[1]`.
        listed = target.list(name.rstrip("/"))
        if listed or literal == name:
            return [f"{root}/{path}" for path in listed], bool(listed)
    listed = target.list(literal.rpartition("/")[0], deep="/" in name[len(literal) :] or "**" in name)
    paths = [tuple(path.split("/")) for path in listed]
    existing = {path[: at + 1] for path in paths for at in range(len(path))}
    return ["/".join((root, *path)) for path in paths if _matches(path, 0, name.split("/"), existing)], False


def _exists(target: Object, name: str) -> bool:
    try:
        size = target.head().size
    except (FileNotFoundError, PermissionError):  # S3 says 403 to whoever may list only some folders.
        return False
    # Some stores answer for a folder as for an empty object.
    with contextlib.suppress(PermissionError):
        return bool(size or not target.list(name))
    return True


def _matches(path: tuple[str, ...], at: int, pattern: list[str], existing: set[tuple[str, ...]]) -> bool:
    """As on a disk: `*` stays in a folder, `**` is any folders, and a name that exists is itself."""
    if at == len(path) or not pattern:
        return at == len(path) and not pattern
    first, *rest = pattern
    if first == "**":
        return not rest or any(_matches(path, later, rest, existing) for later in range(at, len(path)))
    fits = path[at] == first if (*path[:at], first) in existing else fnmatchcase(path[at], first)
    return fits and _matches(path, at + 1, rest, existing)
