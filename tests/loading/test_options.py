import itertools
import json

import numpy as np
import pytest

from recordio import Chunks, RecordIter, Stack
from tests.support import foreign, numbered


def from_json(tmp_path, samples, batch_size, **options):
    path = foreign(tmp_path / "a.rec", [json.dumps(sample).encode() for sample in samples])
    return RecordIter(path, batch_size, decode=json.loads, **options)


def test_a_length_holds_where_a_batchs_samples_agree_in_theirs(tmp_path):
    samples = [{"t": tokens, "label": 0} for tokens in ([1, 2], [3, 4], [5], [6, 7, 8])]
    first, second = from_json(tmp_path, samples, 2, collate=Stack(4))
    assert first["t"].tolist() == [[1, 2, 0, 0], [3, 4, 0, 0]] and first.lengths["t"].tolist() == [2, 2]
    assert second["t"].shape == (2, 4)


def test_a_length_that_could_mean_several_fields_asks_which(tmp_path):
    with pytest.raises(ValueError, match=r"Stack\(length=\{'t': 4\}\)"):
        from_json(tmp_path, [{"t": [1], "embedding": [0.5]}], 1, collate=Stack(4)).next()


@pytest.mark.parametrize("values", [[1, "a"], [["a", "b"], ["c"]], [[], ["c"]]])
def test_what_is_not_all_numbers_is_left_as_it_is(tmp_path, values):
    assert from_json(tmp_path, values, 2).next().data[0].tolist() == values


def test_a_missing_number_is_marked(tmp_path):
    batch = from_json(tmp_path, [1, None], 2).next()
    assert (batch.data[0].tolist(), batch.present["data"].tolist()) == ([1, 0], [True, False])


@pytest.mark.parametrize("options", [{"data_shape": (3, 4, 4)}, {"channels": "BGR"}])
def test_options_for_images_are_not_ignored_without_any(tmp_path, options):
    with pytest.raises(ValueError, match="these samples have none"):
        from_json(tmp_path, [[1]], 1, **options).next()


@pytest.mark.parametrize("options", [{"pad_value": "x"}, {"pad_value": [None, -1]}, {"label_dtype": str}])
def test_values_that_are_no_numbers_are_named(tmp_path, options):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))}.*number"):
        RecordIter(numbered(tmp_path / "a.rec", 1), 2, **options).next()


def test_a_batch_of_everything_is_not_filled_without_end(tmp_path):
    path = numbered(tmp_path / "a.rec", 3)
    with pytest.raises(ValueError, match='last_batch="partial"'):
        RecordIter(path, 10**12)
    assert [len(batch.index) for batch in RecordIter(path, 10**12, last_batch="partial")] == [3]


def test_a_users_exception_gets_a_note_of_its_record(tmp_path):
    path = foreign(tmp_path / "a.rec", [b"1", b"2", b"{", b"4"], keys=[10, 20, 30, 40])
    with pytest.raises(json.JSONDecodeError) as caught:
        list(RecordIter(path, 4, decode=json.loads, shuffle=np.True_))
    assert "a.rec, key 30" in caught.value.__notes__[0]


def test_label_dtype_may_be_pytorchs(tmp_path):
    torch = pytest.importorskip("torch")
    assert (
        RecordIter(numbered(tmp_path / "a.rec", 1), label_dtype=torch.int32).next().targets.dtype == np.int32
    )


def test_a_label_that_cannot_be_cast_names_the_option(tmp_path):
    with pytest.raises(ValueError, match=r"0\.5 would become 0 as int64; label_dtype=None"):
        from_json(tmp_path, [{"label": 0.5}], 1, label_dtype=int).next()


@pytest.mark.parametrize("option", ["transform", "decode"])
def test_a_function_that_fails_only_once_still_raises(tmp_path, option):
    calls = itertools.count()

    def flaky(value):
        if next(calls) == 20:
            raise KeyError("once")
        return value

    with pytest.raises(KeyError, match="once"):
        list(RecordIter(numbered(tmp_path / "a.rec", 64), 2, threads=2, **{option: flaky}))


def test_a_state_is_json_with_numpys_integers_in_chunks(tmp_path):
    path = numbered(tmp_path / "a.rec", 4)
    saved = json.dumps(RecordIter(path, shuffle=Chunks(np.int64(2), np.int32(2))).state_dict())
    assert saved == json.dumps(RecordIter(path, shuffle=Chunks(2, 2)).state_dict())


@pytest.mark.parametrize("options", [{"label_width": -1}, {"label_width": 2.5}, {"decode": "json"}])
def test_a_bad_option_for_opening_is_not_taken_for_damage(tmp_path, options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} is "):
        RecordIter(numbered(tmp_path / "a.rec", 1), **options)
