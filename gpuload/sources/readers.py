"""The choice between cuDF and Arrow, made for each column from the footer alone."""

from collections.abc import Iterable

from ..columns.frames import cudf_holds
from .footers import File

# pyarrow's "LZ4" is the raw format. The Hadoop-framed one, which cuDF lacks, is its "UNKNOWN".
_CUDF_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "BROTLI", "LZ4", "LZ4_RAW"}


def why_not_cudf(name: str, groups: Iterable[tuple[File, int]]) -> str | None:
    """Say why Arrow must decode this column of these row groups, if it must."""
    for file, group in groups:
        if (leaf := file.layout.leaves.get(name)) is None:
            continue
        if file.storage.remote:
            return "remote storage, of which only the needed bytes are fetched"
        if not file.path.isprintable():
            return "a path that is not plain text"
        if leaf.int96:
            return "INT96, whose overflow cuDF does not report"
        if not cudf_holds(leaf.field.type):
            return f"cuDF does not keep {leaf.field.dtype} as it is"
        if leaf.field.dtype == "bool" and leaf.physical_type != "BOOLEAN":
            return "bools that are stored as integers"
        # cuDF selects by dotted path, and Arrow alone is trusted with the older list layouts.
        steps = leaf.path.split(".")
        if "." in name or steps[1::2] != ["list"] * len(leaf.field.shape) or len(steps) % 2 == 0:
            return "a struct, a map, a tensor, a dotted name or a legacy list layout"
        if file.chunks(group, [name])[0].compression not in _CUDF_CODECS:
            return "cuDF lacks its compression codec"
    return None
