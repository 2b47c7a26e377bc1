import numpy as np
import pytest


@pytest.fixture(params=["ints", "pairs"])
def lengths(request):
    """A thousand lengths from 10 to 99, as a list."""
    drawn = np.random.default_rng(0).integers(10, 100, (1000, 2)).tolist()
    return [row[0] if request.param == "ints" else tuple(row) for row in drawn]
