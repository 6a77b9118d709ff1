import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real tracks, fences and feeds, which is not part of the repository."""
    folder = os.environ.get("GEOSTREAMZ_TEST_DATA")
    if not folder:
        pytest.skip("GEOSTREAMZ_TEST_DATA does not name a folder of real test data")
    return Path(folder).resolve()
