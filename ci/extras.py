"""Resolves each row of the table of extras in the manual. Its arguments are ``uv pip compile``."""

import re
import subprocess
import sys
from pathlib import Path

ROW = re.compile(r"^\| `((?:torch|jax|tensorflow)\S*)` \| (`cu[^|]*) \|", re.MULTILINE)

rows = ROW.findall(Path("docs/gpu.md").read_text())
assert rows, "the table is gone"
for framework, extras in rows:
    for extra in re.findall("`(.*?)`", extras):
        print(f"{extra} with {framework}", flush=True)
        command = [*sys.argv[1:], "pyproject.toml", "-", "--extra", extra]
        subprocess.run(command, input=framework, text=True, stdout=subprocess.DEVNULL, check=True)
