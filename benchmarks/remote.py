"""Reading from S3, against pyarrow: ``python -m benchmarks.remote``.

The server is moto's, in another process on loopback, with a delay added to each request.
"""

import argparse
import io
import logging
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import s3fs

import gpuload as gl

from .files import epoch, fastest
from .timing import table

DELAY = 0.05
BATCH_SIZE = 4096
COLUMNS, CHOSEN = [f"c{number}" for number in range(8)], ["c0", "c1", "c5"]


class Bucket:
    """The numbers that the server and the benchmark share."""

    def __init__(self, context: Any) -> None:
        self.port, self.delay = context.Value("i"), context.Value("d")
        self.requests, self.bytes = context.Value("q"), context.Value("q")
        self.ready = context.Event()

    def serve(self) -> None:
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        s3, lock = create_backend_app("s3"), threading.Lock()

        def application(environ: Any, start_response: Any) -> list[bytes]:
            time.sleep(self.delay.value)
            with lock:
                body = b"".join(s3(environ, start_response))
                self.requests.value += 1
                self.bytes.value += len(body)
            return [body]

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, application, threaded=True)
        self.port.value = server.server_port
        self.ready.set()
        server.serve_forever()

    @property
    def options(self) -> dict[str, Any]:
        endpoint, region = f"http://127.0.0.1:{self.port.value}", {"region_name": "eu-west-1"}
        return {"endpoint_url": endpoint, "key": "test", "secret": "test", "client_kwargs": region}

    def ours(self, folder: str, columns: list[str] | None = None) -> gl.Dataset:
        """Open a folder, with no footer kept from before."""
        with tempfile.TemporaryDirectory() as os.environ["GPULOAD_CACHE_DIR"]:
            return gl.read_parquet(f"s3://bucket/{folder}", columns, storage_options=self.options)

    def arrows(self, folder: str) -> Any:
        filesystem = pyarrow.fs.S3FileSystem(
            access_key="test",
            secret_key="test",
            region="eu-west-1",
            endpoint_override=self.options["endpoint_url"],
        )
        return ds.dataset(f"bucket/{folder}", filesystem=filesystem)

    def traffic(self, work: Callable[[], object]) -> tuple[int, int]:
        """The requests that some work makes, and the bytes that it is sent."""
        self.requests.value = self.bytes.value = 0
        work()
        return self.requests.value, self.bytes.value


@contextmanager
def serving() -> Iterator[Bucket]:
    context = multiprocessing.get_context("spawn")
    bucket = Bucket(context)
    server = context.Process(target=bucket.serve, daemon=True)
    server.start()
    try:
        if not bucket.ready.wait(120):
            raise TimeoutError("the S3 server did not start")
        yield bucket
    finally:
        server.terminate()
        server.join()


def fill(bucket: Bucket, small_files: int, large_files: int) -> int:
    """Store both folders, and return the size of the large files' chosen columns."""
    rng, small, large = np.random.default_rng(0), io.BytesIO(), io.BytesIO()
    pq.write_table(pa.table({name: rng.random(100) for name in COLUMNS}), small)
    rows = pa.table({name: rng.random(200_000, np.float32) for name in COLUMNS})
    pq.write_table(rows, large, row_group_size=50_000, use_dictionary=False)
    store = s3fs.S3FileSystem(**bucket.options)
    store.mkdir("bucket")
    for folder, file, count in ("small", small, small_files), ("large", large, large_files):
        paths = [f"bucket/{folder}/{number}.parquet" for number in range(count)]
        store.pipe(dict.fromkeys(paths, file.getvalue()), batch_size=8)
    footer = pq.read_metadata(large)
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (group.column(COLUMNS.index(name)) for group in groups for name in CHOSEN)
    return large_files * sum(chunk.total_compressed_size for chunk in chunks)


def compare(bucket: Bucket, files: int, chosen_bytes: int, rounds: int) -> Iterator[list[str]]:
    ours, arrows = fastest(
        lambda: bucket.ours("small"), lambda: bucket.arrows("small").count_rows(), rounds=rounds
    )
    yield [
        f"Open {files:,} files",
        f"{ours:.2f} s",
        f"{arrows:.2f} s",
        f"{ours / arrows:.2f}",
        "1.2",
    ]

    def scan(dataset: Any) -> int:
        return sum(map(len, dataset.to_batches(columns=CHOSEN, batch_size=BATCH_SIZE)))

    rows, dataset = bucket.ours("large", CHOSEN), bucket.arrows("large")
    assert epoch(rows, BATCH_SIZE) == scan(dataset)
    ours, arrows = fastest(lambda: epoch(rows, BATCH_SIZE), lambda: scan(dataset), rounds=rounds)
    yield ["An epoch", f"{ours:.2f} s", f"{arrows:.2f} s", f"{ours / arrows:.2f}", "1"]

    sent = [
        bucket.traffic(lambda: epoch(bucket.ours("large", CHOSEN), BATCH_SIZE)),
        bucket.traffic(lambda: scan(bucket.arrows("large"))),
    ]
    cells = [f"{size / 1e6:.1f} MB in {requests} requests" for requests, size in sent]
    ratio = f"{sent[0][1] / chosen_bytes:.2f} of the chosen columns"
    yield ["Fetched by opening and an epoch", *cells, ratio, "1.1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of files")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    small_files, large_files = (max(1, round(count * arguments.scale)) for count in (1000, 32))
    with serving() as bucket:
        chosen_bytes = fill(bucket, small_files, large_files)
        bucket.delay.value = DELAY
        header = [f"S3, {DELAY * 1000:.0f} ms a request", "gpuload", "pyarrow", "Ratio", "At most"]
        table(header, compare(bucket, small_files, chosen_bytes, arguments.rounds))


if __name__ == "__main__":
    main()
