"""Transforms that are made from text, or called outside a loader's own steps."""

from recordio import RecordIter, Writer
from recordio import transforms as T
from recordio.upkeep.recipe_text import parse_transform


def test_a_typed_recipe_may_name_any_interpolation_mode():
    assert parse_transform("Resize(8, InterpolationMode.NEAREST_EXACT)") == [T.Resize(8, "nearest")]


def test_on_sample_within_a_function_is_seeded_by_the_sample(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for _ in range(4):
            out.write_sample({"x": 0.0})
    inner = T.OnSample(lambda sample, rng: {"x": rng.random()})
    outer = T.OnSample(lambda sample: inner(sample))
    first, again = (RecordIter(tmp_path / "a.rec", 4, transform=outer).next()["x"].tolist() for _ in range(2))
    assert first == again and len(set(first)) == 4
