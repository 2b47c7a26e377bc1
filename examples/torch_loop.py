"""A plain torch loop over bucketed text, with a checkpoint that resumes inside an epoch.

Run: gpuload demo --keep corpus && python examples/torch_loop.py corpus
"""

import io
import sys

import torch
import torch.nn.functional as F

import gpuload as gl

device = "cuda" if torch.cuda.is_available() else "cpu"
batches = (
    gl.read_parquet(sys.argv[1], columns=["tokens"])
    .cast(tokens="int64")
    .shuffle(seed=0)
    .bucket("tokens", max_tokens=4096, layouts={"tokens": gl.Padded(-100)})
    .take(100)
)


def train(checkpoint=None, stop=None):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(256, 32), torch.nn.Linear(32, 256)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    losses = []
    with gl.Loader(batches, "torch", device=device) as loader:
        parts = {"model": model, "optimizer": optimizer, "loader": loader}
        for name, state in (torch.load(checkpoint) if checkpoint else {}).items():
            parts[name].load_state_dict(state)

        for batch in loader:
            tokens = batch["tokens"]  # [B, L], padded with the index that the loss ignores.
            logits = model(tokens[:, :-1].clamp(min=0))
            loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if len(losses) == stop:
                break

        saved = io.BytesIO()
        torch.save({name: part.state_dict() for name, part in parts.items()}, saved)
        print(loader.stats())
    return losses, io.BytesIO(saved.getvalue())


unbroken, _ = train()
before, checkpoint = train(stop=40)
after, _ = train(checkpoint)
print(f"loss {unbroken[0]:.2f} -> {unbroken[-1]:.2f}")
assert unbroken[-1] < 0.7 * unbroken[0]
torch.testing.assert_close(torch.tensor(before + after), torch.tensor(unbroken), rtol=1e-3, atol=0)
