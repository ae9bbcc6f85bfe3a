import numpy as np
import pytest

from recordio import NoOpCollate, RecordIOError, RecordIter, gather
from recordio.sources.rec.header import pack_header
from tests.support import encoded, foreign, picture


@pytest.mark.parametrize("batch_size", [1, 7, 64])
@pytest.mark.parametrize("shuffle", [False, True, "chunks"])
def test_each_sample_once_in_the_datasets_order(forty, batch_size, shuffle):
    loader = RecordIter(forty, batch_size, shuffle=shuffle)
    images, labels = gather(loader, lambda batch: tuple(batch.data))
    assert labels.tolist() == list(range(40))
    np.testing.assert_array_equal(images, [picture(n, 6, 4).transpose(2, 0, 1) for n in range(40)])


def test_outputs_keep_their_form(ten):
    def function(batch):
        labels = np.array([label for _, label in batch.unpadded().data], int)
        return {"ragged": [np.arange(n) for n in labels], "pair": (labels, labels.astype(str))}

    found = gather(RecordIter(ten, 4, shuffle=True, collate=NoOpCollate), function)
    assert [len(row) for row in found["ragged"]] == found["pair"][0].tolist() == list(range(10))
    assert found["pair"][1] == list("0123456789")


def test_a_loader_in_mid_epoch_gives_a_whole_one(ten):
    first, second = RecordIter(ten, 4), RecordIter(ten, 4)
    first.next()
    second.load_state_dict(first.state_dict())
    for loader in (first, second):
        assert len(gather(loader, lambda batch: batch.targets)) == 10


@pytest.mark.parametrize(
    ("options", "function", "message"),
    [
        ({"last_batch": "discard"}, lambda batch: batch.targets, "each sample once"),
        ({"weights": "balanced"}, lambda batch: batch.targets, "each sample once"),
        ({"num_parts": 2}, lambda batch: batch.targets, "distributed"),
        ({}, lambda batch: batch.targets.mean(), "a single value"),
        ({}, lambda batch: batch.targets[1:], "3 rows for a batch of 4"),
        ({}, lambda batch: np.zeros((4, batch.size)), "as a list"),
    ],
)
def test_what_would_miscount_is_refused(ten, options, function, message):
    with pytest.raises(ValueError, match=message):
        gather(RecordIter(ten, 4, **options), function)


def test_a_skipped_sample_is_named(tmp_path):
    payloads = [pack_header(n, n) + encoded(picture(n)) for n in range(6)]
    payloads[4] = payloads[4][:60]
    loader = RecordIter(foreign(tmp_path / "a.rec", payloads), 4, on_error="skip")
    with pytest.raises(RecordIOError, match=r"1 of 6 samples .* position 4.*a\.rec"):
        gather(loader, lambda batch: batch.targets)
