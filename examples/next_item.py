"""A next-item model on a Delta table, which holds out each user's last item.

It writes a small table of its own. Run: python examples/next_item.py
"""

import tempfile
from collections import defaultdict

import deltalake
import numpy as np
import pyarrow as pa
import torch

import gpuload as gl

USERS, HISTORY, ITEMS = 300, 8, [f"item {number}" for number in range(40)]
device = "cuda" if torch.cuda.is_available() else "cpu"

random = np.random.default_rng(0)
events = [
    {"user": user, "time": time, "item": ITEMS[(user + 3 * time) % len(ITEMS)]}
    for user in range(USERS)
    for time in range(random.integers(1, 20))
]
folder = tempfile.TemporaryDirectory()
for some in np.array_split(random.permutation(events), 3):  # Events arrive in any order.
    deltalake.write_deltalake(folder.name, pa.Table.from_pylist(list(some)), mode="append")
deltalake.DeltaTable(folder.name).delete("item = 'item 7'")

rows = gl.read_delta(folder.name).lookup(item=ITEMS).sort("user", "time").select("user", "item")
layouts = {"item": gl.Padded(side="left", width=HISTORY, mask="mask")}


def next_items(keep):
    return rows.window(HISTORY, 1, horizon=1, by="user", anchor="end", min_size=1, keep=keep)


training = next_items(slice(None, -1)).shuffle(seed=0).batch(128, layouts=layouts)
validation = next_items(slice(-1, None)).batch(128, layouts=layouts)
training, validation = (gl.Loader(each, "torch", device=device) for each in (training, validation))

torch.manual_seed(0)
model = torch.nn.Sequential(  # Left padding puts the latest item at the same place in every row.
    torch.nn.Embedding(len(ITEMS) + 1, 16, padding_idx=0),
    torch.nn.Flatten(),
    torch.nn.Linear(HISTORY * 16, len(ITEMS) + 1),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(2):
    for batch in training:
        target = batch["item_future"][:, 0].long()
        loss = torch.nn.functional.cross_entropy(model(batch["item"]), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

hits = torch.cat([model(b["item"]).argmax(1) == b["item_future"][:, 0] for b in validation])
hit_rate = hits.float().mean()
assert hit_rate > 0.9


def examples(loader):
    """Each user, history and next item."""
    return sorted(
        (int(batch["user"][i]), batch["item"][i][mask].tolist(), int(batch["item_future"][i]))
        for batch in loader
        for i, mask in enumerate(batch["mask"])
    )


query = deltalake.QueryBuilder().register("events", deltalake.DeltaTable(folder.name))
histories, trained_on, held_out = defaultdict(list), [], []
for row in pa.table(query.execute("select * from events order by time").read_all()).to_pylist():
    histories[row["user"]].append(ITEMS.index(row["item"]) + 1)
for user, items in histories.items():
    for i in range(1, len(items)):
        part = held_out if i == len(items) - 1 else trained_on
        part.append((user, items[:i][-HISTORY:], items[i]))
assert (examples(training), examples(validation)) == (sorted(trained_on), sorted(held_out))

print(f"the windows equal a loop over deltalake's rows; {hit_rate:.0%} of last items are predicted")
folder.cleanup()
