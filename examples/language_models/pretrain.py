"""Pretraining on two corpora, mixed by tokens, with Lightning. A second run resumes the first.

WEB and BOOKS are folders of Parquet files with a column "text". Nothing is counted beforehand, and
each rank tokenizes only its own row groups. MODEL gives the tokenizer and the architecture.

Run: torchrun --nproc-per-node 2 examples/language_models/pretrain.py MODEL WEB BOOKS OUT
"""

import argparse
import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import gpuload as gl
from gpuload.huggingface import causal_lm
from gpuload.lightning import DataModule

parser = argparse.ArgumentParser()
for name in "model", "web", "books", "out":
    parser.add_argument(name)
parser.add_argument("--length", type=int, default=2048)
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--save-steps", type=int, default=500)
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)


def packed(folder):
    """Packed rows have equally many tokens, so to mix rows is to mix tokens."""
    rows = gl.read_parquet(folder, columns="text").tokenize(tokenizer, eos=True).shuffle(seed=0)
    return rows.pack("input_ids", options.length, strategy="concat").repeat()


mixed = gl.mix([packed(options.web), packed(options.books)], weights=[0.75, 0.25])
data = DataModule(mixed.batch(4).map(causal_lm), steps=options.steps, shard_by="row_groups")


class LanguageModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(options.model))

    def training_step(self, batch):
        return self.model(**batch).loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


lightning.seed_everything(0)
saver = ModelCheckpoint(options.out, every_n_train_steps=options.save_steps, save_last=True)
ranks, devices = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
trainer = lightning.Trainer(
    devices=devices, num_nodes=ranks // devices, max_epochs=1, callbacks=saver, logger=False
)
trainer.fit(module := LanguageModel(), data, ckpt_path="last")
module.model.save_pretrained(options.out, is_main_process=trainer.is_global_zero)
