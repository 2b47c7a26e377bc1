"""Writing datasets in petastorm's format, without petastorm or Spark."""

import io
import pickle
import struct
import sys
import zlib
from collections import OrderedDict, namedtuple
from types import ModuleType
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.helpers import write

Field = namedtuple(
    "UnischemaField", "name numpy_dtype shape codec nullable", defaults=[None, False]
)
Field.__module__ = "petastorm.unischema"
_classes = {"petastorm.unischema.UnischemaField": Field}


def instance(path, **state):
    """An object that pickles under this class name."""
    module, _, name = path.rpartition(".")
    made = _classes.setdefault(path, type(name, (), {"__module__": module}))()
    vars(made).update(state)
    return made


SCALAR = instance(
    "petastorm.codecs.ScalarCodec", _spark_type=instance("pyspark.sql.types.LongType")
)
NDARRAY = instance("petastorm.codecs.NdarrayCodec")
COMPRESSED = instance("petastorm.codecs.CompressedNdarrayCodec")
PNG = instance("petastorm.codecs.CompressedImageCodec", _image_codec=".png", _quality=80)
JPEG = instance("petastorm.codecs.CompressedImageCodec", _image_codec=".jpeg", _quality=95)


def pickled(fields, protocol=4):
    by_name = OrderedDict((field.name, field) for field in fields)
    schema = instance("petastorm.unischema.Unischema", _name="Test", _fields=by_name, **by_name)
    modules = {name: ModuleType(name) for name in ("petastorm", "pyspark", "pyspark.sql")}
    for kind in _classes.values():
        setattr(
            modules.setdefault(kind.__module__, ModuleType(kind.__module__)), kind.__name__, kind
        )
    with patch.dict(sys.modules, modules):
        return pickle.dumps(schema, protocol)


def write_schema(folder, schema):
    """Store a list of fields, or the bytes of a pickle, and return the folder's URL."""
    payload = schema if isinstance(schema, bytes) else pickled(schema)
    metadata = {"dataset-toolkit.unischema.v1": payload}
    pq.write_metadata(pa.schema([("unused", pa.int8())], metadata), folder / "_common_metadata")
    return folder.as_uri()


def write_dataset(folder, schema, columns, **options):
    return write_schema(write(folder, columns, **options), schema)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(array):
    np.savez_compressed(file := io.BytesIO(), arr=array)
    return file.getvalue()


def image(array, format, **options):
    Image.fromarray(array).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def png(array):
    """Grey or RGB of 8 or 16 bits, which Pillow cannot all write, with PNG's Sub filter."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width = array.shape[:2]
    pixels = array.astype(array.dtype.newbyteorder(">")).view("uint8").reshape(height, width, -1)
    lines = np.diff(pixels, axis=1, prepend=np.uint8(0)).reshape(height, -1)
    header = struct.pack(">IIBB3x", width, height, 8 * array.itemsize, 2 * (array.ndim == 3))
    data = zlib.compress(np.insert(lines, 0, 1, axis=1).tobytes())
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + data, b"IEND"]))
