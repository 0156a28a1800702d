"""Text as a video frame."""

import numpy as np

FRAME_SIDE, MAX_FONT_SIZE = 400, 36  # in pixels
CHARACTER_WIDTH, LINE_HEIGHT = 0.7, 1.2  # in font sizes


def draw_text(text: str) -> np.ndarray:
    """Return a frame (FRAME_SIDE, FRAME_SIDE, 3) with the characters of `text` on a grid, scaled to fit."""
    from PIL import Image, ImageDraw, ImageFont

    lines = text.splitlines() or [""]
    width, height = CHARACTER_WIDTH * (max(map(len, lines)) + 2), LINE_HEIGHT * (len(lines) + 2)
    font_size = max(1.0, min(MAX_FONT_SIZE, FRAME_SIDE / max(width, height)))
    image = Image.new("RGB", (FRAME_SIDE, FRAME_SIDE), "white")
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
    for row, line in enumerate(lines, 1):
        for column, character in enumerate(line, 1):
            center = (column + 0.5) * CHARACTER_WIDTH * font_size, (row + 0.5) * LINE_HEIGHT * font_size
            canvas.text(center, character, "black", font, anchor="mm")
    return np.asarray(image)
