import datetime
import io
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import gpuload as gl
from gpuload.petastorm import make_reader
from tests.helpers import write
from tests.petastorm import writing as w


def decoded(folder, codec, cells, dtype=np.uint8, shape=(None, None)):
    url = w.write_dataset(folder, [w.Field("x", dtype, shape, codec, True)], {"x": cells})
    with make_reader(url) as rows:
        return [row.x for row in rows]


@pytest.mark.parametrize(("codec", "encode"), [(w.NDARRAY, w.npy), (w.COMPRESSED, w.npz)])
@pytest.mark.parametrize("dtype", ["float16", "uint64", "bool", "complex64", "S3", "U3"])
def test_arrays_of_varying_shape(tmp_path, codec, encode, dtype):
    random = np.random.default_rng(0)
    arrays = [random.integers(0, 99, shape).astype(dtype).T for shape in [(2, 3), (0, 4), (5, 1)]]
    *found, null = decoded(tmp_path, codec, [*map(encode, arrays), None], np.dtype(dtype).type)
    assert null is None
    for array, written in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(array, written, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(7, 5), (7, 5, 3)])
def test_a_png_keeps_every_bit(tmp_path, dtype, shape):
    pixels = np.random.default_rng(0).integers(0, 2**16, shape).astype(dtype)
    (found,) = decoded(tmp_path, w.PNG, [w.png(pixels)], dtype, shape)
    np.testing.assert_array_equal(found, pixels, strict=True)


@pytest.mark.parametrize("channels", [0, slice(None)], ids=["grey", "rgb"])
def test_a_jpeg_is_close_to_what_was_written(tmp_path, channels):
    pixels = (np.arange(32)[:, None, None] + np.full((16, 3), [200, 100, 10])).astype("uint8")
    pixels = pixels[..., channels]
    (found,) = decoded(tmp_path, w.JPEG, [w.image(pixels, "JPEG", quality=95)], shape=pixels.shape)
    assert found.dtype == np.uint8 and found.shape == pixels.shape
    assert np.abs(found - pixels.astype(int)).max() <= 3


@pytest.mark.parametrize(
    ("cell", "dtype", "shape", "expected"),
    [
        ("café", np.bytes_, (), np.bytes_("café".encode())),
        (b"ends in\0", np.bytes_, (), np.bytes_(b"ends in\0")),
        (1.5, np.dtype("float32"), (), np.float32(1.5)),
        (3, int, (), np.int64(3)),
        (datetime.date(2020, 2, 29), np.datetime64, (), np.datetime64("2020-02-29")),
        ([1, 2], np.int16, (None,), np.array([1, 2], np.int16)),
    ],
)
def test_a_field_without_a_codec_is_cast(tmp_path, cell, dtype, shape, expected):
    (found,) = decoded(tmp_path, None, [cell], dtype, shape)
    assert repr(found) == repr(expected)


def test_partition_values_take_their_fields_types(tmp_path):
    write(tmp_path / "odd=false" / "rate=0.5" / "year=2020", {"x": [1]})
    dtypes = {"odd": np.bool_, "rate": np.float32, "year": np.str_}
    url = w.write_schema(tmp_path, [w.Field(name, t, (), w.SCALAR) for name, t in dtypes.items()])
    assert list(make_reader(url)) == [(False, 0.5, "2020")]


@pytest.mark.parametrize(
    ("codec", "cell", "message"),
    [
        (w.NDARRAY, w.npy(np.array([print])), "allow_pickle=False"),
        (w.COMPRESSED, w.npz(np.array([print])), "allow_pickle=False"),
        (w.NDARRAY, w.npy(np.arange(9))[:-1], "NdarrayCodec"),
        (w.PNG, w.png(np.eye(99, dtype="uint8"))[:60], "truncated"),
        (w.PNG, w.image(np.eye(3, dtype="uint8"), "TIFF"), "none of the formats PNG, JPEG"),
    ],
    ids=["pickled npy", "pickled npz", "short npy", "short png", "tiff"],
)
def test_a_bad_cell_names_its_field(tmp_path, codec, cell, message):
    with pytest.raises(gl.DataError, match="a value of 'x'") as caught:
        decoded(tmp_path, codec, [cell])
    assert caught.match(message)


def test_without_pillow_the_extra_is_named(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ImportError, match="images extra"):
        next(make_reader(store.url))


def test_a_dataset_that_petastorm_and_spark_wrote(outside):
    folder = outside / "data" / "petastorm-0.7.6"
    stored = {row["id"]: row for row in pq.read_table(folder).to_pylist()}
    with make_reader(folder.as_uri()) as reader:
        rows = list(reader)
    assert sorted(row.id for row in rows) == list(range(100)) and len(rows[0]) == 17
    assert (rows[0].id2.dtype, rows[0].python_primitive_uint8.dtype) == (np.int32, np.uint8)
    for row in rows:
        for name, cell in stored[row.id].items():
            if isinstance(cell, bytes):
                cell = np.array((Image.open if name == "image_png" else np.load)(io.BytesIO(cell)))
            np.testing.assert_equal(getattr(row, name), cell)
