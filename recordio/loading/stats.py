"""Where an iterator's time went."""

from dataclasses import dataclass, field

from recordio import workers

_lock = workers.Lock()
_STARVED_ABOVE = 0.1


@dataclass
class Stats:
    """Seconds since the iterator was made. `reading` and `decoding` are summed over its threads.

    `waiting` is the time that the loop spent asking for batches, and `working` its time between them.
    `functions` has the part of `decoding` that went to each Python function in the recipe, by its name.
    """

    batches: int = 0
    samples: int = 0
    reading: float = 0.0
    decoding: float = 0.0
    waiting: float = 0.0
    working: float = 0.0
    functions: dict[str, float] = field(default_factory=dict)

    @property
    def limit(self) -> str:
        """What holds the loop back: "model", or else "reading", "decoding" or a function's name."""
        if self.waiting <= _STARVED_ABOVE * (self.waiting + self.working):
            return "model"
        parts = {"decoding": self.decoding - sum(self.functions.values()), "reading": self.reading}
        return max((parts | self.functions).items(), key=lambda part: part[1])[0]

    def add_work(self, reading: float = 0.0, decoding: float = 0.0) -> None:
        with _lock:
            self.reading += reading
            self.decoding += decoding

    def merge(self, other: "Stats") -> None:
        """Add the work that another process has done."""
        self.add_work(other.reading, other.decoding)
        with _lock:
            for name, seconds in other.functions.items():
                self.functions[name] = self.functions.get(name, 0.0) + seconds

    def clear_work(self) -> None:
        self.reading = self.decoding = 0.0
        self.functions.update(dict.fromkeys(self.functions, 0.0))  # In place, as the recipe adds to it.

    def add_batch(self, samples: int, waiting: float, working: float) -> None:
        self.batches += 1
        self.samples += samples
        self.waiting += waiting
        self.working += working

    def __str__(self) -> str:
        functions = "".join(
            f" {name} is a Python function, which is not fused and shares the GIL; it took {seconds:.2f} s."
            for name, seconds in self.functions.items()
        )
        return (
            f"{self.samples} samples in {self.batches} batches. The loop worked {self.working:.2f} s and "
            f"waited {self.waiting:.2f} s; the threads read for {self.reading:.2f} s and decoded for "
            f"{self.decoding:.2f} s.{functions} The limit is {'the ' * (self.limit == 'model')}{self.limit}."
        )
