"""Credentials that expire, and the profiles in `~/.aws`.

Providers are called here and not by obstore, so that a forked process can use one that cannot be pickled.
"""

import os
import time
import weakref
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from recordio import workers
from recordio.errors import RecordIOError

_MARGIN = timedelta(minutes=5)
# botocore renews credentials well before they expire, if it is asked.
_ASK_BOTOCORE_EVERY = timedelta(minutes=2)
_AWS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}

Provider = Callable[[], dict[str, Any]]
_lock = workers.Lock()
_by_provider: "weakref.WeakValueDictionary[int, Credentials]" = weakref.WeakValueDictionary()


class Credentials:
    """A provider's latest answer."""

    def __init__(self, provider: Provider) -> None:
        self._provider, self._lock = provider, workers.Lock()
        self._values: dict[str, Any] = {}
        self._renew_at = self._expires = 0.0

    @classmethod
    def of(cls, provider: Provider) -> "Credentials":
        """The same for all the files that have this provider."""
        with _lock:
            return _by_provider.setdefault(id(provider), cls(provider))

    def current(self) -> dict[str, Any]:
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    self._renew()
                except Exception:
                    if time.time() >= self._expires:
                        raise
                    # The old ones still work, so the provider has time to recover.
                    self._renew_at = (time.time() + self._expires) / 2
            return self._values

    def _renew(self) -> None:
        values = dict(self._provider())
        expiry, now = values.pop("expires_at", None), time.time()
        self._values, self._expires = values, expiry.timestamp() if expiry else float("inf")
        margin = getattr(self._provider, "refresh_threshold", _MARGIN).total_seconds()
        self._renew_at = max(self._expires - margin, (now + self._expires) / 2)


class Profile(NamedTuple):
    region: str | None = None
    endpoint: str | None = None
    root_certificate: str | None = None
    provider: Provider | None = None


def aws_profile(name: str | None, *, with_keys: bool) -> Profile:
    """The named profile, else that of AWS_PROFILE, else the default one if there is one."""
    name = name or os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE")
    paths = [Path(os.path.expanduser(os.environ.get(*pair))) for pair in _AWS_FILES.items()]
    files = tuple((path, path.stat().st_mtime_ns) for path in paths if os.access(path, os.R_OK))
    if not files and not name:
        return Profile()
    with _lock:
        return _read_profile(name, with_keys, files, os.getpid())


@lru_cache(maxsize=16)
def _read_profile(name: str | None, with_keys: bool, *_when: object) -> Profile:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    found: Any = None

    def provide() -> dict[str, Any]:
        try:
            keys = found.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise RecordIOError(f"the AWS profile {name or 'default'}: {error}") from None
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + _ASK_BOTOCORE_EVERY,
        }

    try:
        session = Session(profile=name)
        config = session.get_scoped_config()
        if with_keys:
            chain = session.get_component("credential_provider")
            for source in ("env", "container-role", "iam-role"):  # obstore has these itself.
                chain.remove(source)
            found = chain.load_credentials()
    except BotoCoreError as error:
        raise ValueError(f"the AWS profile {name or 'default'}: {error}") from None
    service = session.full_config.get("services", {}).get(config.get("services"), {}).get("s3", {})
    bundle = config.get("ca_bundle") and Path(config["ca_bundle"]).expanduser().read_text()
    endpoint = service.get("endpoint_url") or config.get("endpoint_url")
    return Profile(config.get("region"), endpoint, bundle, provide if found else None)
