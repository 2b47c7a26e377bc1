"""``Ragged`` into ``EmbeddingBag``: lists reach the model with no padding at all.

Run: gpuload demo --keep corpus && python examples/embedding_bag.py corpus
"""

import sys

import torch

import gpuload as gl

device = "cuda" if torch.cuda.is_available() else "cpu"
rows = gl.read_parquet(sys.argv[1], columns=["tokens"]).cast(tokens="int64").shuffle(seed=0)
ragged = rows.batch(256, layouts={"tokens": gl.Ragged()}).take(10)
padded = rows.batch(256, layouts={"tokens": gl.Padded(mask="mask")}).take(10)

# The offsets have B + 1 items, which is what include_last_offset expects.
bag = torch.nn.EmbeddingBag(256, 16, mode="mean", include_last_offset=True).to(device)

loaders = (gl.Loader(batches, "torch", device=device) for batches in (ragged, padded))
for batch, same_rows in zip(*loaders, strict=True):
    means = bag(batch["tokens"], batch["tokens_offsets"])  # [B, 16]

    mask = same_rows["mask"].unsqueeze(-1)
    expected = (bag.weight[same_rows["tokens"]] * mask).sum(1) / mask.sum(1)
    torch.testing.assert_close(means, expected, rtol=1e-4, atol=1e-4)

print(f"the same means from {batch['tokens'].numel():,} values in place of {mask.numel():,}")
