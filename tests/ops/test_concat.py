import numpy as np
import pytest

import gpuload as gl
from tests.helpers import column, plain


def test_columns_match_by_name_and_widen():
    first = gl.from_frame({"a": np.int8([1]), "b": ["x"]})
    both = gl.concat([first, gl.from_frame({"b": ["y"], "a": [1000]})])
    assert plain(list(both)) == [{"a": 1, "b": "x"}, {"a": 1000, "b": "y"}]
    assert repr(both).count("from_frame") == 2


def test_a_later_shuffle_mixes_all():
    both = gl.concat([gl.from_frame({"x": range(n, n + 50)}) for n in (0, 50)]).shuffle()
    order = column(both, "x")
    assert sorted(order) == list(range(100))
    assert 10 < sum(x < 50 for x in order[:50]) < 40


def test_a_difference_fails_at_the_call():
    rows = gl.from_frame({"a": [1]})
    for other in {"b": [1]}, {"a": ["text"]}:
        with pytest.raises(ValueError, match="'a'"):
            gl.concat([rows, gl.from_frame(other)])
    with pytest.raises(ValueError, match="endless"):
        gl.concat([rows.repeat(), rows])
    with pytest.raises(ValueError, match="at least one"):
        gl.concat([])
