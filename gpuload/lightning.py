"""Training with Lightning, which this module imports."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningDataModule

from .batches import Batches
from .loader import Loader
from .stream import FirstEpoch, Stream, for_evaluation

__all__ = ["DataModule"]


class DataModule(LightningDataModule):
    """Feeds Lightning's ``Trainer.fit``, and keeps its position in every checkpoint.

    It works on any number of ranks. The strategy says which ranks share their batches, as it would
    to a ``DistributedSampler``.

    Args:
        train: The batches to train on. Their epochs are laid end to end, and Lightning's epochs are
            cut from those.
        val: The batches for validation. Every validation runs their first epoch.
        steps: The steps in each of Lightning's epochs. The default is those of the first epoch.
        val_options: Arguments of ``Loader`` for validation alone, such as ``{"even": False}``.
        **options: Other arguments of ``Loader``.

    Raises:
        StateError: When resuming, the checkpoint belongs to other data or other ops.

    Cost:
        That of a ``Loader`` for training, and of one for validation. Without ``steps``, it counts
        the steps of the first epoch.

    Examples:
        >>> import gpuload as gl
        >>> data = DataModule(gl.from_frame({"x": range(100)}).shuffle().batch(10))
        >>> len(data.train_dataloader())
        10
        >>> lightning.Trainer(max_epochs=3).fit(model, data)  # doctest: +SKIP
    """

    def __init__(
        self,
        train: Batches,
        val: Batches | None = None,
        *,
        steps: int | None = None,
        val_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._train_batches, self._val_batches, self._steps = train, val, steps
        self._options, self._val_options = (
            options,
            for_evaluation(options) | {**(val_options or {})},
        )
        self._make_loaders({})
        if val is not None:  # Lightning takes the method's presence to mean that there is data.
            self.val_dataloader = self._validation

    def _make_loaders(self, ranks: dict[str, Any]) -> None:
        val, self._ranks = self._val_batches, ranks
        self._train = Stream(self._train_batches, self._steps, **self._options | ranks)
        kind = Loader if self._val_options.get("steps") else FirstEpoch
        self._val = None if val is None else kind(val, "torch", **ranks | self._val_options)

    def _follow_strategy(self) -> None:
        """The strategy knows its ranks only once it has started them."""
        if self.trainer is None or {"rank", "world_size"} & self._options.keys():
            return
        sampler = self.trainer.distributed_sampler_kwargs
        ranks = {"rank": sampler["rank"], "world_size": sampler["num_replicas"]} if sampler else {}
        if ranks != self._ranks:
            earlier = self._train
            self._make_loaders(ranks)
            if earlier.moved:
                self._train.load_state_dict(earlier.loader.state_dict())

    def train_dataloader(self) -> Stream:
        self._follow_strategy()
        return self._train

    def _validation(self) -> Loader | None:
        self._follow_strategy()
        return self._val

    def stats(self) -> Mapping[str, float]:
        """Report what the training loader has delivered, and where its time went.

        Returns:
            The same dict as ``Loader.stats``.

        Cost:
            None.

        Examples:
            >>> import gpuload as gl
            >>> data = DataModule(gl.from_frame({"x": range(100)}).batch(10))
            >>> batches = list(data.train_dataloader())
            >>> data.stats()["rows"]
            100
        """
        return self._train.loader.stats()

    def state_dict(self) -> dict[str, Any]:
        return self._train.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._follow_strategy()
        self._train.load_state_dict(state_dict)
        if self.trainer is not None and self._steps is None and self._train.is_resized(state_dict):
            self._recount_batches(state_dict)

    def _recount_batches(self, position: Mapping[str, Any]) -> None:
        """Put the batch count of the checkpoint that is being loaded into the new ranks' steps."""
        checkpoint = self.trainer._checkpoint_connector._loaded_checkpoint
        if "loops" not in checkpoint or self.trainer.state.fn != "fit":
            return
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        counts, stream = progress["current"], self._train
        if progress["is_last_batch"]:
            done = len(stream)
        else:
            rows_done = counts["processed"] * position["world_size"]
            rows = len(stream) * stream.world_size
            epoch, left = stream.realign(position, 1 + min(rows_done / rows, 1))
            # Lightning's epoch and the data's may have drifted apart by a few batches.
            done = {0: 0, 1: len(stream) - left, 2: len(stream) - 1}[epoch]
        shift = done - counts["processed"]
        progress["current"] = {name: count + shift for name, count in counts.items()}
