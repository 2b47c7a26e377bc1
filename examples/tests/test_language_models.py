"""The two examples on two ranks: unbroken, and killed and resumed."""

import json
import os
import signal
from functools import partial

import pandas
import pytest
import small
import torch
import transformers
from jobs import run_example
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook

import gpuload as gl

EXAMPLES = {
    "finetune": "model chats {out} --length 400 --save-steps 4",
    "pretrain": "model web books {out} --length 32 --save-steps 4 --steps 14",
}
SAVED_STEP, FATAL_STEP = 4, 7


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    tokenizer = small.fast(small.CHATML)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=0.5, **sizes
    )
    for part in tokenizer, transformers.LlamaForCausalLM(config):
        part.save_pretrained(folder / "model")
    sources = {
        "chats": {"messages": small.chats(200)},
        "web": {"text": small.texts(200, seed=1)},
        "books": {"text": small.texts(40, seed=2)},
    }
    for name, columns in sources.items():
        pandas.DataFrame(columns).to_parquet(folder / name, row_group_size=10)
    return folder


def train(example, run, folder, fatal_step=None):
    """Run an example, and return its number of steps."""
    steps = 0

    def after_step(*_):
        nonlocal steps
        if (steps := steps + 1) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    register_optimizer_step_post_hook(after_step)
    arguments = EXAMPLES[example].format(out=folder / f"{example}-{run}").split()
    run_example(f"language_models/{example}.py", *arguments)
    return steps


@pytest.fixture(scope="module")
def unbroken_steps(folder, launch):
    return {name: launch(partial(train, name, "unbroken"), folder)[0] for name in EXAMPLES}


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(
    folder, launch, unbroken_steps, example
):
    with pytest.raises(torch.multiprocessing.ProcessExitedException, match="SIGKILL"):
        launch(partial(train, example, "resumed", fatal_step=FATAL_STEP), folder)
    steps = launch(partial(train, example, "resumed"), folder)
    assert steps == [unbroken_steps[example] - SAVED_STEP] * 2
    unbroken, resumed = (
        load_file(folder / f"{example}-{run}/model.safetensors") for run in ("unbroken", "resumed")
    )
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


@torch.no_grad()
def test_the_packed_loss_is_that_of_a_plain_padded_loop(folder, unbroken_steps):
    out = folder / "finetune-unbroken"
    held_out = gl.read_parquet(folder / "chats").split([0.9, 0.1])[1]
    tokenizer = small.fast(small.STYLES["chatml"][1], pad_token="</s>")
    batch = tokenizer.apply_chat_template(
        [row["messages"] for row in held_out],
        padding=True,
        return_tensors="pt",
        return_assistant_tokens_mask=True,
    )
    labels = batch["input_ids"].masked_fill(batch.pop("assistant_masks") == 0, -100)
    loss = transformers.AutoModelForCausalLM.from_pretrained(out)(**batch, labels=labels).loss
    reported = json.loads((out / "eval_results.json").read_text())["eval_loss"]
    assert reported == pytest.approx(loss.item(), abs=1e-4)
