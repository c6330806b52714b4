"""Draw the discards, the keeps and the running best in one chart. This needs the `plot` extra."""

import io
import warnings
from dataclasses import replace
from pathlib import Path
from statistics import median_low

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from harness.files.writing import write_atomically
from harness.text import one_line

from . import noise
from .records import Record, last_keep
from .settings import Settings

GREEN = "#1a7f37"
GREY = "#8c959f"
RED = "#cf222e"
LOG_SCALE_RATIO = 20  # Values that span more than this factor get a logarithmic axis.
OUTLIER_SPREADS = 5
LEAST_SPREAD = 0.02  # as a share of the values' size

Point = tuple[int, float]


def draw(file: Path, settings: Settings, records: list[Record]) -> None:
    # Several workers decide out of order, and the running best must follow the decisions.
    records = [replace(record, number=position) for position, record in enumerate(records)]
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel("experiments, in the order of their decisions")
    _draw_running_best(axes, records)
    far_out = outliers(records)
    _draw_experiments(axes, [record for record in records if record not in far_out])
    _draw_outliers(axes, far_out, records[0].value or 0)
    values = []
    for record in records:
        if record.value is not None and record not in far_out:
            values.append(record.value)
    if min(values) > 0 and max(values) / min(values) > LOG_SCALE_RATIO:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    label = f"{one_line(settings.metric_name, 40)} ({settings.rule.direction} is better)"
    axes.set_ylabel(label, parse_math=False)
    keeps = [record for record in records[1:] if record.kept]
    axes.set_title(f"{len(keeps)} of {len(records) - 1} experiments kept")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.margins(y=0.12)
    axes.grid(alpha=0.2)
    figure.legend(loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The font may lack a letter of the name.
        figure.savefig(picture, format="png", dpi=110)
    write_atomically(file, picture.getvalue())


def outliers(records: list[Record]) -> list[Record]:
    """Find the discards so far from all the rest that they would flatten the chart."""
    anchors = list(records[0].groups[0])
    anchors += [record.value for record in records if record.kept and record.value is not None]
    low, high = min(anchors), max(anchors)
    distances = {}
    for record in records:
        if record.value is not None and not low <= record.value <= high:
            distances[record.number] = max(low - record.value, record.value - high)
    spread = max(high - low, LEAST_SPREAD * max(abs(low), abs(high)))
    if len(distances) > 1:
        spread = max(spread, median_low(distances.values()))
    limit = OUTLIER_SPREADS * spread
    return [record for record in records if spread and distances.get(record.number, 0) > limit]


def _draw_outliers(axes: Axes, records: list[Record], baseline: float) -> None:
    """Mark each at the upper or lower edge, with its value beside it."""
    transform = axes.get_xaxis_transform()
    label = "off the scale"
    for record in records:
        assert record.value is not None
        marker, height = ("^", 0.97) if record.value > baseline else ("v", 0.03)
        axes.plot(record.number, height, marker, color=GREY, transform=transform, label=label)
        text = f"  {record.value:.4g}"
        axes.text(record.number, height, text, transform=transform, va="center", size=8)
        label = ""  # The legend needs it only once.


def _draw_running_best(axes: Axes, records: list[Record]) -> None:
    steps: list[float] = []
    best = []
    spreads = []
    for record in records:
        incumbent = last_keep(records[: record.number + 1])
        steps.append(record.number)
        best.append(incumbent.value or 0)
        spreads.append(2 * noise.sigma(record.groups))
    # Carry the line half a step further, or the last value would have no width.
    steps.append(steps[-1] + 0.5)
    best.append(best[-1])
    spreads.append(spreads[-1])

    axes.step(steps, best, where="post", color=GREEN, label="running best")
    if any(spreads):
        low = [value - spread for value, spread in zip(best, spreads, strict=True)]
        high = [value + spread for value, spread in zip(best, spreads, strict=True)]
        label = "noise (±2σ of a run)"
        axes.fill_between(
            steps, low, high, step="post", color=GREEN, alpha=0.15, linewidth=0, label=label
        )


def _draw_experiments(axes: Axes, records: list[Record]) -> None:
    baseline = [(0, value) for value in records[0].groups[0]]
    kept = []
    discarded = []
    failed = []
    for record in records[1:]:
        if record.value is None:
            failed.append(record.number)
        elif record.kept:
            kept.append((record.number, record.value))
        else:
            discarded.append((record.number, record.value))

    _draw_points(axes, baseline, "baseline", "black", size=14)
    _draw_points(axes, discarded, "discarded", GREY, size=22)
    _draw_points(axes, kept, "kept", GREEN, size=50)
    for x, y in kept:
        axes.annotate(f"{y:.4g}", (x, y), (5, 6), textcoords="offset points", color=GREEN, size=8)
    if failed:
        # These have no value, so they sit on the upper edge.
        heights = [0.97] * len(failed)
        transform = axes.get_xaxis_transform()
        axes.plot(failed, heights, "x", color=RED, transform=transform, label="no value")


def _draw_points(axes: Axes, points: list[Point], label: str, colour: str, size: int) -> None:
    if points:
        xs, ys = zip(*points, strict=True)
        axes.scatter(xs, ys, s=size, color=colour, label=label, zorder=3)
