import pytest

from tests.transforms.support import assorted


@pytest.fixture(scope="session")
def assorted_path(tmp_path_factory):
    return assorted(tmp_path_factory.mktemp("assorted") / "assorted.rec")


@pytest.fixture(scope="module")
def assorted_url(assorted_path):
    from tests.service.support import serving

    with serving(assorted_path.parent, token="") as url:
        yield url
