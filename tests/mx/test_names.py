import subprocess
import sys

import pytest

import recordio.mx as mx


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("from recordio import mx as it", mx),
        ("from recordio.mx import recordio as it", mx.recordio),
        ("from recordio.mx import nd as it", mx.ndarray),
        ("import recordio.mx.ndarray as it", mx.nd),
        ("from recordio.mx.nd import array as it", mx.nd.array),
        ("from recordio.mx.img import imread as it", mx.image.imread),
        ("from recordio.mx.io import *; it = DataIter", mx.io.DataIter),
        ("from recordio.mx import *; it = gluon", mx.gluon),
        ("from recordio.mx.base import MXNetError as it", mx.MXNetError),
        (
            "from recordio.mx.gluon.data.dataset import RecordFileDataset as it",
            mx.gluon.data.RecordFileDataset,
        ),
        (
            "from recordio.mx.gluon.data.vision.datasets import ImageRecordDataset as it",
            mx.gluon.data.vision.ImageRecordDataset,
        ),
    ],
)
def test_every_form_of_import(statement, expected):
    exec(statement, names := {})
    assert names["it"] is expected


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("mod", "PyTorch"),
        ("gluon.nn", "PyTorch"),
        ("image.HorizontalFlipAug", "aug_list"),
        ("gluon.data.DataLoader", "torch.utils.data.DataLoader"),
        ("gluon.data.vision.transforms", "recordio.transforms"),
        ("gluon.data.vision.ImageFolderDataset", "recordio.Dataset"),
        ("nd.concat", "NumPy"),
        ("io.MNISTIter", "NDArrayIter"),
    ],
)
def test_other_names_say_what_to_use(name, advice):
    parent, _, last = f"recordio.mx.{name}".rpartition(".")
    with pytest.raises(AttributeError, match=advice):
        getattr(sys.modules[parent], last)


def test_nothing_heavy_is_imported_before_it_is_used():
    script = (
        "import sys, recordio; assert 'recordio.mx' not in sys.modules;"
        "from recordio import mx; assert not {'cv2', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_arrays_missing_methods_say_what_to_use():
    with pytest.raises(AttributeError, match=r"NDArray\.as_in_context .* move them with your framework"):
        mx.nd.zeros(2).as_in_context(None)
    with pytest.raises(AttributeError, match=r"NDArray\.expand_dims .* use NumPy"):
        mx.nd.zeros(2).expand_dims(0)
