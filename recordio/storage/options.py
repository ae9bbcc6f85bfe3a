"""`storage_options`, held so that their secrets reach worker processes but no checkpoint or log."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

Options = Mapping[str, Any] | None

# What obstore takes in `client_options`.
CLIENT_OPTIONS = frozenset(
    """allow_http allow_invalid_certificates connect_timeout default_content_type default_headers http1_only
    http2_keep_alive_interval http2_keep_alive_timeout http2_keep_alive_while_idle http2_max_frame_size
    http2_only pool_idle_timeout pool_max_idle_per_host proxy_ca_certificate proxy_excludes proxy_url
    randomize_addresses read_timeout root_certificate timeout user_agent""".split()  # noqa: SIM905
)
_SECRET = re.compile(r"key|secret|token|password|sas|credential_provider|headers", re.IGNORECASE)
_NAMES_A_SECRET = re.compile(r"(_file|_url|_enabled|kms_key_id)$", re.IGNORECASE)
_LOGIN = re.compile(r"^(\w+://)?[^/]*@")
_sending = ContextVar("sending", default=False)


class StorageOptions(Mapping[str, Any]):
    """A pickle leaves the secrets out, unless `multiprocessing` makes it or `sending_secrets` is in force."""

    def __init__(self, options: Mapping[str, Any], lost_secrets: bool = False) -> None:
        self._options, self.lost_secrets = dict(options), lost_secrets

    @classmethod
    def of(cls, options: Options) -> "StorageOptions":
        """What to keep in place of the options that a user gave."""
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options is a dict, not a {type(options).__name__}")
        return options if isinstance(options, cls) else cls(options or {})

    def __getitem__(self, name: str) -> Any:
        return self._options[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)

    def __repr__(self) -> str:
        return f"StorageOptions({_without_secrets(self._options)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        if _sending.get():
            return _reduce_whole(self)
        public = _without_secrets(self._options)
        return StorageOptions, (public, self.lost_secrets or public != self._options)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@contextlib.contextmanager
def sending_secrets() -> Iterator[None]:
    """What this thread pickles meanwhile goes to another process of the job, and keeps its secrets."""
    token = _sending.set(True)
    try:
        yield
    finally:
        _sending.reset(token)


def is_true(value: object) -> bool:
    """A switch as obstore reads it, which may be text from the environment."""
    return str(value).lower() in ("1", "true", "on", "yes", "y")


def _reduce_whole(options: StorageOptions) -> tuple[Any, ...]:
    return StorageOptions, (dict(options), options.lost_secrets)


def _without_secrets(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {
            name: _without_secrets(item, name)
            for name, item in value.items()
            if not _SECRET.search(name) or _NAMES_A_SECRET.search(name)
        }
    is_address = isinstance(value, str) and re.search("url|endpoint", name, re.IGNORECASE)
    return _LOGIN.sub(r"\1", value) if is_address else value


ForkingPickler.register(StorageOptions, _reduce_whole)
