import os

import pytest

import recordio
from recordio.records import listing
from recordio.records.listing import list_files
from recordio.storage.paths import slashed
from recordio.upkeep.verify import verify
from tests.records.support import write
from tests.stores import BUCKET, seaweed


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def find_files(*arguments):
    return list(map(slashed, listing.find_files(*arguments)))


def touch(*paths):
    for path in paths:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        open(path, "wb").close()
    return sorted(paths)


def shards(folder, numbers, count=4):
    return touch(*(f"{folder}/t-{number:05}-of-{count:05}.rec" for number in numbers))


@pytest.mark.parametrize(
    "source", ["d", "d/", "d/*", "d/t-*.rec", "**/*.rec", "d/**", "d/t-0000[1-2]-*", ["d"]]
)
def test_a_missing_shard_is_named(source):
    shards("d", [0, 1, 3])
    with pytest.raises(recordio.RecordIOError, match=r"d[/\\]t-00002-of-00004\.rec: this shard is missing"):
        find_files(source)


def test_a_list_or_a_narrower_pattern_is_taken_as_given():
    files = shards("d", [0, 1, 3])
    assert find_files(files) == find_files("d/t-0000[013]-*.rec") == files
    assert find_files("d/t-00003*") == files[2:]


def test_a_set_may_count_from_1_or_be_dealt_over_folders():
    assert shards("one", [1, 2, 3, 4]) == find_files("one")
    dealt = shards("disk0", [0, 2]) + shards("disk1", [1, 3])
    assert find_files("disk*/*.rec") == find_files(["disk0", "disk1"]) == dealt
    assert touch("n/top-100-of-1000.rec", "n/fold-1-of-5.rec") == find_files("n")


def test_a_whole_set_does_not_stand_in_for_its_namesake():
    shards("en", range(9), 9), shards("fr", [0, 5], 9)
    (gap,) = list_files("*/*.rec").gaps
    assert slashed(gap.path) == "fr/t-00001-of-00009.rec" and "t-00004-of-00009.rec and 3 more" in gap.reason


@pytest.mark.parametrize("source", ["d", "d/*", "d/*.rec", "**/v*.rec"])
def test_an_unfinished_split_is_refused(source):
    touch("d/train.rec", "d/val.rec.unfinished")
    with pytest.raises(recordio.RecordIOError, match=r"val\.rec\.unfinished: .* run it again"):
        find_files(source)
    assert find_files("d/tr*.rec") == find_files("d/train.rec") == ["d/train.rec"]


def test_loaders_refuse_and_verify_reports_and_goes_on(tmp_path):
    for number in (0, 2):
        write(tmp_path / f"t-0000{number}-of-00003.rec", [b"%d" % number])
    for opening in (recordio.Dataset, recordio.RecordIter):
        with pytest.raises(recordio.RecordIOError, match="t-00001-of-00003"):
            opening(tmp_path)
    touch("t-00000-of-00003.rec.unfinished")
    report = verify(".")
    assert [slashed(fault.path) for fault in report.faults] == [
        "./t-00000-of-00003.rec.unfinished",
        "./t-00001-of-00003.rec",
    ]
    assert report.records == 2


def test_a_store_is_held_to_the_same_rules(tmp_path):
    with seaweed(tmp_path) as options:
        stem = f"{BUCKET}/d[1]/t-0000"
        files = [write(f"{stem}{at}-of-00003.rec", [b"x"], storage_options=options) for at in (0, 2)]
        for source in ("d[1]", "d[1]/*.rec", "**/t-*"):
            with pytest.raises(recordio.RecordIOError, match=r"t-00001-of-00003\.rec: this shard"):
                find_files(f"{BUCKET}/{source}", options)
        assert [fault.path for fault in verify(stem + "*", storage_options=options).faults] == [
            f"{stem}1-of-00003.rec"
        ]
        assert find_files(stem + "[02]*.rec", options) == files
        write(files[0] + ".unfinished", [], storage_options=options)
        for source in (f"{BUCKET}/d[1]/", stem + "[02]*.rec"):
            with pytest.raises(recordio.RecordIOError, match="run it again"):
                find_files(source, options)


def test_a_name_with_brackets_means_itself():
    touch("d[1]/a.rec", "d1/a.rec", "d2/a.rec", "e[1]/notes.txt", "e1/a.rec", "f/d[1]/a.rec", "f/d1/a.rec")
    assert find_files("d[1]/*.rec") == find_files("d[[]1]/*.rec") == ["d[1]/a.rec"]
    assert find_files("*/d[1]/*.rec") == ["f/d[1]/a.rec"]
    assert find_files("d[12]/*.rec") == ["d1/a.rec", "d2/a.rec"]
    with pytest.raises(FileNotFoundError):
        find_files("e[1]/*.rec")


def test_a_star_passes_over_what_lies_beside_records():
    touch("d/a.rec", "d/a.idx", "d/a.idx.old1", "d/a.rec.journal.new", "d/property", "d/b.pb")
    assert find_files("d/*") == ["d/a.rec", "d/b.pb"]


def test_links_give_each_file_once():
    touch("g/v1/a.rec", "elsewhere/b.rec")
    for link, target in [("latest", "v1"), ("v1/up", ".."), ("more", "../elsewhere"), ("v1/0.rec", "a.rec")]:
        os.symlink(target, f"g/{link}")
    assert find_files("g/**/*.rec") == find_files("g/*/*.rec") == ["g/more/b.rec", "g/v1/a.rec"]
    assert find_files("g/v1") == ["g/v1/a.rec"]
    assert len(find_files(["g/v1/a.rec", "g/latest/a.rec"])) == 2


def test_links_to_one_file_stay_if_they_are_shards_or_have_indexes_of_their_own():
    touch("all.rec", "d/train.idx", "d/val.idx")
    links = [f"d/{name}.rec" for name in ("t-00000-of-00002", "t-00001-of-00002", "train", "val")]
    for link in links:
        os.symlink("../all.rec", link)
    assert find_files("d") == links


def test_a_pattern_minds_letter_case_as_the_systems_own_glob_does():
    touch("d/a.rec", "d/B.REC")
    assert find_files("d/*.rec") == (["d/B.REC", "d/a.rec"] if os.name == "nt" else ["d/a.rec"])
