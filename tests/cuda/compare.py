"""Data to load, and the comparison of the GPU with the CPU."""

import decimal

import numpy as np
import pyarrow as pa

import gpuload as gl


def lists(random, items, rows, longest, nulls=0.0):
    """``items(count)`` makes the elements of ``rows`` lists."""
    missing = random.random(rows) < nulls
    offsets = np.cumsum([0, *random.integers(0, longest + 1, rows) * ~missing], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, items(int(offsets[-1])), mask=pa.array(missing))


def sample(rows=200, seed=0):
    random = np.random.default_rng(seed)

    def numbers(dtype, nulls=0.0):
        return lambda count: pa.array(
            random.uniform(1, 120, count).astype(dtype), mask=random.random(count) < nulls
        )

    def words(count):
        texts = ["é" * n + "word"[: n % 5] for n in random.integers(0, 12, count)]
        return pa.array(texts, pa.string(), mask=random.random(count) < 0.1)

    tokens = lists(random, numbers("int32"), rows, 40)
    return pa.table(
        {
            "id": np.arange(rows) + 2**53,
            "label": numbers("int8")(rows),
            "flag": random.random(rows) < 0.6,
            "x": numbers("float32")(rows),
            "y": numbers("float32", 0.1)(rows),
            "half": numbers("float16")(rows),
            "holes": numbers("int16", 0.2)(rows),
            "station": [f"station {row // 35}" for row in range(rows)],
            "time": pa.array(np.cumsum(random.integers(1, 4, rows)), pa.timestamp("ms", "UTC")),
            "day": pa.array(random.integers(-9, 20_000, rows, np.int32), pa.date32()),
            "word": words(rows),
            "price": [decimal.Decimal(int(n)) / 100 for n in random.integers(-999, 999, rows)],
            "tokens": tokens,
            "weights": pa.ListArray.from_arrays(
                tokens.offsets, numbers("float64", 0.1)(len(tokens.values))
            ),
            "small": lists(random, numbers("uint8"), rows, 70, nulls=0.1),
            "nested": lists(random, lambda n: lists(random, numbers("int16"), n, 9, 0.1), rows, 5),
            "words": lists(random, words, rows, 3, nulls=0.1),
            "vector": pa.FixedSizeListArray.from_arrays(numbers("float32")(rows * 3), 3),
            "image": pa.FixedShapeTensorArray.from_numpy_ndarray(
                random.integers(0, 256, (rows, 5, 3), np.uint8)
            ),
            "point": pa.StructArray.from_arrays(
                [numbers("float64")(rows), lists(random, numbers("int64"), rows, 4)], ["a", "b"]
            ),
        }
    )


def exactly(batch):
    """A batch as something that equals another only if their dtypes, shapes and bytes do."""

    def value(array):
        if not hasattr(array, "dtype"):
            return array
        assert array.flags.c_contiguous
        host = array if isinstance(array, np.ndarray) else array.get()
        return host.dtype.name, host.shape, host.tobytes()

    return [(key, value(array)) for key, array in batch.items()]


def load(batches, device, **options):
    found = []
    with gl.Loader(batches, device=device, **options) as loader:
        for batch in loader:
            for array in (value for value in batch.values() if hasattr(value, "dtype")):
                assert hasattr(array, "__cuda_array_interface__") == (device != "cpu")
                assert device == "cpu" or not array.size or array.data.ptr % 64 == 0
            found.append(exactly(batch))
    return found


def assert_same(make, reader="arrow", **options):
    """``make`` is called for each device, so that they share no cache."""
    expected = load(make(), "cpu", **options)
    found = load(make(), "cuda", reader=reader, **options)
    assert len(found) == len(expected) > 0
    for number, (batch, model) in enumerate(zip(found, expected, strict=True)):
        assert batch == model, f"batch {number} differs"
    return len(found)
