from typing import NamedTuple

import pytest

from gpuload.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def gpuload(capsys):
    """Run the command in this process."""

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run
