import re
import subprocess
import sys

import numpy as np
import pytest

from recordio.demo.network import Network
from tests.support import ROOT


def test_the_gradients_are_those_of_the_loss():
    rng, network = np.random.default_rng(0), Network(4)
    network.parameters = [each.astype(np.float64) for each in network.parameters]
    images, labels = rng.integers(0, 256, (3, 32, 32, 3), np.uint8), np.array([0, 3, 1])
    loss, gradients = network.loss_and_gradients(images, labels)
    for parameter, gradient in zip(network.parameters, gradients, strict=True):
        parameter += (step := 1e-8 * rng.standard_normal(parameter.shape))
        moved = network.loss_and_gradients(images, labels)[0]
        parameter -= step
        assert moved - loss == pytest.approx((gradient * step).sum(), rel=1e-3, abs=0)


def test_the_whole_demo_learns_without_any_extra(drawn):
    absent = ["torch", "jax", "obstore", "pyarrow", "pycocotools", "starlette", "IPython"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import recordio.cli.main as m; m.main()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, "demo", drawn], cwd=ROOT).decode("ascii")
    losses = list(map(float, re.findall(r"loss (\S+)", printed)))
    assert losses[0] > 1.2 and losses[-1] < 0.2
    assert int(re.findall(r"Right answers: (\d+) of 127", printed)[0]) >= 120
    for fact in (
        "8 batches of 16",
        "1 row of padding",
        "exactly once: 127 of 127",
        "exactly the same pixels",
    ):
        assert fact in printed
    assert re.search(r"ratio +\d+\.\dx", printed)

    suggested = printed.partition("Or in Python:")[2]
    exec("\n".join(line[4:] for line in suggested.splitlines()), names := {})
    assert names["images"].shape == (503 % 32, 3, 224, 224)
