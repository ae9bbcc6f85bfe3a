import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from recordio import RecordIter, Stack, Writer, gather
from recordio import transforms as T
from tests.support import ROOT, numbered

jax = pytest.importorskip("jax")
from recordio.jax import Loader  # noqa: E402

# JAX's devices are fixed when it starts, so this needs processes of its own.
TWO_PROCESSES = """
import sys, jax, numpy as np, recordio
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from recordio.jax import Loader

path, address, process = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", 2)
local = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
jax.distributed.initialize(address, 2, int(process), **local)
count = jax.jit(lambda labels, mask: (mask.sum(), (labels * mask).sum()))
grid = Mesh(np.array(jax.devices()).reshape(2, 2), ("across", "within"))
for spec, rows in [(None, 8), (PartitionSpec("across"), 8), (PartitionSpec("within"), 4)]:
    loader = Loader(path, 4, shuffle=True, sharding=spec and NamedSharding(grid, spec))
    totals = np.zeros(2, int)
    for images, labels, mask in loader:
        assert images.shape == (rows, 3, 4, 6) and len(images.addressable_shards) == 2
        totals += np.array(count(labels, mask))
    assert totals.tolist() == [11, 55]
    assert recordio.gather(loader, jax.jit(lambda batch: batch[1] * 2)).tolist() == list(range(0, 22, 2))
try:
    Loader(path, 3)
except ValueError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("jax") / "a.rec", 11)


def test_fixed_shapes_with_a_mask(path):
    options = {"shuffle": True, "layout": "NHWC", "data_shape": (3, 128, 128), "transform": T.ToTensor()}
    held = list(Loader(path, 2, **options))
    for (images, labels, mask), batch in zip(held, RecordIter(path, 2, **options), strict=True):
        assert isinstance(images, jax.Array) and labels.dtype == np.int32
        for found, expected in zip((images, labels, mask), (*batch.data, batch.mask), strict=True):
            np.testing.assert_array_equal(found, expected)
    assert len(list(Loader(path, 2, drop_last=True))) == 5


def test_the_state_counts_only_what_was_delivered(path):
    first, second = Loader(path, 2), Loader(path, 2)
    first.next()
    second.load_state_dict(first.state_dict())
    assert second.next()[1].tolist() == first.next()[1].tolist() == [2, 3]


def test_gathering(path):
    found = gather(Loader(path, 4, shuffle=True), lambda batch: batch[1].astype(jax.numpy.bfloat16))
    assert found.dtype == np.float32 and found.tolist() == list(range(11))


def test_fields(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for n in range(6):
            out.write_sample({"tokens": np.arange(n + 1), "text": str(n), "id": 2**31 - 5 + n})
    loop = iter(Loader(tmp_path / "a.rec", 2, lengths=True, collate=Stack(length=8)))
    for lengths_expected in ([1, 2], [3, 4]):
        fields, lengths, mask = next(loop)
        assert fields["tokens"].shape == (2, 8) and lengths["tokens"].tolist() == lengths_expected
    assert fields["text"] == ["2", "3"] and mask.all()
    with pytest.raises(ValueError, match="jax_enable_x64"):
        next(loop)
    with pytest.raises(ValueError, match=r"Stack\(length"):
        list(Loader(tmp_path / "a.rec", 2))


def test_two_processes_of_two_devices(path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", TWO_PROCESSES, path, address, number],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for number in "01"
    ]
    try:
        for process in processes:
            printed = process.communicate(timeout=120)[0]
            assert process.returncode == 0 and "cannot be split evenly over 2 devices" in printed, printed
    finally:
        for process in processes:
            process.kill()


def test_a_new_recipe_may_change_the_shapes(tmp_path):
    loader, sides = Loader(numbered(tmp_path / "a.rec", 12), 4, transform=T.CenterCrop(2)), []
    for images, _, _ in loader:
        sides.append(images.shape[-1])
        loader.set_transform(T.CenterCrop(3))
    assert sides == [2, 3, 3]
