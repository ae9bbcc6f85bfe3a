"""A callback that keeps a `Loader` exact under Lightning, whose trainers find it through an entry point.

Every trainer loads this module, so it imports nothing of weight, and the callback is idle in a program that
has not imported `recordio.torch`.
"""

import importlib
import sys
from functools import cache, partial
from typing import Any


def lightning_callback() -> Any:
    return _callback_class("lightning.pytorch")()


def pytorch_lightning_callback() -> Any:
    return _callback_class("pytorch_lightning")()


@cache
def _callback_class(package: str) -> type:
    """Lightning comes as two packages, each with a base class of its own."""
    base: Any = importlib.import_module(package).Callback

    class ExactLoading(base):
        def on_train_start(self, trainer: Any, module: Any) -> None:
            if "recordio.torch" in sys.modules:
                _restore_loaders(trainer.fit_loop)
                _count_samples_in_floats(trainer)

        def on_validation_start(self, trainer: Any, module: Any) -> None:
            if "recordio.torch" in sys.modules:
                _count_samples_in_floats(trainer)

        on_test_start = on_validation_start

        def __reduce__(self) -> tuple[Any, ...]:
            """`ddp_spawn` pickles the trainer, and this class cannot be found by its name."""
            return lightning_callback if package == "lightning.pytorch" else pytorch_lightning_callback, ()

    return ExactLoading


def _restore_loaders(loop: Any) -> None:
    """Load the checkpoint's loader states, if Lightning has passed them over.

    It loads them only while it sets up the data, and `estimated_stepping_batches` makes it do that before it
    has read them. Before Lightning 2.2, checkpoints have none.
    """
    if loop.restarting and getattr(loop, "_combined_loader_states_to_load", None):
        loop._load_combined_loader_states()
        iter(loop._data_fetcher)


def _count_samples_in_floats(trainer: Any) -> None:
    """Keep logged means exact when the ranks have unequal numbers of samples.

    Lightning divides by the ranks' mean count of samples, which it rounds down if the counts are integers.
    """
    if trainer.world_size > 1:
        results = trainer._results
        results.update_metrics = partial(_update_metrics, results)


def _update_metrics(results: Any, key: str, value: Any, batch_size: Any) -> None:
    type(results).update_metrics(results, key, value, batch_size * 1.0)
