"""libcudf's ``read_parquet``, with Arrow doing the decoding.

The options go through the real builders, the footers through the real parser, which decides the
columns' types, and the result is made of real ``Column``s. What lies under a null is garbage.
"""

import inspect
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pylibcudf as plc
import rmm

from . import runtime
from .arrays import asarray

MAX_ELEMENTS = 2**31 - 1
calls = []  # The settings of each read.
parsed = []  # The path of each footer that libcudf has had to parse.

_SourceInfo, _Options = plc.io.SourceInfo, plc.io.parquet.ParquetReaderOptions
_read_footers = plc.io.parquet_metadata.read_parquet_footers
_SIGNATURE = inspect.signature(plc.io.parquet.read_parquet)


def install(patch):
    calls.clear()
    parsed.clear()
    patch.setattr(plc.io, "SourceInfo", _Source)
    patch.setattr(plc.io.parquet, "ParquetReaderOptions", SimpleNamespace(builder=_builder))
    patch.setattr(plc.io.parquet, "read_parquet", _read_parquet)
    patch.setattr(plc.io.parquet_metadata, "read_parquet_footers", _footers)
    patch.setattr(plc.binaryop, "binary_operation", _binary_operation)
    patch.setattr(plc, "Scalar", _Scalar)
    patch.setattr(rmm.mr, "CudaAsyncMemoryResource", Pool)
    for ordinal in range(runtime.GPUS):
        rmm.mr.set_per_device_resource(ordinal, rmm.mr.CudaMemoryResource())


class Pool(rmm.mr.ManagedMemoryResource):
    """Of RMM's resources, this one can be made without a driver."""

    def __init__(self, initial_pool_size, release_threshold):
        pass


class _Scalar:
    """A real one lives on a GPU."""

    def __init__(self, value):
        self.value = value

    @classmethod
    def from_arrow(cls, scalar):
        return cls(scalar.type.to_pandas_dtype()(scalar.as_py()))


class _Source(_SourceInfo):
    def __init__(self, sources):
        super().__init__(sources)
        self.sources = sources


class _Recorded:
    """Options cannot be read back, so note what is set on the way to the real ones."""

    def __init__(self, real, settings):
        self.real, self.settings = real, settings

    def __getattr__(self, name):
        def call(*arguments):
            result = getattr(self.real, name)(*arguments)
            self.settings[name] = arguments[0] if arguments else None
            return _Recorded(result, self.settings)

        return call


def _builder(source):
    return _Recorded(_Options.builder(source), {"paths": source.sources})


def footers(paths):
    """Raises if the files' schemas differ, as a read does."""
    contents = [Path(path).read_bytes() for path in paths]  # SourceInfo does not keep them alive.
    return plc.io.parquet_metadata.read_parquet_metadata(_SourceInfo(contents))


def _footers(source):
    parsed.extend(source.sources)
    contents = [Path(path).read_bytes() for path in source.sources]
    return _read_footers(_SourceInfo(contents))


def _check_schemas(paths, names, may_differ):
    """libcudf compares whole schemas, or else the chosen columns with their legacy annotations."""
    if not may_differ:
        footers(paths)
    found = {
        tuple(
            (leaf.path, leaf.physical_type, leaf.length, leaf.converted_type)
            for leaf in pq.read_metadata(path).schema
            if any(f"{leaf.path}.".startswith(f"{name}.") for name in names)
        )
        for path in paths
    }
    if len(found) > 1:
        raise ValueError("Encountered mismatching SchemaElement properties for a column")


def _read_parquet(*arguments, **keywords):
    given = _SIGNATURE.bind(*arguments, **keywords).arguments
    settings, stream = given["options"].settings, runtime.get_current_stream()
    assert rmm.pylibrmm.stream.Stream(given["stream"]).__cuda_stream__() == (0, stream.ptr)
    assert stream.ptr and given["mr"] is rmm.mr.get_per_device_resource(runtime.get_device())
    calls.append(settings)

    paths, known = settings["paths"], given.get("parquet_metadatas")
    schemas = {each.name(): each for each in footers(paths[:1]).schema().root().children()}
    files, names = list(map(pq.ParquetFile, paths)), settings.get("column_names", schemas)
    _check_schemas(paths, names, settings.get("allow_mismatched_pq_schemas"))
    if known is None:
        parsed.extend(paths)
    else:
        for footer, file in zip(known, files, strict=True):
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            assert footer.row_group_num_rows == [group.num_rows for group in groups]
    if "set_row_groups" in settings:
        each = zip(files, settings["set_row_groups"], strict=True)
        table = pa.concat_tables(file.read_row_groups(groups, names) for file, groups in each)
    else:
        table = pa.concat_tables(file.read(names) for file in files)
        table = table.slice(settings.get("set_skip_rows", 0), settings.get("set_num_rows"))
    names = list(dict.fromkeys(name.partition(".")[0] for name in names))
    columns = [column_of(table[name].combine_chunks(), schemas[name]) for name in names]
    stream.synchronize()
    return plc.io.TableWithMetadata(plc.Table(columns), [(name, []) for name in names])


def _binary_operation(left, right, operator, type):
    """A user's function may compute with columns and numbers. This runs late, on stream 0."""

    def values(column):
        """A bare address, as a kernel has it: the column may be dropped before that runs."""
        if isinstance(column, _Scalar):
            return column.value
        assert not column.null_count() and not column.offset()
        dtype = column.type().to_arrow().to_pandas_dtype()
        return runtime.unowned(asarray(column.data())._host.view(dtype)[: column.size()])

    data = _buffer(np.full(left.size() * plc.types.size_of(type), runtime.POISON, np.uint8))
    result = plc.Column(type, left.size(), data, None, 0, 0, [])
    compute = getattr(np, operator.name.lower().removeprefix("py"))
    a, b, out = map(values, (left, right, result))
    runtime.Stream.null.enqueue(lambda: compute(a, b, out=out))
    return result


def _buffer(host):
    array = asarray(np.ascontiguousarray(host).view(np.uint8))
    weakref.finalize(array, _free)
    return plc.gpumemoryview(array)


def _free():
    """RMM's pool is the driver's, so a capture may forbid a free."""
    try:
        runtime.unsafe_call()
    except RuntimeError:
        runtime.faults.append("a buffer of cuDF's was freed during a capture")


def column_of(array, schema):
    array = getattr(array, "storage", array)
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    type, rows, nulls = schema.cudf_type(), len(array), array.null_count
    if rows > MAX_ELEMENTS:
        raise OverflowError("Number of list column rows exceeds cudf's column size limit")
    valid = array.is_valid().to_numpy(zero_copy_only=False)
    padded = np.append(valid, np.ones(-rows % 512, bool))
    mask = _buffer(np.packbits(padded, bitorder="little")) if nulls else None

    def offsets(lengths):
        edges = np.cumsum([0, *lengths], dtype=np.int32)
        return plc.Column(plc.DataType(plc.TypeId.INT32), rows + 1, _buffer(edges), None, 0, 0, [])

    if type.id() == plc.TypeId.STRUCT:  # Its nulls need not be its children's.
        below = {child.name(): child for child in schema.children()}
        children = [column_of(array.field(f.name), below[f.name]) for f in array.type]
        return plc.Column(type, rows, None, mask, nulls, 0, children)
    if type.id() == plc.TypeId.LIST:
        lengths = pc.list_value_length(array).fill_null(0).to_pylist()
        children = [offsets(lengths), column_of(array.flatten(), schema.child(0).child(0))]
        return plc.Column(type, rows, None, mask, nulls, 0, children)
    if type.id() == plc.TypeId.STRING:
        texts = [text or b"" for text in array.cast(pa.large_binary()).to_pylist()]
        data = _buffer(np.frombuffer(b"".join(texts), np.uint8))
        return plc.Column(type, rows, data, mask, nulls, 0, [offsets(map(len, texts))][:rows])
    if pa.types.is_decimal(array.type):
        words = np.frombuffer(array.buffers()[1] or b"", np.uint8).reshape(
            -1, array.type.byte_width
        )
        low = words[array.offset :][:rows, : plc.types.size_of(type)]
        data = _buffer(np.where(valid[:, None], low, np.uint8(runtime.POISON)).ravel())
        return plc.Column(type, rows, data, mask, nulls, 0, [])
    array = array.cast(pa.uint8()) if array.type == pa.bool_() else array
    width = plc.types.size_of(type)
    assert array.type.byte_width == width, f"libcudf makes {type.id()} of {array.type}"
    data = np.frombuffer(array.buffers()[1] or b"", f"u{width}", rows, array.offset * width)
    garbage = np.frombuffer(bytes([runtime.POISON] * width), data.dtype)
    return plc.Column(type, rows, _buffer(np.where(valid, data, garbage)), mask, nulls, 0, [])
