"""The surroundings in which rows are read."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from .devices import Device


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class Context:
    """A loader's device and reader, and the files and pools that it holds open."""

    def __init__(self, device: Device, reader: str, world_size: int = 1) -> None:
        self.device = device
        self.reader = reader  # "arrow"; "cudf"; or "auto": cuDF for the columns that it can read.
        self.world_size = world_size
        self._held: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    @property
    def uses_cudf(self) -> bool:
        return self.reader != "arrow"

    def held(self, owner: Hashable, make: Callable[[], C]) -> C:
        """Return ``owner``'s resource, which is made on first use and lives until ``close``."""
        if (resource := self._held.get(owner)) is not None:
            return resource
        with self._lock:
            if owner not in self._held:
                self._held[owner] = make()
            return self._held[owner]

    def close(self) -> None:
        """Let go of every resource. The context can be used again."""
        if self._held:
            _, resource = self._held.popitem()
            try:
                resource.close()
            finally:
                self.close()
