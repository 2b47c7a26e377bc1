"""Answers recorded from gluon-nlp."""

import json

import pytest

from gpuload import samplers
from tests.helpers import plain

pytestmark = pytest.mark.filterwarnings("ignore:.*(buckets are empty|is ignored)")

SCHEMES = ["ConstWidthBucket", "LinearWidthBucket", "ExpWidthBucket"]
SAMPLERS = sorted(set(samplers.__all__) - {*SCHEMES, "BucketScheme"})


@pytest.fixture(scope="module")
def cases(outside):
    return json.loads((outside / "golden" / "samplers.json").read_text())["cases"]


def sound(cases, name):
    chosen = [c for c in cases if c["sampler"] == name and not {"upstream_quirk", "raises"} & {*c}]
    assert chosen
    return chosen


def build(case):
    arguments = dict(case["args"])
    if "sampler" in arguments:
        arguments["sampler"] = build(arguments["sampler"])
    if scheme := dict(arguments.get("bucket_scheme", {})):
        arguments["bucket_scheme"] = getattr(samplers, scheme.pop("name"))(**scheme)
    return getattr(samplers, case["sampler"])(**arguments)


@pytest.mark.parametrize("name", SCHEMES)
def test_schemes_give_the_recorded_keys(cases, name):
    for case in sound(cases, name):
        assert plain(build(case)(**case["call"])) == case["expected"], case


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_give_the_recorded_order(cases, name):
    for case in sound(cases, name):
        sampler, expected = build(case), case["expected"]
        items = plain(sampler)
        assert items[: len(expected)] == expected, case["args"]
        assert len(items) == len(sampler) == case["len"]
        assert len(items) == len(expected) + case.get("random_extras", 0)
        for fact in {"bucket_keys", "batch_sizes", "bucket_counts"} & case.keys():
            assert plain(getattr(sampler, fact)) == case[fact]


def test_what_upstream_refuses_is_a_value_error(cases):
    refused = [case for case in cases if "raises" in case]
    assert refused
    for case in refused:
        with pytest.raises(ValueError):
            build(case)
