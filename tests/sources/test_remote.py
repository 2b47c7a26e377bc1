"""Remote storage: a real S3 server on loopback, and fsspec's and pyarrow's other file systems."""

import itertools
import pickle
import uuid
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pytest

import gpuload as gl
from gpuload.sources import storage
from tests.helpers import column, flat, write

ROWS = 4000
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "noise": np.random.default_rng(0).random(ROWS),
        "tokens": [[i] * (i % 3) for i in range(ROWS)],
    }
)


@pytest.fixture(scope="module")
def server():
    pytest.importorskip("moto")
    pytest.importorskip("s3fs")
    from tests.sources.s3 import serving

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with serving() as server:
            yield server


@pytest.fixture
def s3(server):
    """Two partitions of four row groups each, in a new bucket."""
    server.reset()
    server.bucket = uuid.uuid4().hex
    server.filesystem.mkdir(server.bucket)
    server.filesystem.pipe(f"{server.bucket}/data/_SUCCESS", b"")
    server.paths = [f"{server.bucket}/data/half={half}/part.parquet" for half in (0, 1)]
    halves = zip(server.paths, [TABLE[:2000], TABLE[2000:]], strict=True)
    server.footers = [server.put(path, half, row_group_size=500) for path, half in halves]
    return server


def read(s3, *columns, path="data", **options):
    url = f"s3://{s3.bucket}/{path}"
    return gl.read_parquet(url, columns or None, storage_options=s3.options, **options)


def ids(rows):
    with gl.Loader(rows.batch(300)) as loader:
        return flat(column(loader, "id"))


def fetched(s3):
    total = sum(size for _, size in s3.fetched)
    s3.fetched.clear()
    return total


def test_folders_globs_and_files(s3):
    assert column(read(s3), "tokens") == TABLE["tokens"].to_pylist()
    assert column(read(s3, "half", path="data/*/*.parquet"), "half") == [0] * 2000 + [1] * 2000
    assert ids(gl.read_parquet(s3.paths[1], filesystem=s3.filesystem)) == list(range(2000, ROWS))
    with pytest.raises(FileNotFoundError, match="absent"):
        read(s3, path="absent")


def test_only_the_footers_and_the_chosen_chunks_are_fetched(s3):
    rows = read(s3, "id", "tokens")
    assert fetched(s3) == sum(footer.serialized_size + 16 for footer in s3.footers)
    assert ids(rows) == list(range(ROWS))
    chunks = itertools.product(s3.footers, range(4), [0, 2])
    assert fetched(s3) == sum(f.row_group(g).column(c).total_compressed_size for f, g, c in chunks)


def test_filters_fetch_only_the_row_groups_that_may_pass(s3):
    rows = read(s3, "id", filters=[("half", "=", 1), ("id", ">=", 3900)])
    fetched(s3)
    assert ids(rows) == list(range(3900, ROWS))
    assert fetched(s3) == s3.footers[1].row_group(3).column(0).total_compressed_size


def test_a_large_row_group_is_fetched_once_and_in_parts(s3):
    values = np.random.default_rng(0).integers(1 << 62, size=1_500_000)
    s3.put(f"{s3.bucket}/large.parquet", pa.table({"id": values}), row_group_size=len(values))
    batches = iter(read(s3, path="large.parquet", block_bytes=1 << 20).batch(100_000))
    first = next(batches)
    assert (early := fetched(s3)) < values.nbytes / 2
    assert np.array_equal(np.concatenate([batch["id"] for batch in [first, *batches]]), values)
    assert early + fetched(s3) < 1.1 * values.nbytes


def test_requests_run_concurrently(s3):
    s3.delay = 0.1
    rows = read(s3, "id")
    assert s3.most_at_once == 2
    ids(rows)
    assert s3.most_at_once >= 4


def test_a_long_range_is_shared_among_requests(s3, monkeypatch):
    monkeypatch.setattr(storage, "_REQUEST_BYTES", 5000)
    assert ids(read(s3, path="data/half=0")) == list(range(2000))
    assert max(size for _, size in s3.fetched) == 5000


def test_a_transient_failure_is_retried(s3):
    rows, failed = read(s3), set()

    def once_for_each_method(request):
        if request.method not in failed:
            failed.add(request.method)
            return 503, "SlowDown"
        return None

    s3.failure = once_for_each_method
    assert ids(rows) == list(range(ROWS))
    assert failed == {"GET", "HEAD"}


@pytest.mark.parametrize("failure", [(403, "AccessDenied"), (500, "InternalError")])
def test_a_lasting_failure_is_an_error_and_not_a_short_epoch(s3, failure, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    rows = read(s3, block_bytes=30_000)
    s3.failure = lambda request: request.method == "GET" and "half=1" in request.path and failure
    with pytest.raises(gl.DataError, match=r"s3://.*half=1/part.parquet cannot be fetched"):
        ids(rows)
    s3.reset()
    assert ids(rows) == list(range(ROWS))


def test_a_refused_listing_is_not_an_empty_folder(s3):
    s3.failure = lambda request: (403, "AccessDenied")
    with pytest.raises(gl.DataError, match="credentials"):
        read(s3)


def test_an_object_that_is_replaced_or_deleted(s3):
    rows = read(s3)
    s3.put(s3.paths[1], TABLE[:2000], row_group_size=500)
    with pytest.raises(gl.DataError, match=r"half=1/part\.parquet was changed"):
        ids(rows)
    rows = read(s3)
    s3.filesystem.rm(s3.paths[0])
    with pytest.raises(gl.DataError, match=r"half=0/part\.parquet was deleted"):
        ids(rows)


def test_a_delta_table_is_refused(s3):
    s3.filesystem.pipe(f"{s3.bucket}/data/_delta_log/0.json", b"{}")
    with pytest.raises(gl.DataError, match="Delta"):
        read(s3)


def test_a_remote_dataset_pickles(s3):
    assert ids(pickle.loads(pickle.dumps(read(s3)))) == list(range(ROWS))


def test_other_file_systems(tmp_path):
    folder = write(tmp_path / "data", TABLE, files=2, group_rows=900)
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, f"inside/{path.name}")
    subtree = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    for rows in (
        gl.read_parquet(folder.as_uri()),
        gl.read_parquet(f"zip://inside::{tmp_path}/data.zip"),
        gl.read_parquet(folder, filesystem=pyarrow.fs.LocalFileSystem()),
        gl.read_parquet("data", filesystem=subtree),
    ):
        assert ids(rows) == list(range(ROWS))


def test_paths_on_two_file_systems_are_refused(tmp_path):
    for name in "a", "b":
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.write(write(tmp_path, {"x": [name]}) / "part-0.parquet", "data.parquet")
    with pytest.raises(ValueError, match="one file system"):
        gl.read_parquet([f"zip://data.parquet::{tmp_path}/{name}.zip" for name in "ab"])
