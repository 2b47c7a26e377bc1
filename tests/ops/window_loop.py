"""``window`` as a plain loop, and random arguments for it."""


def series_of(rows, gap=None):
    """The runs of rows that have one ``key``, and no step in ``t`` that is larger than ``gap``."""
    series = []
    for before, row in zip([None, *rows], rows, strict=False):
        if not before or row["key"] != before["key"] or (gap and row["t"] - before["t"] > gap):
            series.append([])
        series[-1].append(row)
    return series


def windows_of(
    items,
    size,
    shift=None,
    stride=1,
    *,
    drop_remainder=False,
    horizon=0,
    anchor="start",
    min_size=None,
    keep=slice(None),
):
    """Each window of one series, with its future."""
    if size is None:
        found = [(items, [])]
    elif anchor == "start":
        runs = (items[first::stride] for first in range(0, len(items), shift or size))
        found = [(run[:size], run[size:][:horizon]) for run in runs]
    else:
        lasts = reversed(range(len(items) - 1 - horizon * stride, -1, -(shift or size)))
        found = [(items[i::-stride][:size][::-1], items[i::stride][1:][:horizon]) for i in lasts]
    least = min_size or (size if drop_remainder or horizon else 1)
    return [pair for pair in found if len(pair[0]) >= least and len(pair[1]) == horizon][keep]


def rows_of(rows, gap=None, **arguments):
    """What ``window(by="key", time="t", max_gap=gap)`` makes of the columns ``key`` and ``t``."""
    return [
        {"key": run[0]["key"], "t": past} | ({"t_future": future} if future else {})
        for run in series_of(rows, gap)
        for past, future in windows_of([row["t"] for row in run], **arguments)
    ]


def any_arguments(draw, whole_series=True):
    if whole_series and draw.random() < 0.15:
        return {"size": None, "min_size": draw.choice([None, 3])}
    size, horizon = draw.randint(1, 7), draw.choice([0, 0, 1, 2])
    anchor, ends = draw.choice(["start", "end", "end"]), [None, None, None, -3, -1, 0, 1, 4]
    arguments = {"size": size, "shift": draw.choice([None, 1, 1, 2, 3]), "anchor": anchor}
    arguments |= {"stride": draw.choice([1, 1, 2, 3]), "horizon": horizon}
    arguments["drop_remainder"] = draw.random() < 0.3
    if draw.random() < 0.7 and (anchor == "end" or not horizon):
        arguments["min_size"] = draw.choice([1, draw.randint(1, size)])
    if draw.random() < 0.5:
        arguments["keep"] = slice(draw.choice(ends), draw.choice(ends), draw.choice([None, 1, 2]))
    return arguments
