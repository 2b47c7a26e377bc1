"""Settings for the tests and for the examples in docstrings."""

import pytest

# These import pylibcudf and have no examples; the link would collect the kernels twice.
collect_ignore = ["gpuload/columns/cudf.py", "gpuload/sources/cudf_reader.py", "gpuload/kernels"]


@pytest.fixture(autouse=True)
def private_index_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GPULOAD_CACHE_DIR", str(tmp_path_factory.mktemp("index")))
