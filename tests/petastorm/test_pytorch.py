from decimal import Decimal
from itertools import pairwise

import numpy as np
import pytest
import torch

from gpuload.petastorm import TransformSpec, make_batch_reader, make_reader
from gpuload.petastorm.pytorch import (
    BatchedDataLoader,
    DataLoader,
    InMemBatchedDataLoader,
    _sanitize_pytorch_types,
    decimal_friendly_collate,
)
from gpuload.petastorm.shuffling_queue import rebatched
from gpuload.petastorm.unischema import UnischemaField
from tests.helpers import column, flat, plain

both_loaders = pytest.mark.parametrize("Loader", [DataLoader, BatchedDataLoader])
IN_ORDER = {"reader_pool_type": "dummy", "workers_count": 1, "shuffle_row_groups": False}


@pytest.mark.parametrize(
    ("pool", "workers", "serialize"),
    [("dummy", 1, False), ("thread", 10, False), ("process", 2, False), ("process", 1, True)],
)
def test_batches_of_one_row_hold_what_was_written(store, pool, workers, serialize):
    fields = {UnischemaField(*field[:3]) for field in store.fields if not field.nullable}
    spec = TransformSpec(lambda row: row | {"sensors": 0})
    reader, seen = make_reader(store.url, fields, pool, workers, serialize, transform_spec=spec), []
    with DataLoader(reader) as loader:
        for batch in loader:
            seen.append(batch["id"].item())
            written = store.rows[seen[-1]] | {"sensors": 0}
            assert batch.keys() == written.keys() - {"maybe"}
            for name, value in batch.items():
                assert isinstance(value, list if name in ("price", "shelf") else torch.Tensor)
                assert plain(value) == plain([written[name]])
    assert sorted(seen) == list(range(100)) and reader.stopped
    names = "id id2 half odd byte photo float32 uint16 uint32"
    dtypes = "int64 int32 float64 uint8 uint8 uint8 float32 int32 int64"
    assert [batch[n].dtype for n in names.split()] == [getattr(torch, d) for d in dtypes.split()]


def test_a_dataset_that_petastorm_and_spark_wrote(outside):
    url = (outside / "data" / "petastorm-0.7.6").as_uri()
    fields = ["id.*", "decimal", "partition_key", "image_png", "matrix(_uint..)?"]
    with DataLoader(make_reader(url, fields), batch_size=32) as loader:
        batches = list(loader)
    ids = flat(column(batches, "id"))
    assert sorted(ids) == list(range(100))
    assert flat(column(batches, "partition_key")) == [f"p_{id // 10}" for id in ids]
    assert batches[-1]["image_png"].shape == batches[-1]["matrix_uint32"].shape == (4, 32, 16, 3)


@both_loaders
def test_the_queue_mixes_the_written_order_by_the_readers_seed(store, Loader):
    def ids(capacity, seed=0):
        reader = make_reader(store.url, ["^id$"], seed=seed, **IN_ORDER)
        return flat(column(Loader(reader, shuffling_queue_capacity=capacity), "id"))

    assert ids(0) == sorted(ids(1)) == sorted(ids(51)) == list(range(100))
    assert sum(b == a + 1 for a, b in pairwise(ids(51))) < 10
    assert ids(51) == ids(51) != ids(51, seed=1)


@both_loaders
@pytest.mark.parametrize("capacity", [0, 2, 10, 1000])
def test_row_groups_are_cut_into_batches(plain_url, Loader, capacity):
    reader = make_batch_reader(plain_url, ["id", "small", "nine"])
    with Loader(reader, batch_size=3, shuffling_queue_capacity=capacity) as loader:
        batches = list(loader)
    assert [batch["nine"].shape for batch in batches] == [(3, 9)] * 16 + [(2, 9)]
    assert sorted(flat(column(batches, "id"))) == list(range(50))
    assert all(torch.equal(batch["nine"][:, 0], batch["id"]) for batch in batches)
    assert batches[0]["small"].dtype == torch.int32


def test_the_queue_serves_each_row_once_and_holds_little():
    random = np.random.default_rng(0)
    for _ in range(200):
        size, capacity = random.integers(1, 9), random.integers(0, 30)
        waiting = np.split(np.arange(99), np.unique(random.integers(1, 99, 20)))[::-1]
        chunks, served = ({"x": waiting.pop()} for _ in range(len(waiting))), []
        longest = max(map(len, waiting))
        for batch in rebatched(chunks, size, capacity, random):
            assert 99 - len(flat(waiting)) - len(served) < capacity + size + longest
            assert len(batch["x"]) == min(size, 99 - len(served))
            served += batch["x"].tolist()
        assert (sorted(served) if capacity else served) == list(range(99))


def test_functions_of_the_users_own(plain_url):
    rows = DataLoader(make_batch_reader(plain_url, ["id", "text"], **IN_ORDER), 2, collate_fn=list)
    assert next(iter(rows)) == [{"id": 0, "text": "row 0"}, {"id": 1, "text": "row 1"}]
    columns = BatchedDataLoader(make_batch_reader(plain_url, ["id"], **IN_ORDER), 2, tuple)
    assert next(iter(columns)) == {"id": (0, 1)}


@both_loaders
def test_each_loop_is_a_whole_pass_also_after_a_break(store, Loader):
    loader = Loader(make_reader(store.url, ["id"], seed=0), batch_size=8)
    for _ in loader:
        with pytest.raises(RuntimeError, match="middle of a pass"):
            next(iter(loader))
        break
    first, second = flat(column(loader, "id")), flat(column(loader, "id"))
    assert first != second and sorted(first) == sorted(second) == list(range(100))


@both_loaders
@pytest.mark.parametrize("name", ["maybe", "sensors"])
def test_what_torch_cannot_hold_is_named_and_ends_the_loader(store, Loader, name):
    with Loader(make_reader(store.url, [name])) as loader:
        with pytest.raises(TypeError, match=f"field '{name}'"):
            list(loader)
        with pytest.raises(RuntimeError, match="last pass failed"):
            list(loader)


@both_loaders
def test_times_are_named_too(plain_url, Loader):
    with pytest.raises(TypeError, match="field 'time'"):
        list(Loader(make_batch_reader(plain_url, ["time"])))


def test_integers_are_widened_in_place_and_keep_their_values():
    widened = {"int8": "int16", "uint16": "int32", "uint32": "int64"}
    dtypes = [*widened, "uint8", "int16", "int32", "int64"]
    row = {name: np.array([np.iinfo(name).min, np.iinfo(name).max], name) for name in dtypes}
    expected = plain(row)
    _sanitize_pytorch_types(row)
    assert {name: torch.from_numpy(array).tolist() for name, array in row.items()} == expected
    assert [array.dtype for array in row.values()] == [widened.get(name, name) for name in dtypes]


def test_decimals_pass_through_the_collation():
    one, two = Decimal("1.0"), Decimal("1.1")
    assert decimal_friendly_collate([{}]) == {}
    batch = decimal_friendly_collate([{"d": one, "i": 1}, {"d": two, "i": 2}])
    assert batch["d"] == [one, two] and torch.equal(batch["i"], torch.tensor([1, 2]))
    decimals, ints = decimal_friendly_collate([[one, 1], [two, 2]])
    assert decimals == (one, two) and torch.equal(ints, torch.tensor([1, 2]))
    assert decimal_friendly_collate([{"a": ["x", b"y"]}]) == {"a": [("x",), (b"y",)]}


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64", "float16", "float32"])
def test_numpy_scalars_keep_their_type_in_the_collation(dtype):
    tensor = decimal_friendly_collate(list(np.array([1, 200], dtype)))
    assert (tensor.tolist(), tensor.dtype) == ([1, 200], getattr(torch, dtype))


def test_the_in_memory_loader_names_its_alternative():
    with pytest.raises(ValueError, match=r"cache\(\)"):
        InMemBatchedDataLoader(None, batch_size=2)
