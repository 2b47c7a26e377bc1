"""Runs the code blocks of the README and the manual, and compares what they print.

The blocks of a page run from top to bottom in an empty folder, and its ``python`` blocks share one
namespace. A ``text`` block directly after a ``python`` or ``sh`` block is that block's output, in
which ``...`` stands for anything. A block after a line such as ``<!-- needs: a GPU -->`` is only
checked for its syntax. With ``GPULOAD_WRITE_OUTPUTS=1``, an output that differs is rewritten.
"""

import contextlib
import doctest
import io
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- needs: (?P<needs>[^\n]+) -->\n+)?"
    r"```(?P<language>[^\n]*)\n(?P<code>.*?)^```\n"
    r"(?:\n*```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
NOT_CODE = ("", "text", "json", "toml", "yaml")
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_python(code, namespace, *, dry):
    program = compile(code, namespace["__file__"], "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if not dry:
            exec(program, namespace)
    return printed.getvalue()


def run_shell(code, namespace, *, dry):
    command = ["bash", "-enc" if dry else "-ec", code]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


RUNNERS = {"python": run_python, "sh": run_shell}


def differences(page):
    """Run the page, and yield each block whose output is not the one shown, with what it was."""
    text = page.read_text()
    namespace = {"__name__": "__main__", "__file__": str(page)}
    for block in BLOCK.finditer(text):
        if block["language"] in NOT_CODE:
            continue
        # With these empty lines, a traceback gives the page's own line numbers.
        code = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        printed = RUNNERS[block["language"]](code, namespace, dry=bool(block["needs"]))
        compared = block["output"] is not None and not block["needs"]
        if compared and not doctest.OutputChecker().check_output(block["output"], printed, LOOSELY):
            yield block, printed


@pytest.fixture(autouse=True)
def own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with mock.patch.dict(os.environ, PATH=path):
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_runs_and_prints_what_it_shows(page):
    found = list(differences(page))
    if found and os.environ.get("GPULOAD_WRITE_OUTPUTS"):
        text = page.read_text()
        for block, printed in reversed(found):
            text = text[: block.start("output")] + printed + text[block.end("output") :]
        page.write_text(text)
    report = [
        f"{block['code']}--- shows\n{block['output']}--- prints\n{out}" for block, out in found
    ]
    if report:
        pytest.fail("\n".join(report), pytrace=False)


def test_a_wrong_output_is_found_and_a_marked_block_is_not_run(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 2\n```\n\n<!-- needs: a GPU -->\n```python\nx = 5\n```\n\n"
        "```python\nprint(x)\n```\n\n```text\n3\n```\n\n"
        "```sh\necho one two\n```\n\n```text\none ...\n```\n"
    )
    assert [(block["output"], out) for block, out in differences(page)] == [("3\n", "2\n")]
