"""States that a release saved go on with the batches that followed them there."""

import json
from pathlib import Path

import pytest

from tests.formats.checkpoints import build, digest, sequels

CASES = [
    pytest.param(path.parent, case, id=f"{path.parent.name} {case['kind']}")
    for path in sorted(Path(__file__).parent.glob("v*/checkpoints.jsonl"))
    for case in map(json.loads, path.read_text().splitlines())
]


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_every_moment_goes_on_with_the_same_bytes(folder, case, tmp_path):
    batches = build(case["kind"], folder / "source", tmp_path)
    for name, moment in case["moments"].items():
        state = moment["state"] | {"pipeline": case["pipeline"]}
        found = sequels(batches, len(moment["ranks"]), state)
        assert list(map(digest, found)) == moment["ranks"], name
