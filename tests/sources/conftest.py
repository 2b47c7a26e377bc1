import pytest

from gpuload.sources import storage


@pytest.fixture
def opened(monkeypatch):
    """The path of a local file each time that one of its row groups is decoded."""
    paths, open_file = [], storage.Local.open

    def recording(self, path, *arguments):
        paths.append(path)
        return open_file(self, path, *arguments)

    monkeypatch.setattr(storage.Local, "open", recording)
    return paths
