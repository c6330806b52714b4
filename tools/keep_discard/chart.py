"""The night's story in one picture. Needs the `plot` extra."""

import io
import warnings
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from harness.util.files import write_atomically
from harness.util.text import one_line

from . import noise
from .records import Record, last_keep
from .settings import Settings

GREEN, GREY, RED = "#1a7f37", "#8c959f", "#cf222e"
LOG_SCALE_RATIO = 20


def draw(file: Path, settings: Settings, records: list[Record]) -> None:
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    _running_best(axes, records)
    _experiments(axes, records)
    values = [record.value for record in records if record.value is not None]
    if min(values) > 0 and max(values) / min(values) > LOG_SCALE_RATIO:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    direction = "higher" if settings.rule.higher_is_better else "lower"
    label = f"{one_line(settings.metric_name, 40)} ({direction} is better)"
    axes.set_ylabel(label, parse_math=False)
    axes.set_xlabel("experiment")
    axes.set_title(f"{sum(r.kept for r in records[1:])} of {len(records) - 1} experiments kept")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.margins(y=0.12)
    axes.grid(alpha=0.2)
    figure.legend(loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the font may lack a glyph of the name
        figure.savefig(picture, format="png", dpi=110)
    write_atomically(file, picture.getvalue())


def _running_best(axes: Axes, records: list[Record]) -> None:
    steps = [*range(len(records)), len(records) - 0.5]
    best = [last_keep(records[: record.number + 1]).value or 0 for record in records]
    spread = [2 * noise.sigma(record.groups) for record in records]
    best, spread = best + best[-1:], spread + spread[-1:]
    axes.step(steps, best, where="post", color=GREEN, label="running best")
    if any(spread):
        low, high = ([b + side * s for b, s in zip(best, spread, strict=True)] for side in (-1, 1))
        band = {"color": GREEN, "alpha": 0.15, "linewidth": 0, "label": "noise (±2σ of a run)"}
        axes.fill_between(steps, low, high, step="post", **band)  # type: ignore[arg-type]


def _experiments(axes: Axes, records: list[Record]) -> None:
    measured = [(r.number, r.value, r.kept) for r in records[1:] if r.value is not None]
    series = [
        ("baseline", "black", 14, [(0, value) for value in records[0].groups[0]]),
        ("discarded", GREY, 22, [(x, y) for x, y, kept in measured if not kept]),
        ("kept", GREEN, 50, [(x, y) for x, y, kept in measured if kept]),
    ]
    for label, colour, size, points in series:
        if points:
            xs, ys = zip(*points, strict=True)
            axes.scatter(xs, ys, s=size, color=colour, label=label, zorder=3)
    for x, y in series[-1][-1]:
        axes.annotate(f"{y:.4g}", (x, y), (5, 6), textcoords="offset points", color=GREEN, size=8)
    if failed := [record.number for record in records if record.value is None]:
        top = axes.get_xaxis_transform()  # they have no value, so they sit on the upper edge
        axes.plot(failed, [0.97] * len(failed), "x", color=RED, transform=top, label="no value")
