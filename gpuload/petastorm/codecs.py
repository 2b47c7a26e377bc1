"""How petastorm stores a field's values. These codecs only decode."""

import io
import zipfile
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .unischema import UnischemaField

# Pillow reads these at their full depth, and starts no other program for them.
_IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")


@dataclass(frozen=True)
class ScalarCodec:
    """A native column, cast to the field's dtype."""

    spark_type: Any = None

    def decode(self, field: "UnischemaField", value: Any) -> Any:
        if field.shape:
            return np.array(value, field.numpy_dtype)
        kind = getattr(field.numpy_dtype, "type", field.numpy_dtype)
        if isinstance(value, str) and kind is np.bool_:  # A folder's name, such as odd=false.
            value = {"true": True, "false": False}[value.lower()]
        elif kind is np.bytes_ and not isinstance(value, bytes):
            value = str(value).encode()
        elif isinstance(value, bytes) and kind is np.str_:
            value = value.decode()
        return value if kind is None else kind(value)


@dataclass(frozen=True)
class NdarrayCodec:
    """A ``.npy`` file in each cell."""

    def decode(self, field: "UnischemaField", value: bytes) -> Any:
        return np.lib.format.read_array(io.BytesIO(value), allow_pickle=False)


@dataclass(frozen=True)
class CompressedNdarrayCodec:
    """A ``.npz`` file in each cell, with the one entry ``arr``."""

    def decode(self, field: "UnischemaField", value: bytes) -> Any:
        with zipfile.ZipFile(io.BytesIO(value)) as archive, archive.open("arr.npy") as entry:
            return np.lib.format.read_array(entry, allow_pickle=False)


@dataclass(frozen=True)
class CompressedImageCodec:
    """An image file in each cell: ``(H, W)`` grey or ``(H, W, 3)`` RGB, at the file's bit depth."""

    image_codec: str = "png"
    quality: int = 80

    def decode(self, field: "UnischemaField", value: bytes) -> Any:
        image = _opened(value)
        layout = image.tile[0].args if image.format == "PNG" else ""
        if layout not in ("RGB;16B", "RGBA;16B"):
            return np.array(image.convert("RGB") if image.mode == "P" else image)
        # Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low.
        low = _opened(value)
        low.tile = [low.tile[0]._replace(args=layout.replace("16B", "16L"))]
        return np.array(image, np.uint16) << 8 | np.array(low)


def _opened(file: bytes) -> Any:
    try:
        from PIL import Image, UnidentifiedImageError
    except ImportError as error:
        raise ImportError("images need Pillow; install gpuload with its images extra") from error
    try:
        return Image.open(io.BytesIO(file), formats=_IMAGE_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is in none of the formats {', '.join(_IMAGE_FORMATS)}") from None
