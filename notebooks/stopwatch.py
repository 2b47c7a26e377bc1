"""What the notebooks share: the size of their data, and a timing of an epoch with its plot."""

import os
import time

import matplotlib.pyplot as plt
import torch

SCALE = float(os.environ.get("GPULOAD_NOTEBOOK_SCALE", 1))
PATIENCE = 3 * SCALE  # Seconds after the first batch. The rest of a slower epoch is estimated.


def time_epoch(open_loader, rows, device):
    """The seconds from opening the files to the last batch, and whether they are estimated."""
    began, delivered = time.perf_counter(), 0
    for batch in open_loader():
        tensors = batch.values() if isinstance(batch, dict) else batch
        first, *_ = (tensor.to(device) for tensor in tensors)
        if not delivered:
            started = time.perf_counter()
        delivered += len(first)
        if (spent := time.perf_counter() - started) > PATIENCE:
            return started - began + spent * rows / delivered, True
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    assert delivered == rows
    return time.perf_counter() - began, False


def compare(ways, rows, device):
    """Plot an epoch's time for each of ``ways``, which are functions that open a loader."""
    next(iter(ways["gpuload"]()))  # This compiles the kernels, and builds any index.
    results = [time_epoch(way, rows, device) for way in ways.values()]
    seconds = [each for each, _ in results]
    labels = [f"about {each:.3g} s" if guess else f"{each:.2f} s" for each, guess in results]

    _, axes = plt.subplots(figsize=(7, 0.7 + 0.45 * len(ways)))
    colours = ["C0" if name == "gpuload" else "silver" for name in ways]
    axes.bar_label(axes.barh(list(ways), seconds, color=colours), labels, padding=3)
    axes.set(xticks=[], xlim=(0, 1.25 * max(seconds)))
    axes.set_title(f"One epoch of {rows:,} examples, on {device} with {os.cpu_count()} cores")
    axes.invert_yaxis()
