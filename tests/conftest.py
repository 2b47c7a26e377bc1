import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def outside():
    """The folder with ``data/`` and ``golden/``, which are not part of the project."""
    if not os.environ.get("GPULOAD_TEST_DATA"):
        pytest.skip("GPULOAD_TEST_DATA is not set")
    return Path(os.environ["GPULOAD_TEST_DATA"])
