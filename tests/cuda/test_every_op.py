"""Every op gives the CPU's bytes."""

import pytest

from tests.cuda.compare import assert_same
from tests.ops.every_op import CASES, source


@pytest.mark.parametrize("op", CASES)
def test_both_devices_give_the_same_bytes(tmp_path, op, reader):
    rows = source(tmp_path)
    assert_same(lambda: CASES[op][0](rows).shuffle().batch(7), reader)
