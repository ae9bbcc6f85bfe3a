"""Which servers a loader asks, and the token that it shows them."""

import os
import re
from dataclasses import dataclass, field
from multiprocessing.context import get_spawning_popen
from typing import Any, Self
from urllib.parse import urlsplit

TOKEN_VARIABLE = "RECORDIO_TOKEN"


class Token:
    """A secret that is in no repr, and in no pickle except one that starts a child process."""

    def __init__(self, value: str | None = None) -> None:
        self._value = value

    def reveal(self) -> str | None:
        given = os.environ.get(TOKEN_VARIABLE, "") if self._value is None else self._value
        # A token that was read from a file ends with a newline.
        if not isinstance(given, str) or not re.fullmatch(r"[!-~]*", given.strip()):
            raise ValueError("a token is text of printable ASCII, with no spaces")
        return given.strip() or None

    def __repr__(self) -> str:
        return "Token(...)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Token, (self._value if get_spawning_popen() else None,)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@dataclass(frozen=True)
class Service:
    """Which servers to ask, and how. `timeout` is the most seconds that one batch may take."""

    urls: tuple[str, ...]
    token: Token = field(default_factory=Token)
    timeout: float = 30
    ca_file: str | None = None

    @classmethod
    def of(
        cls, service: Any, token: str | None = None, timeout: float | None = None, ca_file: Any = None
    ) -> Self:
        urls = [service] if isinstance(service, str) else list(service)
        if not urls:
            raise ValueError("service is a server's URL, or a list of one at least")
        if timeout is not None and not 0 < timeout < 1e6:
            raise ValueError(f"timeout is a number of seconds above 0, not {timeout!r}")
        checked = tuple(dict.fromkeys(map(_checked_url, urls)))
        return cls(checked, Token(token), timeout or cls.timeout, ca_file and os.fspath(ca_file))

    @property
    def options(self) -> dict[str, Any]:
        return {"service": list(self.urls), "timeout": self.timeout, "ca_file": self.ca_file}


def _checked_url(url: str) -> str:
    # No message quotes the URL, as a token may have been put in it.
    parts = urlsplit(url if isinstance(url, str) else "")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(f"a server's URL has no user or query: give token=, or set {TOKEN_VARIABLE}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("service is a URL such as 'http://127.0.0.1:8000', or a list of them")
    return parts._replace(path=parts.path.rstrip("/")).geturl()
