"""Datasets that are reached through symbolic links."""

import pytest

from recordio import Dataset, RecordIter


def test_a_state_from_when_a_link_hid_the_manifest_still_resumes(ten, forty, tmp_path):
    (tmp_path / "links").mkdir()
    for suffix in (".rec", ".idx"):
        (tmp_path / "links" / "a").with_suffix(suffix).symlink_to(ten.with_suffix(suffix))
    before = RecordIter(ten, 4, shuffle=True, manifest=False)
    before.next()
    after = RecordIter(tmp_path / "links" / "a.rec", 4, shuffle=True)
    assert after.dataset.fingerprint != before.dataset.fingerprint
    after.load_state_dict(before.state_dict())
    assert after.next().position.tolist() == before.next().position.tolist()
    with pytest.raises(ValueError, match="another dataset"):
        after.load_state_dict(RecordIter(forty, 4, shuffle=True, manifest=False).state_dict())


def test_a_face_sets_property_is_found_beside_the_links_target(ten, tmp_path):
    (ten.parent / "property").write_text("10,4,6")
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "a.rec").symlink_to(ten)
    assert Dataset(tmp_path / "links" / "a.rec").kind == "faces"
