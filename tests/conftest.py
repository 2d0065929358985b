import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def real_data():
    """The folder of real market data, which may not be redistributed and so is not in the repository."""
    folder = Path(os.environ.get("NEXTOPEN_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real market data: set NEXTOPEN_TEST_DATA to its folder")
    return folder
