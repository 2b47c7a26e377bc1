import pytest


@pytest.fixture(autouse=True)
def private_index_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULOAD_CACHE_DIR", str(tmp_path / "index"))
