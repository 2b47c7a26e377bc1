"""moto's S3 on loopback, behind a layer that counts requests and makes them fail."""

import io
import threading
import time
from contextlib import contextmanager

import pyarrow.parquet as pq
import s3fs
from moto.server import create_backend_app
from werkzeug.wrappers import Request, Response

from tests.sources import web


class Server:
    def __init__(self):
        self._s3, self._lock = create_backend_app("s3"), threading.Lock()
        self.reset()

    def reset(self):
        self.requests = []  # The method and the key or listed prefix of each.
        self.fetched = []  # The key and the size of each object or range that was served.
        self.failure = lambda request: None  # An HTTP status and an S3 code, to fail a request.
        self.sending = lambda body: [body]
        self.delay = self.most_at_once = self._at_once = 0

    def __call__(self, environ, start_response):
        request = Request(environ)
        self.requests.append((request.method, request.args.get("prefix", request.path)))
        if failure := self.failure(request):
            body = f"<Error><Code>{failure[1]}</Code><Message>injected</Message></Error>"
            return Response(body, failure[0])(environ, start_response)
        if request.method != "GET" or request.args:
            return self._s3(environ, start_response)
        with self._lock:
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        time.sleep(self.delay)
        with self._lock:
            body = b"".join(self._s3(environ, start_response))
            self._at_once -= 1
            self.fetched.append((request.path, len(body)))
        return self.sending(body)

    def put(self, path, table, **options):
        """Store a table, and return its footer."""
        file = io.BytesIO()
        pq.write_table(table, file, **options)
        self.filesystem.pipe(path, file.getvalue())
        return pq.read_metadata(file)


@contextmanager
def serving():
    server = Server()
    with web.serving(server) as server.url:
        server.options = {
            "endpoint_url": server.url,
            "key": "test",
            "secret": "test",
            "client_kwargs": {"region_name": "eu-west-1"},
            "config_kwargs": {"retries": {"total_max_attempts": 1}},
        }
        server.filesystem = s3fs.S3FileSystem(**server.options, skip_instance_cache=True)
        yield server
