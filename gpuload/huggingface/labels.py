"""From a batch of tokens to the arguments of a language model."""

from collections.abc import Mapping
from typing import Any

NO_LOSS = -100
_LOSS_MASKS = "completion_mask", "assistant_masks"


def causal_lm(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Make a batch into the arguments of a causal language model. Give it to ``Batches.map``.

    No document attends to another. No loss is taken on padding, on a document's first token, or
    where ``completion_mask`` or ``assistant_masks`` is 0.

    Args:
        batch: Torch tensors, whose ``input_ids`` are packed or are laid out with
            ``Padded(mask="attention_mask")``. They are also the labels, unless there is ``labels``.

    Returns:
        ``input_ids``, and ``labels`` that are -100 where no loss is taken. A padded batch adds
        ``attention_mask``. A packed one adds ``position_ids`` and ``use_cache=False``, and for
        FlashAttention ``cu_seq_lens_q``, ``cu_seq_lens_k``, ``max_length_q`` and ``max_length_k``.

    Raises:
        ValueError: The padding is not marked, or a mask is not laid out as ``input_ids`` is.

    Cost:
        A few small tensor operations at each step. Checking the mask of a padded batch waits for
        the GPU.

    Examples:
        >>> import gpuload as gl
        >>> rows = gl.from_frame({"input_ids": [[1, 2, 3], [4, 5]]})
        >>> (batch,) = gl.Loader(rows.pack("input_ids", 6).batch(1).map(causal_lm), "torch")
        >>> batch["labels"].tolist()
        [[-100, 2, 3, -100, 5, -100]]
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
    for name in _LOSS_MASKS:
        if name in batch:
            _check_lined_up(batch, name)
            predicted = predicted & batch[name].bool()
    tokens = batch["input_ids"].long()
    labels = batch.get("labels", tokens).long().masked_fill(~predicted, NO_LOSS)
    return {"input_ids": tokens, "labels": labels, **attention}


def _check_lined_up(batch: Mapping[str, Any], name: str) -> None:
    same_shape = batch[name].shape == batch["input_ids"].shape
    if "segment_ids" in batch:
        if not same_shape:
            raise ValueError(
                f"{name!r} does not line up with 'input_ids'; pack the two together, as in "
                f"pack(['input_ids', {name!r}], length)"
            )
    elif not same_shape or _padded_differently(batch, name):
        raise ValueError(
            f"{name!r} does not line up with 'input_ids'. It needs an item for each token, and "
            f"the same side, width and multiple, as in layouts={{{name!r}: "
            "gl.Padded(side='left', length=None)} for tokens that are padded on the left"
        )


def _padded_differently(batch: Mapping[str, Any], name: str) -> bool:
    """Whether a mask that has the shape of the tokens is still out of place."""
    chosen, real = batch[name] == 1, batch["attention_mask"].bool()
    wrong = (chosen & ~real).any()
    if (lengths := batch.get(f"{name}_length")) is not None and chosen.numel():
        wrong |= (lengths != real.sum(1)).any() | _on_other_side(chosen, real, lengths)
    return bool(wrong)


def _on_other_side(chosen: Any, real: Any, lengths: Any) -> Any:
    """Whether a mask looks padded on the right, as by default, and the tokens on the left.

    Its rows then all end equally far before the columns of their lengths. If they have one length,
    that holds on either side, so they must end at that very column.
    """
    used = chosen.any(1)
    first = used.long().argmax()
    gaps = lengths - 1 - chosen.cumsum(1).argmax(1)
    alike = ((gaps == gaps[first]) | ~used).all() & (gaps[first] >= 0)
    telling = (gaps[first] == 0) | (used & (lengths != lengths[first])).any()
    return alike & telling & (used & ~real[:, 0]).any()
