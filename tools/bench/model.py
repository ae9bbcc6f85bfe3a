"""What a row is made of. These are plain values: nothing here runs anything."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

OURS = "recordio"


@dataclass(frozen=True)
class Call:
    """A function to run in a new process, under the Python of one peer's environment, or ours."""

    environment: str
    function: str
    args: tuple
    options: tuple
    cold: bool = False  # Time one run from the start, with the inputs out of the page cache.


class Module:
    """`Module("torch", "contenders.pytorch").loader(path)` is the `Call` of that function."""

    def __init__(self, environment: str, name: str, *first: Any) -> None:
        self._environment, self._name, self._first = environment, name, first

    def __getattr__(self, function: str) -> Callable[..., Call]:
        def call(*args: Any, cold: bool = False, **options: Any) -> Call:
            name = f"tools.bench.{self._name}:{function}"
            return Call(self._environment, name, (*self._first, *args), tuple(sorted(options.items())), cold)

        return call


@dataclass(frozen=True)
class Input:
    """As an argument, the path of `file` in a folder that `make` fills once."""

    name: str
    make: Call
    file: str = "data.rec"


@dataclass(frozen=True)
class Count:
    """As an argument, a number of records, which --quick makes small."""

    full: int
    quick: int


class Photos:
    """As an argument, the user's folder of photographs."""


@dataclass(frozen=True)
class Unit:
    label: str
    figure: str = "rate"  # Which of a contender's figures this is.
    more_is_better: bool = True
    scale: float = 1


@dataclass(frozen=True)
class Row:
    name: str
    unit: Unit
    ours: Call
    peers: dict[str, Call] = field(default_factory=dict)
    times: float | None = None  # The target, as a multiple of the best peer,
    under: float | None = None  # or as a limit in the row's unit.


@dataclass(frozen=True)
class Group:
    name: str
    title: str
    text: str
    rows: list[Row]
    # More Markdown for the section, from each row's figure for ours.
    appendix: Callable[[dict[str, float]], str] | None = None


IMAGES = Unit("images/s")
SAMPLES = Unit("samples/s")
RECORDS = Unit("records/s")
SECONDS = Unit("s", "seconds", more_is_better=False)
MEMORY = Unit("MB", "peak_bytes", more_is_better=False, scale=1e-6)
SHARE = Unit("%", "share", more_is_better=False, scale=100)
CPU = Unit("CPU µs/image", "cpu", more_is_better=False, scale=1e6)
