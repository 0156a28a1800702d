"""A task file as a diagram: states in columns by their distance from the start, and an arrow for each pair."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path as Curve

from lzero_ext.errors import UserError
from lzero_ext.tools.plots import open_figure
from zoo.reward_machines.task_file import TERMINAL, Edge, RewardFunction, Task

MAX_STATES, MAX_EDGES = 60, 400
COLUMN, ROW, RADIUS = 2.6, 2.0, 0.26  # in inches


def draw_task(task: Task, path: Path) -> None:
    if len(task.states) > MAX_STATES or len(task.edges) > MAX_EDGES:
        raise UserError(f"a diagram can show {MAX_STATES} states and {MAX_EDGES} edges: this machine has more")
    positions, labels = _get_positions(task), dict[tuple[int, int], list[str]]()
    for edge in task.edges:
        labels.setdefault((edge.source, edge.target), []).append(_format_label(edge))
    curves = {pair: _get_curve(*(positions[state] for state in pair)) for pair in labels}
    corners = np.array([*positions.values(), *(_get_label_position(curve) for curve in curves.values())])
    low, high = corners.min(0) - 1, corners.max(0) + 1
    with open_figure(path, tuple(high - low)) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        axes.set_axis_off()
        _draw_arrow(axes, positions[task.initial] - np.linspace((0.8, 0), (0, 0), 4))
        for pair, curve in curves.items():
            _draw_arrow(axes, curve)
            (x, y), box = _get_label_position(curve), {"facecolor": "white", "edgecolor": "none", "pad": 1}
            offset, side = (0.05, "bottom") if pair[0] == pair[1] else (0, "center")
            axes.text(x, y + offset, "\n".join(labels[pair]), ha="center", va=side, size=9, bbox=box, zorder=4)
        for state, (x, y) in positions.items():
            color = "#cfe8d1" if state == TERMINAL else "#dbe7fa"
            axes.add_patch(Circle((x, y), RADIUS, facecolor=color, edgecolor="black", zorder=5))
            axes.text(x, y, "end" if state == TERMINAL else str(state), ha="center", va="center", zorder=6)


def _get_positions(task: Task) -> dict[int, np.ndarray]:
    columns, left = [[task.initial]], set(task.states) - {task.initial}
    while left:
        reached = {edge.target for edge in task.edges if edge.source in columns[-1]} & left
        columns.append(sorted(reached or {min(left)}))
        left -= set(columns[-1])
    columns += [[TERMINAL]] * any(edge.target == TERMINAL for edge in task.edges)
    return {
        state: np.array([COLUMN * x, ROW * ((len(column) - 1) / 2 - y)])
        for x, column in enumerate(columns)
        for y, state in enumerate(column)
    }


def _format_label(edge: Edge) -> str:
    function = edge.reward_function
    reward = f"{edge.constant:g}" if function is RewardFunction.CONSTANT else function.name.lower()
    return textwrap.fill(f"{edge.formula} : {reward}", 24, max_lines=4, placeholder=f" ... : {reward}")


def _get_curve(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the control points of a cubic Bezier curve. It is straight only between adjacent columns."""
    direction = end - start
    if not direction.any():
        return start + np.array([(0, 0), (-0.6, 0.85), (0.6, 0.85), (0, 0)])
    down = np.array([direction[1], -abs(direction[0])]) * (0.2 if direction[0] > 0 else 0.35)
    return np.linspace(start, end, 4) + np.outer([0, 1, 1, 0], down) * (not np.isclose(direction[0], COLUMN))


def _get_label_position(curve: np.ndarray) -> np.ndarray:
    """Return the curve's midpoint, or an earlier point if it slopes, where crossings are less likely."""
    t = 0.5 if curve[0, 1] == curve[3, 1] else 0.35
    return np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3]) @ curve


def _draw_arrow(axes: Axes, curve: np.ndarray) -> None:
    lead = curve[2] - curve[3]
    points = [*curve[:3], curve[3] + RADIUS * lead / np.linalg.norm(lead)]  # end on the state's circle
    path = Curve(points, [Curve.MOVETO, *[Curve.CURVE4] * 3])
    axes.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=14, color="0.25"))
