"""A board of 2048 as an image."""

import numpy as np

CELL, GAP = 80, 6


def render_image(board: np.ndarray) -> np.ndarray:
    import pygame  # prints a greeting, so only when something is drawn

    pygame.font.init()
    font, surface = pygame.font.Font(None, 34), pygame.Surface((len(board) * CELL + GAP,) * 2)
    surface.fill((110, 104, 98))
    for (row, column), exponent in np.ndenumerate(board):
        cell = pygame.Rect(column * CELL + GAP, row * CELL + GAP, CELL - GAP, CELL - GAP)
        color = pygame.Color.from_hsva((70 - 14 * int(exponent)) % 360, min(75, 9 * int(exponent)), 96, 100)
        pygame.draw.rect(surface, color if exponent else (150, 143, 135), cell, border_radius=GAP)
        if exponent:
            label = font.render(str(2 ** int(exponent)), True, (40, 36, 32))
            surface.blit(label, label.get_rect(center=cell.center))
    return pygame.surfarray.array3d(surface).swapaxes(0, 1)
