"""The choice between cuDF and Arrow, against what libcudf itself makes of each footer."""

import datetime
import decimal
import os
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pylibcudf as plc
import pytest

import gpuload as gl
from tests.cuda.compare import assert_same, load
from tests.cuda.standins import decoder, runtime
from tests.helpers import plain, write

Id = plc.TypeId
NUMBERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
CENTS = [decimal.Decimal("1.25"), decimal.Decimal("-3.50")]


def _numbers(type):
    return pa.array([1, 0], f"int{max(type.bit_width, 8)}").cast(type)


# What is written, and libcudf's type for it.
FOR_CUDF = {
    **{
        name: (pa.array([1, 2], name), Id[name.upper()])
        for name in [*NUMBERS, "float32", "float64"]
    },
    "bool": (pa.array([True, False]), Id.BOOL8),
    "date": (pa.array([datetime.date(1969, 1, 2), datetime.date(2024, 2, 29)]), Id.TIMESTAMP_DAYS),
    "seconds": (_numbers(pa.timestamp("s")), Id.TIMESTAMP_MILLISECONDS),
    "zoned": (_numbers(pa.timestamp("us", "Asia/Tokyo")), Id.TIMESTAMP_MICROSECONDS),
    "nanoseconds": (_numbers(pa.timestamp("ns")), Id.TIMESTAMP_NANOSECONDS),
    "duration": (_numbers(pa.duration("ms")), Id.INT64),
    "string": (pa.array(["é", None]), Id.STRING),
    "large string": (pa.array(["é", ""], pa.large_string()), Id.STRING),
    "string view": (pa.array(["é", None], pa.string_view()), Id.STRING),
    "json": (pa.array(["{}", "1"], pa.json_()), Id.STRING),
    "dictionary": (pa.array(["a", "a"]).dictionary_encode(), Id.STRING),
    "list": (pa.array([[1.5, None], None]), Id.LIST),
    "large list": (pa.array([[1], []], pa.large_list(pa.int8())), Id.LIST),
    "fixed list": (pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)), Id.LIST),
    "lists of lists": (pa.array([[["a"], None], []]), Id.LIST),
    "decimal of 9": (pa.array(CENTS, pa.decimal128(9, 2)), Id.DECIMAL32),
    "decimal of 18": (pa.array([None, CENTS[1]], pa.decimal128(18, 3)), Id.DECIMAL64),
    "decimals of 30": (pa.array([CENTS, None], pa.list_(pa.decimal128(30, 2))), Id.LIST),
    "struct": (pa.array([{"a": 1.5, "b": {"c": ["x"], "d": "y"}}, None]), Id.STRUCT),
    "list of structs": (pa.array([[{"a": 1.5, "b": [1]}, None], None]), Id.LIST),
}
FOR_ARROW = {
    "float16": (pa.array(np.float16([1, 2])), Id.STRING),
    "binary": (pa.array([b"\xff", None]), Id.STRING),
    "fixed binary": (pa.array([b"ab", b"cd"], pa.binary(2)), Id.STRING),
    "uuid": (pa.array([uuid.UUID(int=n).bytes for n in (1, 2)], pa.uuid()), Id.STRING),
    "decimal256": (pa.array(CENTS, pa.decimal256(60, 2)), Id.STRING),
    "null": (pa.nulls(2), Id.STRING),
    "time": (_numbers(pa.time32("ms")), Id.DURATION_MILLISECONDS),
    "bool8": (pa.array([1, 0], pa.bool8()), Id.INT8),
    "list of float16": (pa.ListArray.from_arrays([0, 1, 2], np.float16([1, 2])), Id.LIST),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3))), Id.LIST),
    "structs with binary in a list": (pa.array([[{"a": 1, "b": b"\xff"}], []]), Id.LIST),
    "a dotted field": (pa.array([{"a.b": 1.5}, None]), Id.STRUCT),
    "map": (pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())), Id.LIST),
}


def _libcudf_type(path):
    contents = [Path(path).read_bytes()]
    metadata = plc.io.parquet_metadata.read_parquet_metadata(plc.io.SourceInfo(contents))
    return metadata.schema().column_types()["x"].id()


def _assert_read_by(reader, path):
    rows = gl.read_parquet(path)
    assert f"read by {reader}" in rows.explain()
    assert_same(lambda: rows.batch(2), "cudf" if reader == "cudf" else "auto")
    if reader == "arrow":
        with pytest.raises(gl.DataError, match=r"reader='cudf' cannot decode column 'x.*'auto'"):
            load(rows.batch(2), "cuda", reader="cudf")


@pytest.mark.parametrize("name", FOR_CUDF | FOR_ARROW)
def test_a_type_goes_to_the_reader_that_keeps_it(tmp_path, name):
    array, type = (FOR_CUDF | FOR_ARROW)[name]
    write(tmp_path, {"x": array})
    assert _libcudf_type(tmp_path / "part-0.parquet") == type
    _assert_read_by("cudf" if name in FOR_CUDF else "arrow", tmp_path)


@pytest.mark.standins
def test_only_the_fields_that_are_wanted_are_decoded(tmp_path):
    row = {"bytes": b"\xff", "size": 2, "boxes": [{"x": 1, "y": 2.5}], "name": "a"}
    write(tmp_path, {"before": [1], "image": [row], "after": [2]})
    columns = ["after", "image.name", "image.boxes.y", "image.size"]
    assert_same(lambda: gl.read_parquet(tmp_path, columns).batch(1), "cudf", prefetch=0)
    (call,) = decoder.calls
    assert call["column_names"] == ["image.size", "image.boxes", "image.name", "after"]


def test_rows_keep_their_structs_through_cudf_and_a_frame(tmp_path):
    rows = [{"x": {"lists": [1, 2]}, "y": [{"a": "b"}]}]
    dataset = gl.read_parquet(write(tmp_path, pa.Table.from_pylist(rows)))
    for each in dataset, dataset.map(lambda frame: frame):
        assert [{name: plain(row[name]) for name in "xy"} for row in each] == rows


@pytest.mark.parametrize(
    "function",
    [
        lambda frame: {"p.lists": frame["x.lists"], "q.a": frame["y.a"]},
        lambda frame: frame.rename(columns={"x.lists": "p.lists", "y.a": "q.a"}, copy=False),
    ],
)
def test_a_struct_of_lists_stays_one_when_a_function_renames_it(tmp_path, function):
    x, y = {"lists": [1, 2]}, [{"a": 3}, {"a": 4}]
    rows = gl.read_parquet(write(tmp_path, {"x": [x], "y": [y]})).map(function)
    assert [(plain(row["p"]), plain(row["q"])) for row in rows] == [(x, y)]


@pytest.mark.standins
@pytest.mark.parametrize(
    ("length", "distinct", "reader"), [(5000, 2, "arrow"), (60, 99, "cudf"), (99, 20_000, "cudf")]
)
def test_only_long_strings_that_repeat_go_to_arrow(tmp_path, length, distinct, reader):
    texts = [f"{row % distinct:0{length}}" for row in range(20_000)]
    rows = gl.read_parquet(write(tmp_path, {"x": texts}, group_rows=20_000)).hash(x=999)
    assert f"read by {reader}" in rows.explain()
    assert_same(lambda: rows.batch(999), "auto")
    assert bool(decoder.calls) == (reader == "cudf")
    if reader == "arrow":
        assert runtime.pools[0].peak < length * len(texts) / 20
        assert_same(lambda: rows.batch(999), "cudf")
        assert decoder.calls


def test_int96_goes_to_arrow(tmp_path):
    times = _numbers(pa.timestamp("ns"))
    _assert_read_by("arrow", write(tmp_path, {"x": times}, use_deprecated_int96_timestamps=True))


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "brotli", "lz4"])
def test_the_codecs_that_libcudf_has_go_to_cudf(tmp_path, codec):
    assert plc.io.parquet.is_supported_read_parquet(plc.io.types.CompressionType[codec.upper()])
    _assert_read_by("cudf", write(tmp_path, {"x": [1, 2]}, compression=codec))


def test_hadoops_lz4_goes_to_arrow(tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), path := tmp_path / "old.parquet", compression="lz4")
    raw, hadoop = b"x\x15\x0e", b"x\x15\x0a"  # In the footer: the column's path, then its codec.
    assert path.read_bytes().count(raw) == 1
    path.write_bytes(path.read_bytes().replace(raw, hadoop))
    _assert_read_by("arrow", path)


def test_a_path_that_is_not_utf8_goes_to_arrow(tmp_path):
    folder = write(tmp_path / "plain", {"x": [1, 2]})
    _assert_read_by("arrow", folder.rename(tmp_path / os.fsdecode(b"caf\xe9")))


def test_lists_go_to_cudf_whatever_their_elements_are_called(tmp_path):
    for name, compliant in ("new", True), ("old", False):
        write(tmp_path / name, {"x": [[1], [2, 3]]}, use_compliant_nested_type=compliant)
    _assert_read_by("cudf", tmp_path)
