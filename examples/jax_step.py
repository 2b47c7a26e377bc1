"""A jitted JAX step that compiles once for each bucket.

Run: gpuload demo --keep corpus && python examples/jax_step.py corpus
"""

import sys

import jax
import jax.numpy as jnp

import gpuload as gl

BUCKETS = 4

# pad_to_boundary fixes each bucket's width, and drop_remainder its number of rows.
batches = (
    gl.read_parquet(sys.argv[1], columns=["tokens"])
    .shuffle(seed=0)
    .bucket(
        "tokens",
        max_tokens=2048,
        boundaries=BUCKETS,
        pad_to_boundary=True,
        drop_remainder=True,
        layouts={"tokens": gl.Padded(mask="mask", length=None)},
    )
    .take(100)
)
compiled = []


def loss_of(logits, batch):
    tokens, real = batch["tokens"].astype(jnp.int32), batch["mask"][:, 1:]
    likelihoods = jax.nn.log_softmax(logits)[tokens[:, :-1], tokens[:, 1:]]
    return -(likelihoods * real).sum() / real.sum()


@jax.jit
def step(logits, batch):
    compiled.append(batch["tokens"].shape)  # Python runs here only while JAX traces.
    loss, gradient = jax.value_and_grad(loss_of)(logits, batch)
    return logits - 50 * gradient, loss


losses = []
with gl.Loader(batches, "jax") as loader:
    # A loader's arrays are committed to their device. Parameters that are not cost a compilation.
    logits = jax.device_put(jnp.zeros((256, 256)), jax.local_devices()[0])
    for _ in range(2):
        for batch in loader:
            logits, loss = step(logits, batch)
            losses.append(loss)

print(f"{len(losses)} steps, compiled for {sorted(compiled)}")
print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}")
assert len(compiled) == step._cache_size() == BUCKETS
assert losses[-1] < 0.7 * losses[0]
