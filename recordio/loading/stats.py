"""Where an iterator's time went."""

from dataclasses import dataclass

from recordio import workers

_lock = workers.Lock()
_STARVED_ABOVE = 0.1


@dataclass
class Stats:
    """Seconds since the iterator was made. `reading` and `decoding` are summed over its threads.

    `waiting` is the time that the loop spent asking for batches, and `working` its time between them.
    """

    batches: int = 0
    samples: int = 0
    reading: float = 0.0
    decoding: float = 0.0
    waiting: float = 0.0
    working: float = 0.0

    @property
    def limit(self) -> str:
        """What holds the loop back: "model", or else "reading" or "decoding"."""
        if self.waiting <= _STARVED_ABOVE * (self.waiting + self.working):
            return "model"
        return "reading" if self.reading > self.decoding else "decoding"

    def add_work(self, reading: float = 0.0, decoding: float = 0.0) -> None:
        with _lock:
            self.reading += reading
            self.decoding += decoding

    def merge(self, other: "Stats") -> None:
        """Add the work that another process has done."""
        self.add_work(other.reading, other.decoding)

    def clear(self) -> None:
        vars(self).update(vars(Stats()))

    def add_batch(self, samples: int, waiting: float, working: float) -> None:
        self.batches += 1
        self.samples += samples
        self.waiting += waiting
        self.working += working

    def __str__(self) -> str:
        return (
            f"{self.samples} samples in {self.batches} batches. The loop worked {self.working:.2f} s and "
            f"waited {self.waiting:.2f} s; the threads read for {self.reading:.2f} s and decoded for "
            f"{self.decoding:.2f} s. The limit is {'the ' * (self.limit == 'model')}{self.limit}."
        )
