"""``fill_null``."""

from ..columns.cast import fill_nulls, filler
from ..columns.column import Column
from ..devices import Device
from ..formats.identity import call
from ..schema import Field
from .elementwise import Elementwise


class FillNull(Elementwise[object]):
    reproducible = True

    @property
    def signature(self) -> str:
        return call("fill_null", *self.arguments())

    def field(self, name: str, field: Field, setting: object) -> Field:
        return Field(filler(name, setting, field.type).field.type, field.shape)

    def change(self, device: Device, name: str, column: Column, setting: object) -> Column:
        return fill_nulls(device, name, column, filler(name, setting, column.field.type))
