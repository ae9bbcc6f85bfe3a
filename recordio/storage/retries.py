"""Trying a request again until a store's outage is over."""

import random
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from recordio.errors import RecordIOError
from recordio.storage.replies import Transient, Unreachable
from recordio.workers import pause

Result = TypeVar("Result")

# A store that has never answered and takes no connection is more likely misspelt than down.
_FIRST_CONTACT_SECONDS = 5
_random = random.SystemRandom()  # Leaves the program's seeded generator alone.


class Retries(NamedTuple):
    """The fields of obstore's `retry_config`. By default only time ends the retries."""

    max_retries: int = 1 << 30
    retry_timeout: timedelta = timedelta(minutes=3)
    init_backoff: timedelta = timedelta(milliseconds=100)
    max_backoff: timedelta = timedelta(seconds=15)
    base: float = 2

    @classmethod
    def of(cls, config: Mapping[str, Any] | None) -> "Retries":
        given = dict(config or {})
        given |= given.pop("backoff", {})
        for name, value in given.items():
            if name not in cls._fields:
                raise ValueError(f"storage_options: retry_config has no {name!r}")
            kind: Any = timedelta if isinstance(cls._field_defaults[name], timedelta) else int | float
            if not isinstance(value, kind):
                wanted = "timedelta" if kind is timedelta else "number"
                raise TypeError(f"storage_options: retry_config's {name} is a {wanted}, not {value!r}")
        return cls(**given)

    def as_config(self) -> dict[str, Any]:
        config = self._asdict()
        backoff = {name: config.pop(name) for name in ("init_backoff", "max_backoff", "base")}
        return config | {"backoff": backoff}

    def run(self, url: str, attempt: Callable[[], Result], *, has_answered: bool) -> Result:
        backoff, failing_since, retries = self.init_backoff.total_seconds(), None, 0
        while True:
            try:
                return attempt()
            except Transient as error:
                now, allowed = time.monotonic(), self.retry_timeout.total_seconds()
                if isinstance(error, Unreachable) and not has_answered:
                    allowed = min(allowed, _FIRST_CONTACT_SECONDS)
                failing_since = failing_since or now
                left = failing_since + allowed - now
                if retries >= self.max_retries or left <= 0:
                    tried = f"{retries} retries in {now - failing_since:.0f} s"
                    raise RecordIOError(f"{url}: {error} ({tried})") from None
                # At random, or all the workers of a job would come back at the same moment.
                wait = max(error.wait, backoff * _random.uniform(0.5, 1))
            pause(min(wait, left))
            backoff, retries = min(backoff * self.base, self.max_backoff.total_seconds()), retries + 1
