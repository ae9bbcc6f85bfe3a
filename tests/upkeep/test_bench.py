import json
import time

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from recordio import EncodedImage, Writer
from recordio.cli.main import main
from recordio.upkeep.bench import bench, pillow, timing
from recordio.upkeep.bench.advice import advise
from tests.sources.every import SOURCES
from tests.stores import WebServer
from tests.support import ROOT, encoded, numbered, picture

VAL = ROOT / "data/val"
QUICK = {"seconds": 0.02, "batch_size": 4, "threads": 2}


def run(*args, status=0):
    arguments = ["bench", "--seconds", "0.02", "--threads", "2", *map(str, args)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout if status == 0 else result.output


def packed(path, files):
    with Writer(path) as out:
        for file in files:
            out.write_image(file)
    return path


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("name", SOURCES)
def test_both_give_the_same_pixels_from_any_source(tmp_path, name):
    source, options = SOURCES[name](tmp_path)
    before = sorted(tmp_path.rglob("*"))
    facts = bench(source, **QUICK, **options)
    assert facts["pillow"]["same_pixels"] == facts["timed_samples"] > 0
    assert sum(facts["time_shares"].values()) == pytest.approx(1)
    assert ("annotations" in facts["time_shares"]) == (name in ("masks", "coco", "yolo", "voc"))
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("recipe", "spared"),
    [
        ("", []),
        ("Resize(40)", []),
        (
            "Resize(64, 'bicubic'), CenterCrop(56), ToTensor(), Normalize([0.4, 0.5, 0.6], [0.2, 0.2, 0.3])",
            [],
        ),
        ("Resize(32), RandomCrop(32, padding=4, fill=(9, 8, 7)), RandomVerticalFlip()", []),
        ("RandomChoice([Resize((20, 20)), CenterCrop(20)]), Pad(2, padding_mode='reflect')", []),
        ("RandomResizedCrop(32), RandomApply([ColorJitter(0.4, 0.4, 0.4, 0.1)]), RandomGrayscale()", []),
        ("CenterCrop(32), Grayscale(), ToTensor(), RandomErasing()", ["RandomErasing"]),
    ],
)
def test_pillow_follows_the_recipe(recipe, spared):
    facts = bench(VAL, transform=recipe, **QUICK)
    assert (facts["pillow"]["same_pixels"], facts["pillow"]["spared"]) == (facts["timed_samples"], spared)


def test_pillow_turns_and_converts_what_needs_it(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    files = [
        encoded(picture(0), exif=exif),
        encoded(picture(1)[:, :, 0]),
        encoded(picture(2), "PNG"),
        encoded(picture(3), "WEBP"),
    ]
    facts = bench(packed(tmp_path / "a.rec", files), **QUICK)
    assert facts["pillow"]["same_pixels"] == 4
    assert facts["images"]["formats"] == {"JPEG": 2, "PNG": 1, "WEBP": 1}
    assert facts["images"]["left_to_pillow"] == {"WEBP": 1}
    assert "25% of the images (WEBP)" in " ".join(facts["advice"])
    assert list(facts["trials"]) == ["jpeg"]


def test_pixels_that_differ_are_told(monkeypatch):
    monkeypatch.setattr(pillow, "_resize", lambda image, size, _: Image.new("RGB", size))
    assert "pixels DIFFER" in run(VAL)


def test_large_images_are_tried_smaller(tmp_path):
    path = packed(tmp_path / "a.rec", [encoded(picture(0, 200, 100))])
    facts = bench(path, transform="RandomResizedCrop(28)", **QUICK)
    assert (facts["images"]["resize"], list(facts["trials"])) == (32, ["resized"])
    assert bench(path, transform="Resize(60), CenterCrop(20)", **QUICK)["images"]["resize"] == 60
    for needs_them_all in "RandomResizedCrop(90)", "RandomCrop(20)":
        assert bench(path, transform=needs_them_all, **QUICK)["trials"] == {}


@pytest.mark.parametrize("recipe", ["Resize((8, 8)), AugMix()", "Resize(16), FiveCrop(8)"])
def test_pillow_is_not_timed_on_less_than_the_steps_on_images(recipe):
    facts = bench(VAL, transform=recipe, **QUICK)
    assert list(facts["pillow"]) == ["not_timed"] and facts["recordio"]["rate"] > 0


def test_a_slow_store_is_the_limit(tmp_path):
    numbered(tmp_path / "a.rec", 8, format="JPEG")
    with WebServer(tmp_path, delay=0.05) as server:
        facts = bench(f"{server.url}/a.rec", **QUICK)
    assert "read" in facts["limit"]
    assert "RECORDIO_CACHE_DIR" in " ".join(facts["advice"])


def test_a_large_dataset_is_only_sampled(tmp_path):
    facts = bench(packed(tmp_path / "a.rec", [encoded(picture(0, 8, 8))] * 10_000), **QUICK)
    assert facts["timed_samples"] <= facts["reading"]["samples"] < facts["samples"] == 10_000


@pytest.mark.parametrize("batch_size", [1, 4])
def test_damage_is_named_and_left_out(tmp_path, monkeypatch, batch_size):
    # Time enough to meet every sample on any machine, but none for the race.
    monkeypatch.setattr(timing, "race", lambda contenders, _, race=timing.race: race(contenders, 0))
    data = bytearray((path := numbered(tmp_path / "a.rec", 3)).read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    facts = json.loads(run(path, "--json", "--batch-size", batch_size, "--seconds", 3600))
    assert (facts["timed_samples"], facts["damaged"]) == (2, 1)
    assert "key 1" in facts["first_damage"] and "Left out 1 sample" in run(path)


def test_nothing_to_time_is_refused(tmp_path):
    assert "no samples" in run(packed(tmp_path / "none.rec", []), status=1)
    assert "cut.rec" in run(packed(tmp_path / "cut.rec", [encoded(picture(0))[:700]] * 3), status=1)
    assert "did you mean Resize" in run(VAL, "--transform", "Resiz(3)", status=2)


@pytest.mark.parametrize(
    ("value", "reason"),
    [(np.zeros(3), "no image files"), (np.zeros((4, 4), np.uint16), "not one 8-bit image")],
    ids=["array", "deep"],
)
def test_the_loader_is_timed_alone_where_pillow_cannot_follow(tmp_path, value, reason):
    with Writer(tmp_path / "a.rec") as out:
        out.write_sample({"x": EncodedImage(value) if value.ndim == 2 else value})
    printed = run(out.path)
    assert reason in printed and "recordio  " in printed and "ratio" not in printed


def test_without_kernels_it_says_so(monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", "pillow")
    facts = bench(VAL, **QUICK)
    assert facts["kernels"] is None and "kernels are not in use" in " ".join(facts["advice"])


def test_the_table_has_the_measured_rates(monkeypatch):
    def race(contenders, seconds):
        rates = {("recordio", 1): 3000, ("recordio", 2): 5000, ("pillow", 1): 500, ("pillow", 2): 1000}
        return {name: timing.Timing(rates.get(name, 1), 1, 2, 0.1, 0.9) for name in contenders}

    monkeypatch.setattr(timing, "race", race)
    printed = " ".join(run(VAL).split())
    assert "recordio 3,000 5,000 plain Pillow 500 1,000 ratio 6.0x 5.0x" in printed


def test_a_compile_in_the_first_pass_is_not_the_result():
    seconds = iter([10.0, 0.1])
    found = timing.race({"a": timing.Contender(lambda count: timing.Timing(count, next(seconds)), 3, 4)}, 1)
    assert found["a"].rate == 40


def test_work_stops_when_the_time_is_up():
    items = timing.within(0.01, range(9))
    time.sleep(0.05)
    assert list(items) == [0]


FACTS = {
    "stored": "local",
    "other_fields": [],
    "threads": 2,
    "cores": 2,
    "busy_cores": 1.9,
    "kernels": "AVX2",
    "images": {"formats": {"JPEG": 9}, "left_to_pillow": {}, "resize": 256},
    "recordio": {"rate": 1000, "one_thread_rate": 900},
    "reading": {"first_rate": 50_000, "repeat_rate": 90_000, "samples": 1000},
    "trials": {"packed": 1100, "resized": 1300, "jpeg": 1000},
    "time_shares": {"reading": 0.2, "decoding": 0.8},
}


@pytest.mark.parametrize(
    ("change", "limit", "advice"),
    [
        ({}, "decoding", None),
        ({"trials": {"packed": 1100, "resized": 3000}}, "decoding", "3,000 a second, up from 1,100"),
        ({"trials": {"jpeg": 3000}}, "decoding", "--encoding jpg"),
        ({"trials": {"packed": 1500}}, "decoding", "Copied into a .rec"),
        ({"reading": {"first_rate": 200, "repeat_rate": 90_000, "samples": 99}}, "first reads", "chunks"),
        ({"reading": {"first_rate": 200, "repeat_rate": 90_000, "samples": 1}}, "decoding", None),
        ({"kernels": "SSE"}, "decoding", "no AVX2"),
        ({"busy_cores": 0.8}, "decoding", "only 0.8 of 2"),
        ({"cores": 8}, "decoding", "2 of the 8 cores"),
        ({"recordio": {"rate": 1000, "one_thread_rate": 520}}, "decoding", "more cores"),
        (
            {
                "other_fields": ["masks"],
                "trials": {"packed": 4000},
                "time_shares": {"reading": 0.1, "decoding": 0.2, "annotations": 0.7},
            },
            "annotations",
            "Without 'masks'",
        ),
    ],
)
def test_advice_follows_only_from_the_figures(change, limit, advice):
    found = advise(FACTS | change)
    assert found["limit"] == limit
    assert [advice in each for each in found["advice"]] == [True] * bool(advice)
