"""Draw each model's rate, with its interval, against its cost. This needs the `plot` extra."""

import io
import warnings
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from harness.text import one_line


def draw(models: list[dict[str, Any]]) -> bytes:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    costs = [model["cost_usd"] / model["total"] for model in models]
    for model, cost in zip(models, costs, strict=True):
        rate = model["rate"]
        interval = [[max(0, rate - model["low"])], [max(0, model["high"] - rate)]]
        label = one_line(model["model"], 50).replace("$", r"\$")
        axes.errorbar([cost], [rate], yerr=interval, fmt="o", capsize=4, label=label, clip_on=False)
    axes.set_xlim(0, max(costs) * 1.15 or 1)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("dollars for an item")
    axes.set_ylabel("done, with its 95% interval")
    axes.grid(alpha=0.2)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The font may lack a letter of a name.
        figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
