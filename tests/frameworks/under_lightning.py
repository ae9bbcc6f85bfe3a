import os
import pickle
from collections import defaultdict
from functools import partial
from itertools import islice

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric

from recordio import Dataset
from recordio.torch import Loader
from tests.frameworks.checks import (
    BATCH_SIZE,
    RECIPE,
    SAMPLES,
    assert_each_once,
    assert_same_weights,
    classifier,
    of_all_ranks,
    shuffled,
)


class Model(lightning.LightningModule):
    def __init__(self, make_loader=None):
        super().__init__()
        self.mean = MeanMetric()
        self.net, self.seen, self.make_loader = classifier(), defaultdict(list), make_loader

    def training_step(self, batch, index):
        self.seen[self.current_epoch] += batch[1].tolist()
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1].long())

    def validation_step(self, batch, index):
        self.mean.update(batch[1])
        self.log("mean", self.mean)
        self.log_means(batch[1])

    def test_step(self, batch, index):
        self.log_means(batch[1])

    def log_means(self, labels):
        log = partial(self.log, sync_dist=True, on_step=False, on_epoch=True)
        log("perfect", (labels == labels).float().mean())
        log("plain", labels.float().mean())
        log("sized", labels.float().mean(), batch_size=len(labels))

    def predict_step(self, batch, index):
        return batch[1].tolist()

    def train_dataloader(self):
        return self.make_loader()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


class OneCycle(Model):
    def training_step(self, batch, index):
        self.log_means(batch[1])
        return super().training_step(batch, index)

    def configure_optimizers(self):
        optimizer, steps = super().configure_optimizers(), self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def trainer(processes, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    ranks = {"accelerator": "cpu", "devices": processes, "strategy": "ddp" if processes > 1 else "auto"}
    return lightning.Trainer(enable_checkpointing="callbacks" in options, **quiet, **ranks, **options)


def check_a_loader_made_before_the_ranks_gives_each_sample_once(folder, processes):
    loader, model = shuffled(folder), Model()
    assert not torch.distributed.is_initialized()
    next(iter(loader))
    trainer(processes, max_epochs=2).fit(model, loader)
    assert len(loader) == (5 if processes == 1 else 3) and model.seen[0] != model.seen[1]
    for epoch in range(2):
        assert model.seen[epoch] == [n for _, labels in loader.batches(epoch) for n in labels.tolist()]
        assert_each_once(model.seen[epoch])
    assert loader.options["threads"] <= max(1, os.cpu_count() // processes)


def check_stopped_runs_reach_the_unbroken_weights(folder, processes):
    unbroken = Model()
    kept = {"save_top_k": -1, "dirpath": folder / "lightning"}
    each_step = ModelCheckpoint(filename="{step}", every_n_train_steps=1, **kept)
    each_epoch = ModelCheckpoint(filename="{epoch}", **kept)
    trainer(processes, max_epochs=3, callbacks=[each_step, each_epoch]).fit(
        unbroken, loader := shuffled(folder)
    )
    for name in (f"step={len(loader) + 1}", f"step={2 * len(loader) - 1}", f"step={len(loader)}", "epoch=1"):
        resumed, path = Model(), folder / "lightning" / f"{name}.ckpt"
        trainer(processes, max_epochs=3).fit(resumed, shuffled(folder), shuffled(folder), ckpt_path=path)
        assert_same_weights(resumed, unbroken)
    for options in ({}, {"num_workers": 2}):
        reloading = Model(lambda options=options: shuffled(folder, **options))
        trainer(processes, max_epochs=3, reload_dataloaders_every_n_epochs=1).fit(reloading)
        assert_same_weights(reloading, unbroken)


def check_a_rank_that_looks_ahead_alone_stays_in_step(folder, processes):
    loader, model, fitting = shuffled(folder), Model(), trainer(processes, max_epochs=2)
    if fitting.is_global_zero:
        list(islice(loader, 2))
    fitting.fit(model, loader)
    for epoch in range(2):
        assert_each_once(model.seen[epoch])


def check_a_run_that_estimates_its_steps_resumes(folder, processes):
    unbroken, loader, kept = OneCycle(), shuffled(folder), folder / "one-cycle"
    each_step = ModelCheckpoint(kept, "{step}", every_n_train_steps=1, save_top_k=-1)
    each_epoch = ModelCheckpoint(kept, "{epoch}", save_top_k=-1)
    trainer(processes, max_epochs=3, callbacks=[each_step, each_epoch]).fit(unbroken, loader)
    for name in ("step=1", f"step={len(loader)}", f"step={len(loader) + 2}", "epoch=1"):
        resumed = OneCycle()
        trainer(processes, max_epochs=3).fit(resumed, shuffled(folder), ckpt_path=kept / f"{name}.ckpt")
        assert_same_weights(resumed, unbroken)


def check_logged_means_are_exact(folder, processes):
    fitted = trainer(processes, max_epochs=2)
    fitted.fit(OneCycle(), shuffled(folder))
    validated = trainer(processes, max_epochs=2)
    validated.fit(Model(), shuffled(folder), shuffled(folder))
    (tested,) = trainer(processes).test(Model(), shuffled(folder), verbose=False)
    for found in (fitted.callback_metrics, validated.callback_metrics, tested):
        assert found["perfect"] == 1
        assert [float(found["plain"]), float(found["sized"])] == pytest.approx([(SAMPLES - 1) / 2] * 2)


def check_the_callback_of_each_package_can_be_sent_to_spawned_ranks(folder, processes):
    for package in (lightning, pytorch_lightning):
        callbacks = package.Trainer(accelerator="cpu", logger=False).callbacks
        (ours,) = (found for found in callbacks if type(found).__module__ == "recordio.lightning")
        assert isinstance(copy := pickle.loads(pickle.dumps(ours)), package.Callback)
        assert type(copy) is type(ours)


def check_a_metric_is_exact(folder, processes):
    (found,) = trainer(processes).validate(Model(), shuffled(folder), verbose=False)
    assert [found["mean"], found["plain"]] == pytest.approx([(SAMPLES - 1) / 2] * 2)
    assert_each_once(n for labels in trainer(processes).predict(Model(), shuffled(folder)) for n in labels)


def check_a_dataset_in_a_dataloader(folder, processes):
    batches, model = DataLoader(Dataset(folder / "a.rec", RECIPE), BATCH_SIZE, shuffle=True), Model()
    trainer(processes, max_epochs=1).fit(model, batches)
    assert set(of_all_ranks(model.seen[0])) == set(range(SAMPLES))


def check_a_loader_in_a_dataloader_is_refused(folder, processes):
    with pytest.raises(RuntimeError, match="num_workers=2"):
        trainer(processes, max_epochs=1).fit(Model(), DataLoader(Loader(folder / "a.rec"), batch_size=None))
