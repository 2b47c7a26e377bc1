"""Showing a pipeline to a person."""

import html
from collections.abc import Sequence
from typing import NamedTuple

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


class Choice(NamedTuple):
    reader: str  # "cudf", "arrow", or "path" for a hive key.
    reason: str | None = None


def readers(source: Parquet) -> dict[str, Choice]:
    """Which reader decodes each column on a GPU that has cuDF."""
    groups = list(dict(source.groups).items())  # One row group speaks for its file.
    stored = {name for layout in {file.layout for file, _ in groups} for name in layout.leaves}

    def choice(name: str) -> Choice:
        if groups and name not in stored:
            return Choice("path", "a hive key")
        reason = why_not_cudf(name, groups)
        return Choice("arrow" if reason else "cudf", reason)

    return {name: choice(name) for name in source.schema}


def _route(choice: Choice, on_gpu: bool, has_cudf: bool) -> str:
    if choice.reader == "path":
        return "from the folders' names"
    if not on_gpu:
        return "read by arrow"
    if choice.reader == "cudf" and has_cudf:
        return "read by cudf"
    return f"read by arrow ({choice.reason or 'cuDF is not installed'}), then an upload"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def explain(step: Step, then: Sequence[str] = ()) -> str:
    device, reader = device_and_reader("auto", "auto", None)
    lines = ["steps:", *(f"  {line}" for line in chain(step, then)), f"device: {device.name}"]
    for source in step.walk():
        if isinstance(source, Parquet):
            rows = sum(file.metadata.row_group(group).num_rows for file, group in source.groups)
            counts = {"file": len(source.files), "row group": len(source.groups), "row": rows}
            lines.append(f"parquet: {', '.join(map(_count, counts.values(), counts))}")
            for name, choice in readers(source).items():
                route = _route(choice, device.name != "cpu", reader != "arrow")
                lines.append(f"  {name}: {source.schema[name]}, {route}")
    return "\n".join(lines)
