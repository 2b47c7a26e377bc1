"""Showing a pipeline to a person."""

import html
from collections.abc import Sequence

from .loading.environment import device_and_reader
from .sources.parquet import Parquet
from .sources.readers import why_not_cudf
from .steps.step import Step

_LONGEST_CALL = 88


def chain(step: Step, then: Sequence[str] = ()) -> list[str]:
    """The calls in the order in which they are carried out. The inputs of a mix are indented."""
    if len(step.inputs) == 1 and not step.call.startswith("mix"):
        lines = chain(step.inputs[0])
    else:
        lines = [f"  {'.'.join(chain(each))}," for each in step.inputs]
    calls = (
        c if len(c) <= _LONGEST_CALL else f"{c[: _LONGEST_CALL - 4]}...)"
        for c in (step.call, *then)
    )
    return [*lines, *filter(None, calls)]


def one_line(kind: str, step: Step, then: Sequence[str] = ()) -> str:
    columns = (
        "known once read"
        if step.schema is None
        else ", ".join(f"{n}: {f}" for n, f in step.schema.items())
    )
    return f"<{kind} {'.'.join(map(str.strip, chain(step, then)))} | {columns}>"


def as_html(kind: str, step: Step, then: Sequence[str] = ()) -> str:
    calls = html.escape("\n".join(chain(step, then)))
    columns = (
        "<p>The columns are known once it is read.</p>"
        if step.schema is None
        else step.schema._repr_html_()
    )
    return f"<div><strong>gpuload.{kind}</strong><pre>{calls}</pre>{columns}</div>"


def readers(source: Parquet) -> dict[str, str]:
    """Which reader decodes each column on a GPU that has cuDF."""
    firsts = list({file: (file, group) for file, group in source.groups}.values())
    stored = {name for layout in {file.layout for file, _ in firsts} for name in layout.leaves}

    def reader(name: str) -> str:
        if firsts and name not in stored:
            return "folder names"
        reason = why_not_cudf(name, firsts)
        return "cudf" if reason is None else f"arrow ({reason})"

    return {name: reader(name) for name in source.schema}


def explain(step: Step, then: Sequence[str] = ()) -> str:
    device, reader = device_and_reader("auto", "auto", None)
    lines = ["steps:", *(f"  {line}" for line in chain(step, then)), f"device: {device.name}"]
    for source in step.walk():
        if isinstance(source, Parquet):
            rows = sum(file.metadata.row_group(group).num_rows for file, group in source.groups)
            files, groups = len(source.files), len(source.groups)
            lines.append(f"parquet: {files:,} files, {groups:,} row groups, {rows:,} rows")
            for name, best in readers(source).items():
                if best == "cudf" and reader == "arrow":
                    best = "arrow" if device.name == "cpu" else "arrow (cuDF is not installed)"
                upload = (
                    ", then an upload" if best.startswith("arrow") and device.name != "cpu" else ""
                )
                lines.append(f"  {name}: {source.schema[name]}, read by {best}{upload}")
    return "\n".join(lines)
