"""Figures of the learning curves of one run or of several, and writing a matplotlib figure atomically."""

import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lzero_ext.envs.factory import USER_NAMESPACE
from lzero_ext.errors import UserError
from lzero_ext.tools.curves import Curve, Records, format_labels, get_series, read_groups
from lzero_ext.tools.statistics import CONFIDENCE_LEVEL, Statistic, compute_estimate, get_statistic
from lzero_ext.utils.serialization import open_atomic, wrap_write_errors

AXES = {
    "steps": ("env_step", "Environment steps"),
    "seconds": ("wall_seconds", "Wall-clock seconds"),
    "updates": ("updates", "Offline updates"),
}
# Okabe and Ito's palette, for color blindness. The markers distinguish the lines in grayscale.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<>PX"
MAX_POINT_COUNT, LEGEND_WIDTH_CHARACTERS = 200, 88
STYLE: Any = {
    "text.parse_math": False,  # a $ in a name is a $
    "pdf.fonttype": 42,  # publishers reject the default, Type 3 fonts
}


@contextlib.contextmanager
def open_figure(path: Path, inches: Any, layout: Any = None, dpi: int = 110) -> Iterator[Figure]:
    if (file_format := path.suffix.lower()[1:]) not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"cannot write a figure to {path}: expected a name that ends in .png, .svg or .pdf")
    with matplotlib.rc_context(STYLE):
        yield (figure := Figure(figsize=inches, dpi=dpi, layout=layout))
        with open_atomic(path) as partial, wrap_write_errors(path):
            figure.savefig(partial, format=file_format)


class Band(NamedTuple):
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def compute_band(curves: Sequence[np.ndarray], statistic: Statistic) -> Band:
    """Return `statistic` of `curves`, each (2, N), from their latest start. Each keeps its last value."""
    x = np.unique(np.concatenate([curve[0] for curve in curves]))
    x = x[x >= max(curve[0, 0] for curve in curves)]
    if len(x) > MAX_POINT_COUNT and len(curves) > 1:
        x = np.linspace(x[0], x[-1], MAX_POINT_COUNT)
    scores = np.transpose([np.interp(x, *curve) for curve in curves])
    return Band(x, *np.transpose([compute_estimate(column, statistic) for column in scores]))


def plot_run(records: Records, title: str, threshold: float | None, path: Path, by: str = "steps") -> None:
    with open_figure(path, (7, 4), "constrained") as figure:
        axes = figure.subplots()
        if (collected := get_series(records, AXES[by][0], "collect_return")).size:
            axes.plot(*collected, ".", color="0.65", label="collection (noisy, capped episodes)")
        axes.plot(*get_series(records, AXES[by][0], "eval_return"), "o-", color=COLORS[0], label="evaluation")
        _format_axes(axes, title, by, threshold)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)


def plot_runs(runs: Sequence[str], by: str, path: Path, statistic: str = "mean") -> None:
    """Draw a line and a confidence band for each experiment. A comparison also gets a panel of its final scores."""
    aggregate, groups = get_statistic(statistic), read_groups(runs, AXES[by][0])
    first_curves, seed_counts = [group[0] for group in groups], set(map(len, groups))
    labels, offline_count = (
        format_labels(first_curves),
        sum(bool(curve.settings.get("offline")) for curve in first_curves),
    )
    if by == "steps" and offline_count:
        if offline_count < len(groups):
            raise UserError("an offline run takes no steps, so it cannot share that axis with others: use --by seconds")
        return plot_runs(runs, "updates", path, statistic)
    if len(seed_counts) > 1:
        labels = [f"{label}, n={len(group)}" for label, group in zip(labels, groups, strict=True)]
    env_ids = sorted({str(curve.settings.get("env.env_id")).removeprefix(USER_NAMESPACE) for curve in first_curves})
    stop_values = (curve.settings.get("env.stop_value") for curve in first_curves)
    thresholds = {value if isinstance(value, int | float) else None for value in stop_values}
    column_count = max(1, LEGEND_WIDTH_CHARACTERS // (max(map(len, labels)) + 8))
    size = (6.75, 3.1 + 0.2 * (len(groups) // column_count))  # the width of a two-column page

    with (
        matplotlib.rc_context({"font.size": 9, "axes.titlesize": 10}),
        open_figure(path, size, "constrained", dpi=300) as figure,
    ):
        if all(curve.comparison_name for curve in first_curves):
            axes, score_axes = figure.subplots(1, 2, width_ratios=(5, 2), gridspec_kw={"wspace": 0.06})
            _draw_final_scores(score_axes, groups, aggregate)
        else:
            axes = figure.subplots()
        for index, (group, label) in enumerate(zip(groups, labels, strict=True)):
            band, style = compute_band([curve.points for curve in group], aggregate), _get_style(index)
            stride = max(1, len(band.x) // 7)  # markers are staggered, so that equal curves remain visible
            # The leading space keeps matplotlib from hiding a label that starts with an underscore.
            axes.plot(band.x, band.value, markevery=(index % stride, stride), label=f" {label}", **style)
            axes.fill_between(band.x, band.low, band.high, color=style["color"], alpha=0.15, linewidth=0)
        _format_axes(axes, ", ".join(env_ids), by, thresholds.pop() if len(thresholds) == 1 else None)
        seeds = f"{max(seed_counts)} seeds" if len(seed_counts) == 1 else "n seeds"
        caption = f"{aggregate.label} of {seeds}, with {CONFIDENCE_LEVEL:.0%} bootstrap confidence intervals"
        title = caption if max(seed_counts) > 1 else None
        figure.legend(loc="outside lower center", ncols=column_count, frameon=False, title=title)


def _get_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)], "markersize": 4}


def _draw_final_scores(axes: Axes, groups: Sequence[list[Curve]], statistic: Statistic) -> None:
    """Draw a row for each group: its estimate and interval, above a dot for each seed's held-out score."""
    labels = [
        textwrap.fill(label, 10, break_long_words=False) for label in format_labels([group[0] for group in groups])
    ]
    for index, group in enumerate(groups):
        scores, style = [curve.final_return for curve in group if curve.final_return is not None], _get_style(index)
        if len(scores) < len(group):
            labels[index] += f"\n({len(group) - len(scores)} unfinished)"
        if scores:
            value, low, high = compute_estimate(scores, statistic)
            offsets = np.linspace(0.14, 0.34, len(scores))  # equal scores remain distinct
            axes.scatter(scores, index + offsets, s=8, color=style["color"], alpha=0.5, linewidths=0)
            axes.plot([low, high], [index] * 2, "|-", color=style["color"], linewidth=1.2)
            axes.plot(value, index, **style)
    axes.set(title="Best checkpoints", xlabel="Held-out return", ylim=(len(groups) - 0.4, -0.5), xmargin=0.12)
    axes.set_yticks(range(len(groups)), labels)
    axes.tick_params("y", length=0)
    axes.locator_params("x", nbins=4)
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _format_axes(axes: Axes, title: str, by: str, threshold: float | None) -> None:
    if threshold is not None:
        axes.axhline(threshold, color="0.3", linestyle="--", linewidth=1, label=f"reward threshold: {threshold:g}")
    axes.set(title=title, xlabel=AXES[by][1], ylabel="Episode return", xlim=(0, None))
    axes.locator_params("x", nbins=7, steps=(1, 2, 5))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if by != "seconds" else "{x:,.10g}")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
