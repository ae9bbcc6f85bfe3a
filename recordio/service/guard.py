"""Who may ask: the token, and the checks that keep other sites' pages out."""

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.requests import Request

from recordio.loading.client import TOKEN_VARIABLE
from recordio.service.refusals import Refusal


class Guard:
    def __init__(self, token: str | None, hosts: Iterable[str]) -> None:
        # Digests are compared, so that the time does not even tell the token's length.
        self._digest = token and _digest(f"Bearer {token}")
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    def check(self, request: Request, public: bool) -> None:
        """A `public` path tells nothing about the data, and needs no token."""
        headers = request.headers
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            raise _forbidden(f"this server does not answer to {host!r}; start it with --allow-host")
        origin = headers.get("origin", f"http://{host}").lower()
        # A browser sends no origin for an image or a script, but says here whose page asks.
        embedded = not public and headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if origin not in (f"http://{host}", f"https://{host}") or embedded:
            raise _forbidden("requests from another origin are refused")
        if public:
            return
        if not self._digest:
            if request.client and not is_loopback(request.client.host):
                raise _forbidden("a server without a token answers only its own machine")
        elif not hmac.compare_digest(self._digest, _digest(headers.get("authorization", ""))):
            message = f"the token is missing or wrong; give token=, or set {TOKEN_VARIABLE}"
            raise Refusal(401, message, PermissionError)

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if "@" in host or "/" in host:
                return False
            # Another site can point its own name at us (DNS rebinding), but not an IP address.
            return name in self._hosts or ipaddress.ip_address(name).is_loopback or bool(self._digest)
        except ValueError:
            return False


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _forbidden(message: str) -> Refusal:
    return Refusal(403, message, PermissionError)
