"""Training with Hugging Face's transformers, which this module imports."""

from collections.abc import Mapping
from typing import Any

import transformers
from transformers.trainer_callback import ExportableState

from .batches import Batches
from .errors import StateError
from .loader import Loader
from .stream import Stream

__all__ = ["Trainer", "causal_lm"]

_NO_LOSS = -100


def causal_lm(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Make a batch into a causal language model's arguments; give it to ``Batches.map``.

    ``input_ids`` must be packed, or laid out with ``Padded(mask="attention_mask")``. They are also
    the ``labels``, unless the batch has those. No document attends to another, and no loss is
    taken on padding or on a document's first token.
    """
    if "input_ids" not in batch:
        raise ValueError("causal_lm needs a column 'input_ids'; use rename(input_ids=...)")
    if "segment_ids" in batch:
        predicted = (batch["segment_ids"] > 0) & (batch["position_ids"] > 0)
        attention = {
            # Models find the documents in the positions, if they have no mask and no cache.
            "position_ids": batch["position_ids"].long(),
            "use_cache": False,
            **dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), batch["cu_seqlens"]),
            **dict.fromkeys(("max_length_q", "max_length_k"), batch["max_seqlen"]),
        }
    elif "attention_mask" in batch:
        mask = batch["attention_mask"].bool()
        predicted, attention = mask & (mask.cumsum(1) > 1), {"attention_mask": mask.long()}
    else:
        raise ValueError(
            "causal_lm cannot tell tokens from padding; use pack, or "
            "layouts={'input_ids': gl.Padded(mask='attention_mask')}"
        )
    tokens = batch["input_ids"].long()
    labels = batch.get("labels", tokens).long().masked_fill(~predicted, _NO_LOSS)
    return {"input_ids": tokens, "labels": labels, **attention}


class Trainer(transformers.Trainer):
    """Takes ``Batches`` as ``train_dataset`` and ``eval_dataset``, on any number of ranks.

    Its epochs are cut from the batches' epochs, laid end to end, and every checkpoint keeps the
    position. ``loader_options`` are arguments of ``Loader``; among them, ``steps`` is the number of
    batches in each of the trainer's epochs, by default those of the first.
    """

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *,
        train_dataset: Batches | None = None,
        loader_options: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> None:
        self._options = dict(loader_options or {})
        self._steps = self._options.pop("steps", None)
        super().__init__(model, args, **keywords)
        self.train_dataset = train_dataset  # The base class would ask for its number of rows.
        self.add_callback(GpuloadState)

    def get_train_dataloader(self) -> Stream:
        batches: Any = self.train_dataset
        return Stream(batches, self._steps, **self._options)

    def get_resumed_dataloader(self, dataloader: Stream, num_batches: int) -> Stream:
        return dataloader  # It has its state, and so has nothing to skip.

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Loader:
        if isinstance(eval_dataset, str):
            eval_dataset = self.eval_dataset[eval_dataset]
        batches = self.eval_dataset if eval_dataset is None else eval_dataset
        return Loader(batches, "torch", **self._options)


class GpuloadState(transformers.TrainerCallback, ExportableState):
    """Keeps the position in ``trainer_state.json``, under this class's name."""

    stream: Stream | None = None

    def state(self) -> dict[str, Any]:
        position = None if self.stream is None else self.stream.state_dict()
        return {"args": {}, "attributes": {"position": position}}

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self.stream = stream = context["train_dataloader"]
        name, saved = type(self).__name__, state.stateful_callbacks
        if state.global_step and not args.ignore_data_skip:
            if name not in saved:
                raise StateError(
                    "another trainer saved this checkpoint, so it has no position in the data; "
                    "set ignore_data_skip=True to start the data afresh"
                )
            stream.load_state_dict(saved[name]["attributes"]["position"])
        saved[name] = self.state()
