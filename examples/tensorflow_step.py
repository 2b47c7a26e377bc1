"""TensorFlow through DLPack: one traced step serves batches of every shape.

Run: gpuload demo --keep corpus && python examples/tensorflow_step.py corpus
"""

import sys

import tensorflow as tf

import gpuload as gl

for gpu in tf.config.list_physical_devices("GPU"):  # Or TensorFlow takes all of the GPU's memory.
    tf.config.experimental.set_memory_growth(gpu, True)

batches = (
    gl.read_parquet(sys.argv[1], columns=["tokens"])
    .cast(tokens="int64")
    .shuffle(seed=0)
    .bucket("tokens", max_tokens=2048, layouts={"tokens": gl.Padded(mask="mask", length=None)})
    .take(100)
)
model = tf.keras.Sequential([tf.keras.layers.Embedding(256, 32), tf.keras.layers.Dense(256)])
model.build((None, None))
optimizer = tf.keras.optimizers.Adam(0.02)
optimizer.build(model.trainable_variables)


@tf.function(input_signature=[tf.TensorSpec([None, None], type) for type in (tf.int64, tf.bool)])
def step(tokens, mask):
    with tf.GradientTape() as tape:
        logits = model(tokens[:, :-1])
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tokens[:, 1:], logits)
        loss = tf.reduce_mean(losses[mask[:, 1:]])
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


with gl.Loader(batches, "tensorflow") as loader:
    losses = [step(batch["tokens"], batch["mask"]) for batch in loader]

print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}")
assert losses[-1] < 0.7 * losses[0]
assert step.experimental_get_tracing_count() == 1
