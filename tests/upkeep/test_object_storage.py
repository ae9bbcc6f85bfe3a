import pytest

from recordio import Dataset
from recordio.packing import pack
from recordio.upkeep.extract import extract
from recordio.upkeep.info import info
from recordio.upkeep.merge import merge
from recordio.upkeep.repair import repair
from recordio.upkeep.split import split_into_shards
from recordio.upkeep.verify import verify
from recordio.upkeep.view import view
from tests.stores import BUCKET, seaweed
from tests.support import ROOT


def test_every_request_of_every_tool_goes_to_the_store_that_was_given(tmp_path_factory, monkeypatch):
    pytest.importorskip("obstore")
    from recordio.storage import stores

    out, connect = tmp_path_factory.mktemp("out"), stores.Object.__init__
    with seaweed(tmp_path_factory.mktemp("s3")) as options:

        def only_with_our_options(self, url, given):
            # Without them, a client would look for credentials elsewhere.
            assert given and given["endpoint"] == options["endpoint"]
            connect(self, url, given)

        monkeypatch.setattr(stores.Object, "__init__", only_with_our_options)
        store = {"storage_options": options}
        train, val, both = f"{BUCKET}/train.rec", f"{BUCKET}/val.rec", f"{BUCKET}/all/both.rec"
        pack(ROOT / "data/train", train, **store)
        pack(ROOT / "data/val", val, classes=train, resize=32, **store)
        merge(both, [train, val], **store)
        split_into_shards(both, f"{BUCKET}/shards/part", 3, **store)
        report = verify(f"{BUCKET}/shards/", decode=True, **store)
        assert (report.records, report.faults) == (140, [])
        assert info(both, **store)["class_counts"] == {"circle": 36, "square": 34, "star": 36, "triangle": 34}
        assert extract(f"{BUCKET}/shards/", out / "images", **store).records == 140
        assert view(val, count=1, **store).width == 176
        repair(val, out / "val.rec", **store)
    assert len(Dataset(out / "val.rec")) == 37
