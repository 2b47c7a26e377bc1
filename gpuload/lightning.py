"""Training with Lightning, which this module imports."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningDataModule

from .batches import Batches
from .loader import Loader
from .stream import Stream

__all__ = ["DataModule"]


class DataModule(LightningDataModule):
    """Feeds ``Trainer.fit`` on any number of ranks, and keeps its position in every checkpoint.

    Args:
        train: Lightning's epochs are cut from these batches' epochs, laid end to end.
        val: Batches for validation. Leave them unshuffled, so that their number is fixed.
        steps: The steps in each of Lightning's epochs. The default is those of the first epoch.
        options: Other arguments of ``Loader``.
    """

    def __init__(
        self,
        train: Batches,
        val: Batches | None = None,
        *,
        steps: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._train = Stream(train, steps, **options)
        self._val = None if val is None else Loader(val, "torch", **options)
        if val is not None:  # Lightning takes the method's presence to mean that there is data.
            self.val_dataloader = self._validation

    def train_dataloader(self) -> Stream:
        return self._train

    def _validation(self) -> Loader | None:
        return self._val

    def stats(self) -> Mapping[str, float]:
        """Those of the training loader."""
        return self._train.loader.stats()

    def state_dict(self) -> dict[str, Any]:
        return self._train.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._train.load_state_dict(state_dict)
