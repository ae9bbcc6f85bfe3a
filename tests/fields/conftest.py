import os

import pytest

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.rec"


@pytest.fixture
def service(tmp_path):
    """The URL of a server for the test's own folder."""
    from tests.service.support import serving

    with serving(tmp_path, token="") as url:
        yield url
