"""Settings for the tests and for the examples in docstrings."""

import pytest

# Modules that need pylibcudf or a trainer, a link that would be collected twice, and scripts.
collect_ignore = [
    "gpuload/columns/cudf.py",
    "gpuload/sources/cudf_reader.py",
    "gpuload/huggingface",
    "gpuload/kernels",
    "gpuload/lightning.py",
    "gpuload/__main__.py",
    "tests/loading/ddp_job.py",
]


@pytest.fixture(autouse=True)
def private_index_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GPULOAD_CACHE_DIR", str(tmp_path_factory.mktemp("index")))


@pytest.fixture(autouse=True)
def empty_folder_for_examples(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
