"""The GPU's copies, interleaving and reductions against plain loops, at every size of word."""

import numpy as np
import pytest

from gpuload import devices
from gpuload.columns.copier import Copier, Copy
from gpuload.columns.gather import interleaved
from gpuload.columns.spans import Reduced, reduce
from gpuload.kernels.tiles import TILE_WORDS

DTYPES = "uint8", "int16", "float32", "int64"
SHAPES = (), (2,), (3,), (8,)


@pytest.fixture
def device():
    device = devices.choose("cuda")
    with device.working("test"):
        yield device


def _source(device, random, items):
    """An array of any type and alignment, on the host and on the device."""
    dtype, shape = random.choice(DTYPES), SHAPES[random.integers(len(SHAPES))]
    skip = random.choice([0, 0, 1, 2])
    flat = random.integers(1, 100, skip + items * int(np.prod(shape))).astype(dtype)
    return (array[skip:].reshape(items, *shape) for array in (flat, device.upload(flat)))


def _lengths(random, rows):
    """Many empty or short rows, and now and then one of several tiles."""
    lengths = random.integers(0, random.choice([2, 9, 70, 600]), rows)
    lengths[random.integers(rows)] = random.choice([0, TILE_WORDS, 2 * TILE_WORDS + 5])
    return lengths


def _gather(device, random):
    host, source = _source(device, random, 50)
    index = random.integers(0, 50, random.choice([1, 300, TILE_WORDS, TILE_WORDS + 1, 5000]))
    return Copy(source, device.upload(index)), len(index), 1, host[index]


def _rows(device, random):
    rows, step = random.choice([1, 5, 60]), random.choice([1, 1, 0, 3])
    starts, lengths = random.integers(0, 40, rows), _lengths(random, rows)
    host, source = _source(device, random, 40 + step * lengths.max())
    found = [host[start + step * np.arange(n)] for start, n in zip(starts, lengths, strict=True)]
    if random.random() < 0.4:
        offsets = device.upload(np.cumsum([7, *lengths]))
        copy = Copy(source, device.upload(starts), offsets=offsets, step=step)
        return copy, rows, 0, np.concatenate(found)
    width, left = random.choice([1, 3, 130, max(lengths.max(), 1)]), random.random() < 0.5
    pad = 200 if host.dtype == np.uint8 else -3
    expected = np.full((rows, width, *host.shape[1:]), pad, host.dtype)
    for padded, row in zip(expected, found, strict=True):
        count = min(len(row), width)
        padded[slice(width - count, None) if left else slice(count)] = row[:count]
    copy = Copy(source, device.upload(starts), device.upload(lengths), None, step, pad, left)
    return copy, rows, width, expected.reshape(rows * width, *host.shape[1:])


@pytest.mark.parametrize("seed", range(10))
def test_a_table_of_jobs_of_every_kind(device, seed):
    random, copier, pairs = np.random.default_rng(seed), Copier(device), []
    for make in [_gather, _rows, _rows, _rows] * 10:
        copy, rows, width, expected = make(device, random)
        first, rows, items = (np.array([count]) for count in (0, rows, len(expected)))
        pairs.append((copier.parts(copy, first, rows, width, items)[0], expected.ravel()))
    copier.launch()
    for flat, expected in pairs:
        assert device.download(flat)[: len(expected)].tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_interleaving(device, dtype):
    random = np.random.default_rng(0)
    for shape in (1, 1), (3, 0), (1, 37), (3, 5), (8, 1001), (41, 7, 3):
        arrays = list(random.integers(0, 100, shape).astype(dtype))
        stacked = device.download(interleaved(device, list(map(device.upload, arrays))))
        assert stacked.dtype == dtype and np.array_equal(stacked, np.stack(arrays, axis=-1))


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("longest", [4, 1000, 20_000])
def test_reducing_short_and_long_spans(device, longest, step):
    random = np.random.default_rng(longest)
    starts, lengths = random.integers(0, 9, 6), np.array([0, 1, 3, longest, longest // 2, 2])
    addends, candidates = random.integers(0, 2**40, (2, 9 + 6 * longest))
    values = Reduced(device.upload(addends), device.upload(candidates))
    found = reduce(device, values, device.upload(starts), device.upload(lengths), step)
    spans = [start + step * np.arange(n) for start, n in zip(starts, lengths, strict=True)]
    assert device.download(found.total).tolist() == [addends[span].sum() for span in spans]
    assert device.download(found.largest).tolist() == [candidates[s].max(initial=0) for s in spans]
