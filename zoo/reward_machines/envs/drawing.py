"""Rendering of the domains. An event has the same color in each."""

import functools
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

BACKGROUND, FOREGROUND = "#f6f4ee", "#33312e"
COLORS = ("#e5484d", "#46a758", "#3e8ef7", "#f2cf29", "#3ccfd6", "#d65bd1", "#f08c3a", "#9b7bea")
GRID_PIXELS, PIXELS_PER_METRE, TRACK = 492, 70, (600, 220)

_font = functools.cache(ImageFont.load_default)


def render_grid(letters: np.ndarray, blocked: np.ndarray, agent: tuple[int, int]) -> np.ndarray:
    side = max(2, GRID_PIXELS // max(letters.shape))
    image, canvas = _create_canvas(side * letters.shape[1], side * letters.shape[0])
    corners, solid = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]), blocked.all(-1)
    for row, column in np.argwhere(solid):
        canvas.rectangle((side * column, side * row, side * (column + 1), side * (row + 1)), FOREGROUND)
    for row, column, direction in np.argwhere(blocked & ~solid[..., None]):
        canvas.line((side * (corners[direction : direction + 2] + (column, row))).ravel().tolist(), FOREGROUND, 3)  # noqa: RUF005
    for row, column in np.argwhere(letters != ""):
        _draw_disc(canvas, side * (column + 0.5), side * (row + 0.5), max(0.4 * side, 6), letters[row, column])
    _draw_disc(canvas, side * (agent[1] + 0.5), side * (agent[0] + 0.5), max(0.3 * side, 5))
    return np.asarray(image)


def render_balls(positions: np.ndarray, letters: str, side: float, radius: float) -> np.ndarray:
    """`positions[0]` is the agent's."""
    image, canvas = _create_canvas(int(side), int(side))
    for (x, y), letter in zip(positions[::-1], [*letters[::-1], ""], strict=True):
        _draw_disc(canvas, x, side - y, radius, letter)
    return np.asarray(image)


def render_track(limbs: np.ndarray, middle: float, marks: Mapping[str, float]) -> np.ndarray:
    """`limbs` (N, 2, 2) holds the x and z of both ends of each limb."""
    (image, canvas), ground = _create_canvas(*TRACK), TRACK[1] - 50
    canvas.line((0, ground, TRACK[0], ground), FOREGROUND, 2)
    for letter, mark in marks.items():
        _draw_disc(canvas, TRACK[0] / 2 + PIXELS_PER_METRE * (mark - middle), ground + 22, 14, letter)
    for limb in (limbs - (middle, 0)) * (PIXELS_PER_METRE, -PIXELS_PER_METRE) + (TRACK[0] / 2, ground):
        canvas.line(limb.ravel().tolist(), FOREGROUND, 6)
    return np.asarray(image)


def _create_canvas(width: int, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (width, height), BACKGROUND)
    return image, ImageDraw.Draw(image)


def _draw_disc(canvas: ImageDraw.ImageDraw, x: float, y: float, radius: float, letter: str = "") -> None:
    """An empty `letter` draws the agent."""
    color = COLORS[(ord(letter) - ord("a")) % len(COLORS)] if letter else FOREGROUND
    canvas.ellipse((x - radius, y - radius, x + radius, y + radius), color)
    canvas.text((x, y), letter, FOREGROUND, _font(round(1.5 * radius)), "mm")
