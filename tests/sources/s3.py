"""moto's S3 on loopback, behind a layer that counts requests and makes them fail."""

import io
import logging
import threading
import time
from contextlib import contextmanager

import pyarrow.parquet as pq
import s3fs
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response


class Server:
    def __init__(self):
        self._s3, self._lock = create_backend_app("s3"), threading.Lock()
        self.reset()

    def reset(self):
        self.fetched = []  # The key and the size of each object or range that was served.
        self.failure = lambda request: None  # An HTTP status and an S3 code, to fail a request.
        self.delay = self.most_at_once = self._at_once = 0

    def __call__(self, environ, start_response):
        request = Request(environ)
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
        return [body]

    def put(self, path, table, **options):
        """Store a table, and return its footer."""
        file = io.BytesIO()
        pq.write_table(table, file, **options)
        self.filesystem.pipe(path, file.getvalue())
        return pq.read_metadata(file)


@contextmanager
def serving():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    http = make_server("127.0.0.1", 0, server, threaded=True)
    thread = threading.Thread(target=http.serve_forever, args=[0.01])
    thread.start()
    try:
        server.options = {
            "endpoint_url": f"http://127.0.0.1:{http.server_port}",
            "key": "test",
            "secret": "test",
            "client_kwargs": {"region_name": "eu-west-1"},
            "config_kwargs": {"retries": {"max_attempts": 1}},
        }
        server.filesystem = s3fs.S3FileSystem(**server.options, skip_instance_cache=True)
        yield server
    finally:
        http.shutdown()
        thread.join()
        http.server_close()
