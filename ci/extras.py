"""Resolves each row of the table of extras in the manual. Its arguments are ``uv pip compile``."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROW = re.compile(r"^\| `((?:torch|jax|tensorflow)\S*)` \| `(cu\S*)` \|", re.MULTILINE)


def resolve(row: tuple[str, str]) -> str:
    framework, extra = row
    command = [*sys.argv[1:], "pyproject.toml", "-", "--extra", extra]
    subprocess.run(command, input=framework, text=True, stdout=subprocess.DEVNULL, check=True)
    return f"{extra} resolves with {framework}"


rows = ROW.findall(Path("docs/gpu.md").read_text())
assert rows, "the table is gone"
with ThreadPoolExecutor(4) as pool:
    print(*pool.map(resolve, rows), sep="\n")
