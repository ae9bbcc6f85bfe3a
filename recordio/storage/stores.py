"""Object stores through obstore: the few requests that we make, and what their errors mean."""

import errno
import functools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast
from urllib.parse import unquote, urlsplit

from recordio.errors import RecordIOError
from recordio.storage import relay
from recordio.storage.files import Options, is_web

try:
    from obstore import exceptions
    from obstore.store import HTTPStore, from_url
except ModuleNotFoundError as error:
    raise RecordIOError("URLs need the extra `cloud`: run `pip install obstore`") from error

_SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss", "http", "https")
_OUR_OPTIONS = ("cache_dir", "cache_bytes")
_MXNET_VARIABLES = {
    "S3_ACCESS_KEY_ID": "access_key_id",
    "S3_SECRET_ACCESS_KEY": "secret_access_key",
    "S3_REGION": "region",
    "S3_ENDPOINT": "endpoint",
}
_PART_BYTES, _MAX_PARTS = 1 << 23, 9000  # S3 allows 10,000 parts.
_BODY_ATTEMPTS = 4
_FIRST_PROCESS = os.getpid()
_clients: dict[str, Any] = {}

Function = TypeVar("Function", bound=Callable[..., Any])


class Version(NamedTuple):
    """What tells one content of an object from the next."""

    size: int
    etag: str | None
    modified: str | None  # Only where there is no ETag, as a copy may keep the tag and not the time.

    @classmethod
    def of(cls, found: Any) -> "Version":
        return cls(found["size"], found["e_tag"], None if found["e_tag"] else str(found["last_modified"]))


def _request(function: Function) -> Function:
    """Make a call safe after a fork, and its errors, which come after obstore's retries, name the URL."""

    @functools.wraps(function)
    def request(url: str, *arguments: Any) -> Any:
        if os.getpid() != _FIRST_PROCESS:
            return relay.call(request, (url, *arguments))
        try:
            return function(url, *arguments)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object", url) from None
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
            raise PermissionError(errno.EACCES, "The store refuses; check the credentials", url) from None
        except exceptions.PreconditionError:
            raise _changed(url) from None
        except exceptions.UnknownConfigurationKeyError as error:
            raise ValueError(f"storage_options: {_summary(error)}") from None
        except exceptions.BaseError as error:
            raise RecordIOError(f"{url}: {_summary(error)}") from error

    return cast(Function, request)


@_request
def head(url: str, options: Options) -> Version:
    store, name = _connect(url, options)
    return Version.of(store.head(name))


@_request
def get(url: str, options: Options, version: Version, start: int, end: int) -> Any:
    """A buffer with a range of that version of the object."""
    store, name = _connect(url, options)
    conditions: dict[str, Any] = {} if end - start == version.size else {"range": (start, end)}
    if version.etag and not version.etag.startswith("W/"):  # A weak tag never satisfies If-Match.
        conditions["if_match"] = version.etag
    # obstore retries requests, but takes up a broken body again only where there is an ETag.
    for attempts_left in reversed(range(1 if version.etag else _BODY_ATTEMPTS)):
        reply = store.get(name, options=conditions)
        if Version.of(reply.meta) != version:
            raise _changed(url)
        try:
            data = reply.bytes()
            break
        except exceptions.GenericError:
            if not attempts_left:
                raise
    if len(data) != end - start:
        raise RecordIOError(f"{url}: the server sent {len(data):,} bytes for a range of {end - start:,}")
    return data


@_request
def put(url: str, options: Options, content: bytes | BinaryIO) -> None:
    store, name = _connect(url, options, uploading=True)
    size = 0
    if not isinstance(content, bytes):
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
    store.put(name, content, chunk_size=max(_PART_BYTES, size // _MAX_PARTS + 1), max_concurrency=6)


@_request
def delete(url: str, options: Options) -> None:
    store, name = _connect(url, options)
    with suppress(FileNotFoundError):
        store.delete(name)


def _connect(url: str, options: Options, *, uploading: bool = False) -> tuple[Any, str]:
    """The client for a URL's bucket or host, and the object's name in it."""
    scheme, _, rest = url.partition("://")
    host, _, name = rest.partition("/")
    scheme = scheme.lower()
    if scheme not in _SCHEMES:
        raise ValueError(f"{url}: only s3://, gs://, az://, http:// and https:// URLs can be opened")
    root = f"{scheme}://{host}"
    if is_web(url):
        parts = urlsplit(url)
        root, name = parts._replace(path="/", fragment="").geturl(), unquote(parts.path[1:])
    config = {key: value for key, value in (options or {}).items() if key not in _OUR_OPTIONS}
    client_options: Any = dict(config.pop("client_options", {}))
    if scheme.startswith("s3") and not config:
        config = {option: os.environ[name] for name, option in _MXNET_VARIABLES.items() if name in os.environ}
        if "://" not in config.get("endpoint", "://"):
            config["endpoint"] = "https://" + config["endpoint"]
    variables = [
        (name, os.environ[name]) for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))
    ]
    endpoints = [root, *(value for key, value in [*config.items(), *variables] if "endpoint" in key.lower())]
    if any(str(endpoint).startswith("http://") for endpoint in endpoints):
        client_options.setdefault("allow_http", True)
    if uploading:
        client_options.setdefault("timeout", "15m")  # obstore's 30 s would fail a part on a slow uplink.
    identity = repr((root, config, client_options, variables))
    if identity not in _clients:
        config["client_options"] = client_options
        if is_web(url):  # `from_url` would take some hosts for S3 or Azure, and look for credentials.
            _clients[identity] = HTTPStore(
                root, **{key: config.get(key) for key in ("client_options", "retry_config")}
            )
        else:
            _clients[identity] = from_url(root, **config)
    return _clients[identity], name


def _changed(url: str) -> RecordIOError:
    return RecordIOError(f"{url} changed while it was open; open it again")


def _summary(error: Exception) -> str:
    first = str(error).partition("\n")[0]
    if "Range request not supported" in first:
        return "the server does not answer range requests; download the file instead"
    return first + " (timed out)" * ("TimedOut" in str(error))


@_request
def expand(url: str, options: Options) -> tuple[list[str], bool]:
    """The URLs that an object's name, a glob or a folder stands for, and whether it is a folder."""
    if is_web(url):  # Plain HTTP cannot list.
        return [url], False
    store, name = _connect(url, options)
    root, literal = url.removesuffix(name).rstrip("/"), re.split(r"[*?[]", name)[0]
    if name and not name.endswith("/") and _exists(store, name):
        return [url], False
    if literal == name:
        listed = store.list_with_delimiter(name.rstrip("/") or None)["objects"]
        return [f"{root}/{item['path']}" for item in listed], bool(listed)
    folder = literal.rpartition("/")[0] or None
    is_deep = "/" in name[len(literal) :] or "**" in name
    listed = store.list(folder).collect() if is_deep else store.list_with_delimiter(folder)["objects"]
    pattern = name.split("/")
    return [f"{root}/{item['path']}" for item in listed if _matches(item["path"].split("/"), pattern)], False


def _exists(store: Any, name: str) -> bool:
    try:
        found = store.head(name)
    except FileNotFoundError:
        return False
    # Some stores answer for a folder as for an empty object.
    return bool(found["size"] or not store.list_with_delimiter(name)["objects"])


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """As `glob` does: `*` stays within a folder, and `**` is any number of folders."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(parts[at:], pattern[1:]) for at in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
