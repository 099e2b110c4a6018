"""The README's chart."""

import statistics

from matplotlib.figure import Figure


def draw(panels, path):
    rows = [len(systems) for systems in panels.values()]
    figure = Figure(figsize=(7, 0.32 * sum(rows) + 0.6 * len(rows)), layout="constrained")
    axes = figure.subplots(len(rows), height_ratios=rows, squeeze=False)[:, 0]
    for axis, (title, systems) in zip(axes, panels.items(), strict=True):
        medians = {name: statistics.median(values) for name, values in systems.items()}
        names = sorted(medians, key=medians.get)
        colors = ["#1f6feb" if name.startswith("resque-pool") else "#afb8c1" for name in names]
        bars = axis.barh(names, [medians[name] for name in names], color=colors)
        axis.bar_label(bars, fmt="{:,.0f}", padding=4)
        axis.set_title(f"{title}: jobs a second, 2 workers", loc="left", fontsize=10)
        axis.margins(x=0.12)
        axis.set_xticks([])
        axis.tick_params(length=0)
        axis.spines[:].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
