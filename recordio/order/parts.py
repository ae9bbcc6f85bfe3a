"""How an epoch's slots are dealt to steps, and each step's to the parts."""

from dataclasses import dataclass
from typing import Literal, get_args

LastBatch = Literal["pad", "spread", "even", "discard", "partial"]
LAST_BATCH_MODES = get_args(LastBatch)


@dataclass(frozen=True)
class Schedule:
    """Deals `size` slots to steps and parts. A step is named by the slots that full steps before it take."""

    size: int
    batch_size: int
    num_parts: int = 1
    part_index: int = 0
    last_batch: str = "pad"
    # Whether the slots hold each of the dataset's samples once.
    once: bool = True

    @property
    def stride(self) -> int:
        return self.batch_size * self.num_parts

    @property
    def _spreads(self) -> bool:
        return self.last_batch in ("spread", "even")

    def steps(self, start: int = 0) -> range:
        """The steps from the one named `start`."""
        return range(start, self.size - (self.stride - 1) * (self.last_batch == "discard"), self.stride)

    def has_step(self, step: int) -> bool:
        """Any slot may begin a step, since an epoch can be resumed with another stride."""
        return bool(self.steps(step))

    @property
    def discarded(self) -> int:
        return self.size % self.stride * (self.last_batch == "discard")

    def span(self, step: int) -> range:
        """A step's real slots, over all parts."""
        left = self.size - step
        if self.last_batch == "even" and left <= 2 * self.stride and 0 < left % self.stride < self.num_parts:
            # The last step would leave a part empty, so it takes half of each batch of the step before.
            middle = max(0, self.size - left % self.stride - self.batch_size // 2 * self.num_parts)
            return range(step, middle) if left > self.stride else range(middle, self.size)
        return range(step, step + min(self.stride, left))

    def dealt(self, step: int, part: int) -> int:
        """How many of a step's real slots go to the parts before `part`."""
        real = len(self.span(step))
        if self._spreads:
            each, more = divmod(real, self.num_parts)
            return part * each + min(part, more)
        return min(real, part * self.batch_size)

    def slots(self, step: int) -> tuple[range, range]:
        """This part's real slots, and its filler slots, which lie from `size` on."""
        before, through = self.dealt(step, self.part_index), self.dealt(step, self.part_index + 1)
        filler = self.size + self.part_index * self.batch_size - before
        missing = 0 if self.last_batch == "partial" else self.batch_size - (through - before)
        return self.span(step)[before:through], range(filler, filler + missing)

    def check_even(self, start: int = 0) -> None:
        """Raises ValueError if "even" cannot give each part a real row in every step from slot `start`."""
        left = self.size - start
        if self.last_batch == "even" and left < self.num_parts * len(self.steps(start)):
            raise ValueError(
                f"{left} samples{' are left, which' if start else ''} cannot give each of {self.num_parts} "
                f"parts a row in every step with batch_size={self.batch_size}. Use padded=True "
                '(last_batch="pad" for a RecordIter) and leave the filler out by its mask, or evaluate with '
                "recordio.gather"
            )


class Interleaved(Schedule):
    """Deals a step's slots to the parts in turn, so that neighbouring slots go to different parts."""

    _spreads = True

    def slots(self, step: int) -> tuple[range, range]:
        return self.span(step)[self.part_index :: self.num_parts], super().slots(step)[1]
