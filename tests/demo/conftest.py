import pytest
from click.testing import CliRunner

from recordio.cli.main import main


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """The demo's folder. Tests only read it."""
    folder = tmp_path_factory.mktemp("drawn") / "demo"
    result = CliRunner().invoke(main, ["demo", str(folder), "--data-only"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return folder
