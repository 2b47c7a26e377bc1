"""Draws the first table of the performance page: ``python -m benchmarks.plot``."""

from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
WORKLOADS = "text", "tabular", "series"


def main() -> None:
    rows = [line.strip("| ").split(" | ") for line in PAGE.read_text().splitlines()]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    figure, axes = plt.subplots(1, 3, figsize=(9, 2.2), sharey=True, layout="constrained")
    for axis, workload in zip(axes, WORKLOADS, strict=True):
        own = [row for row in rows if row[0] == workload and len(row) > 3]
        rates = {row[1]: int(row[2].replace(",", "")) / 1e6 for row in reversed(own)}
        colors = ["#2a6fbb" if name.startswith("gpuload") else "#b0b0b0" for name in rates]
        axis.bar_label(axis.barh(list(rates), list(rates.values()), color=colors), fmt=" %.2f")
        axis.set(title=workload, xlabel="million rows a second", xmargin=0.2)
        axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
