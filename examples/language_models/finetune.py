"""Fine-tuning on chats with the Hugging Face Trainer. A second run resumes the first.

CHATS is a folder of Parquet files with a column "messages".

Run: torchrun --nproc-per-node 2 examples/language_models/finetune.py MODEL CHATS OUT
"""

import argparse
import os

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import gpuload as gl
from gpuload.huggingface import Trainer, causal_lm

parser = argparse.ArgumentParser()
for name in "model", "chats", "out":
    parser.add_argument(name)
parser.add_argument("--length", type=int, default=4096)
parser.add_argument("--save-steps", type=int, default=500)
options = parser.parse_args()
os.makedirs(options.out, exist_ok=True)

tokenizer = AutoTokenizer.from_pretrained(options.model)
train, held_out = gl.read_parquet(options.chats, columns="messages").split([0.9, 0.1])


def tokenized(chats, name):
    """The ranks fill the cache together, so that each chat is tokenized once."""
    rows = chats.tokenize(tokenizer, "messages").cache(os.path.join(options.out, name))
    return rows.truncate("input_ids", options.length)


def packed(rows):
    return rows.pack("input_ids", options.length).batch(2).map(causal_lm)


arguments = TrainingArguments(
    options.out,
    num_train_epochs=2,
    save_steps=options.save_steps,
    report_to=[],
    use_cpu=not torch.cuda.is_available(),
)
trainer = Trainer(
    AutoModelForCausalLM.from_pretrained(options.model),
    arguments,
    train_dataset=packed(tokenized(train, "train").shuffle(seed=0)),
    eval_dataset=packed(tokenized(held_out, "held-out")),
)
trainer.train(get_last_checkpoint(options.out))
trainer.save_metrics("eval", trainer.evaluate())
trainer.save_model()
