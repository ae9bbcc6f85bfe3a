import pytest
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

import recordio
from recordio.accelerate import prepare
from recordio.order import Buckets
from recordio.torch import Loader
from tests.frameworks.checks import (
    RECIPE,
    SAMPLES,
    assert_each_once,
    assert_same_weights,
    classifier,
    shuffled,
)

EPOCHS = 3


class Training:
    def __init__(self, folder, accumulation=1):
        self.accelerator = Accelerator(cpu=True, gradient_accumulation_steps=accumulation)
        loader, model = shuffled(folder), classifier()
        self.updates = -(-len(loader) // accumulation) * EPOCHS
        optimizer = torch.optim.SGD(model.parameters(), 1.0, momentum=0.9)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / self.updates)
        self.model, self.optimizer, self.scheduler = self.accelerator.prepare(model, optimizer, scheduler)
        self.loader, self.rates = prepare(self.accelerator, loader), []

    def steps(self, batches):
        for images, labels in batches:
            with self.accelerator.accumulate(self.model):
                self.accelerator.backward(torch.nn.functional.cross_entropy(self.model(images), labels))
                self.rates += self.scheduler.get_last_lr() * self.accelerator.sync_gradients
                self.optimizer.step()
                self.scheduler.step()
                self.optimizer.zero_grad()
            yield labels.tolist()

    def finish(self):
        for _ in range(self.loader.state_dict()["epoch"], EPOCHS):
            list(self.steps(self.loader))
        return self.model


def check_each_sample_comes_once_and_the_schedule_ends_with_the_run(folder, processes):
    for accumulation in (1, 2):
        training = Training(folder, accumulation)
        if training.accelerator.is_main_process:
            next(held := iter(training.loader))
        for _ in range(EPOCHS):
            assert_each_once(n for labels in training.steps(training.loader) for n in labels)
            assert training.accelerator.sync_gradients
        assert training.rates == pytest.approx([1 - n / training.updates for n in range(training.updates)])
        held = None
    # A DataLoader's loops keep Accelerate's own rule.
    for _ in training.accelerator.prepare(DataLoader(range(processes))):
        training.scheduler.step()
    assert training.scheduler.scheduler.last_epoch == training.updates + processes and held is None


def check_stopped_runs_reach_the_unbroken_weights(folder, processes):
    unbroken, step = Training(folder), 0
    for _ in range(EPOCHS):
        for _ in unbroken.steps(unbroken.loader):
            unbroken.accelerator.save_state(folder / "accelerate" / str(step := step + 1))
    unbroken.accelerator.wait_for_everyone()
    steps = len(unbroken.loader)
    for step, skips in [(steps + 1, False), (steps + 1, True), (2 * steps - 1, True), (steps, False)]:
        resumed = Training(folder)
        resumed.accelerator.load_state(folder / "accelerate" / str(step))
        if skips:
            rest = resumed.accelerator.skip_first_batches(resumed.loader, step % steps)
            assert len(list(resumed.steps(rest))) == len(rest) == steps - step % steps
        assert_same_weights(resumed.finish(), unbroken.model)


def check_skipping_reads_nothing_that_it_skips(folder, processes):
    accelerator = Accelerator(cpu=True)
    loader = prepare(accelerator, shuffled(folder))
    expected = [labels.tolist() for _, labels in shuffled(folder).batches(1)]
    loader.set_epoch(1)
    assert [labels.tolist() for _, labels in accelerator.skip_first_batches(loader, 2)] == expected[2:]
    assert loader.stats.batches == len(expected) - 2
    loader.transform = recordio.transforms.CenterCrop(2)
    assert next(iter(loader))[0].shape[2:] == (2, 2) and loader.epoch == 2


def check_a_metric_is_exact(folder, processes):
    accelerator = Accelerator(cpu=True)
    for batch_size, padded in [(5, False), (4, False), (64, False), (1, True), (4, True)]:
        loader, tensors, objects = prepare(accelerator, shuffled(folder, batch_size, padded=padded)), [], []
        for images, labels, *_ in loader:
            found = accelerator.gather_for_metrics((images, {"labels": labels}))
            assert len(found[0]) == len(found[1]["labels"])
            tensors += found[1]["labels"].tolist()
            objects += accelerator.gather_for_metrics(labels.tolist())
        assert tensors == objects and sorted(tensors) == list(range(SAMPLES))
    # Each bucket ends in a short step, wherever in the epoch that falls.
    buckets = Loader(folder / "shapes.rec", 3, shuffle=True, sampler=Buckets([(4, 8), (8, 4)]))
    found = [accelerator.gather_for_metrics(labels) for _, labels in prepare(accelerator, buckets)]
    assert sorted(torch.cat(found).tolist()) == list(range(SAMPLES))
    for loader in (shuffled(folder, 1), prepare(accelerator, shuffled(folder))):
        assert recordio.gather(loader, lambda batch: batch[1]).tolist() == list(range(SAMPLES))


def check_a_dataset_in_a_dataloader(folder, processes):
    accelerator = Accelerator(cpu=True)
    prepare(accelerator, shuffled(folder))
    batches = accelerator.prepare(DataLoader(recordio.Dataset(folder / "a.rec", RECIPE), 5, shuffle=True))
    found = [n for _, labels in batches for n in accelerator.gather_for_metrics(labels).tolist()]
    assert sorted(found) == list(range(SAMPLES))


def check_an_unprepared_loader_is_refused_on_several_processes(folder, processes):
    accelerator = Accelerator(cpu=True)
    if processes > 1:
        with pytest.raises(RuntimeError, match=r"recordio\.accelerate\.prepare"):
            iter(accelerator.prepare(shuffled(folder)))
    with pytest.raises(RuntimeError, match=r"recordio\.accelerate\.prepare"):
        next(iter(accelerator.prepare(DataLoader(shuffled(folder), batch_size=None))))
    own = {"num_parts": processes, "part_index": accelerator.process_index} if processes > 1 else {}
    assert_each_once(n for _, labels in shuffled(folder, **own) for n in labels.tolist())
    with pytest.raises(TypeError, match=r"accelerator\.prepare"):
        prepare(accelerator, DataLoader(range(2)))
