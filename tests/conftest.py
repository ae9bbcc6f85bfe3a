import contextlib
import os
import random
import signal
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the tests of interrupts need it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A storage client that lost its options must fail here, not go looking for a cloud's credentials.
os.environ["AWS_METADATA_ENDPOINT"] = "http://127.0.0.1:9"
# No library may report usage or look for updates.
for name in ("HF_HUB_DISABLE_TELEMETRY", "NO_ALBUMENTATIONS_UPDATE"):
    os.environ[name] = "1"

# The indexes of scanned files stay out of the user's own cache.
_indexes = tempfile.TemporaryDirectory()
os.environ["RECORDIO_INDEX_DIR"] = _indexes.name


def _skip_for_link(target, link, *_, **__):
    if not os.fspath(link).endswith("current"):  # pytest's own, to its newest temporary folder.
        pytest.skip("this system makes no symbolic links")


# Windows makes links only for developers, and Wine says that it has made them and has not.
with tempfile.TemporaryDirectory() as _folder:
    with contextlib.suppress(OSError):
        os.symlink(_folder, os.path.join(_folder, "link"))
    if not os.listdir(_folder):
        os.symlink = _skip_for_link


@pytest.fixture(autouse=True)
def seeded():
    """A Dataset's transforms draw on Python's generator."""
    random.seed(0)
