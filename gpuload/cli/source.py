"""The dataset that ``inspect`` and ``index`` are pointed at."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager

from .. import threads
from ..context import Context
from ..runtime.environment import device_and_reader
from ..runtime.ranks import thread_count
from ..schema import Schema


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, folder, glob or URL")


def list_columns(schema: Schema) -> list[str]:
    return [name for name, field in schema.items() if field.shape[:1] == (None,)]


@contextmanager
def running(device: str) -> Iterator[Context]:
    """Carry out steps in this thread, as a loader does when it counts."""
    with (
        closing(Context(*device_and_reader(device, "auto", None))) as context,
        threads.allowed(thread_count()),
        context.device.working("count"),
    ):
        yield context
