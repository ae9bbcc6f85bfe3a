import pytest
import torch
from transformers import Trainer, TrainingArguments

from recordio import Dataset
from recordio.accelerate import prepare
from recordio.torch import Loader
from tests.frameworks.checks import (
    BATCH_SIZE,
    RECIPE,
    SAMPLES,
    assert_each_once,
    assert_same_weights,
    classifier,
    of_all_ranks,
)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.seen = classifier(), []

    def forward(self, pixel_values, labels):
        self.seen += labels.tolist() * self.training
        logits = self.net(pixel_values)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


class LoaderTrainer(Trainer):
    def get_train_dataloader(self):
        return prepare(self.accelerator, self.train_dataset)

    def get_eval_dataloader(self, eval_dataset=None):
        loader = prepare(self.accelerator, self.eval_dataset)
        self.gather_function = self.accelerator.gather_for_metrics  # As `prepare` has left it.
        return loader


def trainer(kind, data, output, **arguments):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_strategy": "no"}
    sizes = {"per_device_train_batch_size": BATCH_SIZE, "per_device_eval_batch_size": BATCH_SIZE}
    arguments = TrainingArguments(output, learning_rate=0.1, **quiet, **sizes, **arguments)

    def metrics(outputs):
        loss = torch.nn.functional.cross_entropy(*map(torch.tensor, (outputs.predictions, outputs.label_ids)))
        return {"count": len(outputs.predictions), "labels": sorted(outputs.label_ids.tolist()), "mean": loss}

    return kind(Model(), arguments, train_dataset=data(), eval_dataset=data(), compute_metrics=metrics)


def loaders(folder):
    return lambda: Loader(folder / "named.rec", BATCH_SIZE, shuffle=True, transform=RECIPE)


def check_stopped_runs_reach_the_unbroken_weights(folder, processes):
    unbroken = trainer(LoaderTrainer, loaders(folder), folder / "trainer", num_train_epochs=3, save_steps=1)
    unbroken.train()
    assert sorted(of_all_ranks(unbroken.model.seen)) == sorted(3 * list(range(SAMPLES)))
    steps = len(unbroken.train_dataset)
    for step in (steps + 1, steps):
        resumed = trainer(
            LoaderTrainer, loaders(folder), folder / "again", num_train_epochs=3, save_strategy="no"
        )
        resumed.train(resume_from_checkpoint=str(folder / "trainer" / f"checkpoint-{step}"))
        assert_same_weights(resumed.model, unbroken.model)


def check_each_sample_comes_once_and_a_metric_is_exact(folder, processes):
    options = {"num_train_epochs": 1, "gradient_accumulation_steps": 2, "save_strategy": "no"}
    ours = trainer(LoaderTrainer, loaders(folder), folder / "once", **options)
    ours.train()
    assert_each_once(ours.model.seen)
    for _ in range(2):
        found = ours.evaluate()
        assert (found["eval_count"], found["eval_labels"]) == (SAMPLES, list(range(SAMPLES)))
        assert found["eval_loss"] == pytest.approx(found["eval_mean"], rel=1e-5)


def check_a_dataset_is_taken_as_any_other(folder, processes):
    options = {"num_train_epochs": 1, "save_strategy": "no"}
    plain = trainer(Trainer, lambda: Dataset(folder / "named.rec", RECIPE), folder / "plain", **options)
    plain.train()
    assert set(of_all_ranks(plain.model.seen)) == set(range(SAMPLES))
    assert plain.evaluate()["eval_labels"] == list(range(SAMPLES))


def check_a_loader_as_the_dataset_is_refused(folder, processes):
    with pytest.raises(RuntimeError, match=r"recordio\.accelerate\.prepare"):
        trainer(Trainer, loaders(folder), folder / "refused").train()
