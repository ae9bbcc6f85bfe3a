"""Whole runs under `torchrun`: gathering, a pretrained model's count, and resuming after a kill."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from recordio import Writer
from tests.ranks import torchrun
from tests.support import PHOTOS, ROOT, needs_photos, numbered

torch = pytest.importorskip("torch")

GATHERING = """
import sys, numpy as np, torch, recordio
from torch import distributed
from recordio.torch import Loader

early = Loader(sys.argv[1], 4)
distributed.init_process_group("gloo")
rank = distributed.get_rank()
assert [len(labels) for _, labels in early] == [2, [3, 3, 2][rank]]
for loader in (
    Loader(sys.argv[1], 4, shuffle=True),
    Loader(sys.argv[1], 64, padded=True),
    Loader(sys.argv[1], 1),
    Loader(sys.argv[1], 4, num_parts=2, part_index=min(rank, 1)),
):
    found = recordio.gather(loader, lambda batch: {"label": batch[1], "name": [f"n{n}" for n in batch[1]]})
    assert found["label"].tolist() == list(range(14)) and found["name"] == [f"n{n}" for n in range(14)]
plain = recordio.RecordIter(sys.argv[1], 16, num_parts=3, part_index=rank)
assert recordio.gather(plain, lambda batch: (batch.index,))[0].tolist() == list(range(1000, 1014))
distributed.destroy_process_group()
"""

EVALUATION = """
import sys, numpy as np, timm, torch, recordio
from recordio import transforms as T
from recordio.torch import Loader

path, batch_size, out = sys.argv[1:]
torch.distributed.init_process_group("gloo")
model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
loader = Loader(path, int(batch_size), transform=[T.Resize(256), T.CenterCrop(224), T.ToTensor(), normalize])
with torch.no_grad():
    logits, labels = recordio.gather(loader, lambda batch: (model(batch[0]), batch[1]))
if torch.distributed.get_rank() == 0:
    np.savez(out, logits=logits, labels=labels)
torch.distributed.destroy_process_group()
"""

ENDING_WITH_GATHER = """
import gc, os, sys, recordio
from torch import distributed

def rank_of_two(rank, meeting):
    distributed.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=2)
    for thread in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))  # Late, as on a busy machine.
    loader = recordio.RecordIter(sys.argv[1], 2, num_parts=2, part_index=rank)
    assert len(recordio.gather(loader, lambda batch: batch.index)) == len(loader.dataset)
    sys.exit()

list(recordio.RecordIter(sys.argv[1], 2))
gc.freeze()  # A quick exit is the likelier to meet Gloo's thread.
for run in range(20):
    ranks = [os.fork() or rank_of_two(rank, f"{sys.argv[1]}.{run}") for rank in range(2)]
    print(*(os.waitstatus_to_exitcode(os.waitpid(rank, 0)[1]) for rank in ranks), flush=True)
"""

KILLED_AT_THE_TWELFTH_STEP = """
import itertools, os, runpy, signal, sys
from torch.optim.optimizer import register_optimizer_step_post_hook

steps = itertools.count(1)
register_optimizer_step_post_hook(lambda *_: next(steps) == 12 and os.kill(os.getpid(), signal.SIGKILL))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def script(folder, code):
    (folder / "script.py").write_text(code)
    return folder / "script.py"


def test_every_rank_gathers_every_sample_once(tmp_path):
    torchrun(3, script(tmp_path, GATHERING), numbered(tmp_path / "a.rec", 14))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The photographs packed, their classes, and the model's logits through Pillow and torchvision."""
    transforms, timm = pytest.importorskip("torchvision.transforms"), pytest.importorskip("timm")
    files, path = sorted(PHOTOS.glob("*.JPEG")), tmp_path_factory.mktemp("photos") / "photos.rec"
    labels = np.array([int(file.name[:3]) for file in files])
    with Writer(path) as out:
        for file, label in zip(files, labels, strict=True):
            out.write_image(file.read_bytes(), label)
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    recipe = transforms.Compose(
        [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), normalize]
    )
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    with torch.no_grad():
        images = torch.stack([recipe(Image.open(file).convert("RGB")) for file in files])
        return path, labels, torch.cat([model(some) for some in images.split(10)]).numpy()


@needs_photos
@pytest.mark.parametrize(("processes", "batch_size"), [(1, 7), (2, 1), (3, 64)])
def test_a_pretrained_model_gets_the_same_answers(reference, tmp_path, processes, batch_size):
    path, labels, expected = reference
    torchrun(processes, script(tmp_path, EVALUATION), path, batch_size, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as found:
        np.testing.assert_array_equal(found["labels"], labels)
        np.testing.assert_allclose(found["logits"], expected, atol=1e-3)
        assert (found["logits"].argmax(1) == labels).sum() == (expected.argmax(1) == labels).sum() > 150


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux sets the priority of one thread")
def test_a_program_that_ends_with_gather_exits_cleanly(tmp_path):
    path = numbered(tmp_path / "a.rec", 4)
    assert torchrun(1, script(tmp_path, ENDING_WITH_GATHER), path).stdout.split() == ["0"] * 40


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    for name in ("train", "val"):
        pack = [sys.executable, "-m", "recordio", "pack", ROOT / "data" / name, tmp_path / f"{name}.rec"]
        subprocess.run(pack, check=True, capture_output=True)
    example = [
        ROOT / "examples" / "train_resume.py",
        tmp_path / "train.rec",
        tmp_path / "val.rec",
        "--epochs=3",
    ]
    unbroken = torchrun(2, *example, tmp_path / "unbroken.pt")

    killed = torchrun(
        2, script(tmp_path, KILLED_AT_THE_TWELFTH_STEP), *example, tmp_path / "a.pt", check=False
    )
    assert "SIGKILL" in killed.stderr
    place = torch.load(tmp_path / "a.pt")["loader"]
    assert (place["epoch"], place["consumed"]) == (1, 48)

    assert torchrun(2, *example, tmp_path / "a.pt").stdout == unbroken.stdout
    found, expected = (torch.load(tmp_path / name) for name in ("a.pt", "unbroken.pt"))
    assert found["loader"] == expected["loader"] and found["loader"]["epoch"] == 3
    torch.testing.assert_close(found["model"], expected["model"], rtol=0, atol=0)
