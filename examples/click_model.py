"""A click model on a Delta table, with hashed and looked-up features.

It writes a small table of its own. Run: python examples/click_model.py
"""

import re
import tempfile

import deltalake
import mmh3
import numpy as np
import pyarrow as pa
import torch

import gpuload as gl

ROWS, BUCKETS, COUNTRIES, TAGS = 4000, 1009, ["de", "fr", "jp"], list(range(100, 120))
device = "cuda" if torch.cuda.is_available() else "cpu"

random = np.random.default_rng(0)
ad, country = random.integers(20, size=ROWS), random.choice([*COUNTRIES, "other", None], ROWS)
log = {
    "id": np.arange(ROWS),
    "day": np.arange(ROWS) // 1000,
    "dense_0": pa.array(random.normal(size=ROWS), mask=random.random(ROWS) < 0.1),
    "dense_1": np.where(random.random(ROWS) < 0.1, np.nan, random.normal(size=ROWS)),
    "sparse_ad": [f"ad {number}" for number in ad],
    "sparse_user": random.integers(2**62, size=ROWS),
    "country": country,
    "tags": [random.integers(95, 120, random.integers(4)) for _ in range(ROWS)],
    "clicked": (ad % 2 == 0) & (country != "fr"),
}
folder = tempfile.TemporaryDirectory()
deltalake.write_deltalake(folder.name, pa.table(log), partition_by=["day"])
deltalake.DeltaTable(folder.name).delete("id % 10 = 0")

dense, sparse = re.compile(r"dense_\d+"), re.compile(r"sparse_\w+")
batches = (
    gl.read_delta(folder.name, filters=[("day", ">=", 1)])
    .fill_nan({dense: 0})
    .cast({dense: "float32"}, clicked="float32")
    .hash({sparse: BUCKETS})
    .lookup(country=COUNTRIES, tags=TAGS)
    .stack(dense=dense, sparse=sparse)
    .shuffle(seed=0)
    .batch(128, layouts={"tags": gl.Ragged()})
)
loader = gl.Loader(batches, "torch", device=device)


class ClickModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.sparse = torch.nn.Embedding(BUCKETS, 8)
        self.country = torch.nn.Embedding(len(COUNTRIES) + 1, 8)  # Row 0 is for unknown values.
        self.tags = torch.nn.EmbeddingBag(len(TAGS) + 1, 8, include_last_offset=True)
        self.out = torch.nn.Linear(2 + 4 * 8, 1)

    def forward(self, batch):
        tags = self.tags(batch["tags"], batch["tags_offsets"])
        ids = self.sparse(batch["sparse"]).flatten(1), self.country(batch["country"]), tags
        return self.out(torch.cat([batch["dense"], *ids], dim=1)).squeeze(1)


torch.manual_seed(0)
model = ClickModel().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
for _ in range(2):
    for batch in loader:
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch["clicked"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
assert loss < 0.1


def features(row):
    """The same features for one row, as a server would compute them."""
    keys = row["sparse_ad"], row["sparse_user"].to_bytes(8, "little", signed=True)
    return (
        row["id"],
        np.nan_to_num(np.array([row["dense_0"], row["dense_1"]], np.float32)).tolist(),
        [mmh3.hash(key, signed=False) % BUCKETS for key in keys],
        COUNTRIES.index(row["country"]) + 1 if row["country"] in COUNTRIES else 0,
        float(row["clicked"]),
        [TAGS.index(tag) + 1 if tag in TAGS else 0 for tag in row["tags"]],
    )


loaded = []
for batch in loader:
    tags = [each.tolist() for each in batch["tags"].split(batch["tags_offsets"].diff().tolist())]
    columns = (batch[key].tolist() for key in ("id", "dense", "sparse", "country", "clicked"))
    loaded += zip(*columns, tags, strict=True)
query = deltalake.QueryBuilder().register("log", deltalake.DeltaTable(folder.name))
stored = pa.table(query.execute("select * from log where day >= 1").read_all()).to_pylist()
assert sorted(loaded) == sorted(map(features, stored))

print(f"{len(loaded):,} rows equal a loop over deltalake's; the last loss is {loss:.3f}")
folder.cleanup()
