"""The two domains on a grid whose cells have letters."""

import re
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from lzero_ext.errors import UserError
from zoo.reward_machines.envs.drawing import render_grid
from zoo.reward_machines.files import enumerate_lines

STEPS = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down and left, in rows and columns
OFFICE_WIDTH, OFFICE_HEIGHT, ROOM_SIDE, OFFICE_START = 12, 9, 3, (2, 1)
OFFICE_OBJECTS = {
    "a": [(1, 1)],
    "b": [(1, 7)],
    "c": [(10, 7)],
    "d": [(10, 1)],
    "e": [(7, 4)],
    "f": [(8, 2), (3, 6)],
    "g": [(4, 4)],
    "n": [(4, 1), (7, 1), (4, 7), (7, 7), (1, 4), (10, 4)],
}
DOORS_ON_THE_RIGHT = [(x, y) for x in (2, 5, 8) for y in (1, 7)]
DOORS_ABOVE = [(1, 5), (4, 5), (7, 5), (10, 5), (1, 2), (10, 2)]
CRAFT_SIDE, CRAFT_OBJECTS = 41, "adf" * 5 + "bcegh" * 2


class Grid(gymnasium.Env):
    """A blocked move stays put. The event is the letter of the cell that a step ends on."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(
        self,
        letters: np.ndarray,
        blocked: np.ndarray,
        observations: np.ndarray,
        start: tuple[int, int],
        render_mode: str | None = None,
    ) -> None:
        """Indexed by row and column: `letters` (R, C), `blocked` (R, C, 4) by action, and `observations`."""
        self.letters, self.blocked, self.render_mode = letters, blocked, render_mode
        self.possible_events = set(letters.ravel().tolist()) - {""}
        cells = np.arange(letters.size).reshape(letters.shape)
        # Cells are indexed in row-major order.
        self.moves = (cells[..., None] + ~blocked * (np.array(STEPS) @ (letters.shape[1], 1))).reshape(-1, 4)
        self.start = self._cell = int(cells[start])
        self._observations = observations.reshape(-1, 2)
        self.observation_space = Box(self._observations.min(0), self._observations.max(0), dtype=np.int64)
        self.action_space = Discrete(4)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = self.start
        return self._observations[self._cell].copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action not in (0, 1, 2, 3):
            raise ValueError(f"an action is 0 (up), 1 (right), 2 (down) or 3 (left): got {action!r}")
        self._cell = self.moves.item(self._cell, action)
        return self._observations[self._cell].copy(), 0.0, False, False, {}

    def get_events(self) -> str:
        return self.letters.item(self._cell)

    def render(self) -> Any:
        return render_grid(self.letters, self.blocked, divmod(self._cell, self.letters.shape[1]))


class Office(Grid):
    """Twelve rooms with mail, coffee and plants. The observation is (x, y), from the bottom left."""

    def __init__(self, render_mode: str | None = None) -> None:
        y, x = np.indices((OFFICE_HEIGHT, OFFICE_WIDTH))
        letters = np.full((OFFICE_HEIGHT, OFFICE_WIDTH), "")
        blocked = np.stack(
            [y % ROOM_SIDE == ROOM_SIDE - 1, x % ROOM_SIDE == ROOM_SIDE - 1, y % ROOM_SIDE == 0, x % ROOM_SIDE == 0], -1
        )
        for letter, positions in OFFICE_OBJECTS.items():
            for column, row in positions:
                letters[row, column] = letter
        for column, row in DOORS_ABOVE:
            blocked[row, column, 0] = blocked[row + 1, column, 2] = False
        for column, row in DOORS_ON_THE_RIGHT:
            blocked[row, column, 1] = blocked[row, column + 1, 3] = False
        start = (OFFICE_HEIGHT - 1 - OFFICE_START[1], OFFICE_START[0])
        super().__init__(letters[::-1].copy(), blocked[::-1], np.stack([x, y], -1)[::-1], start, render_mode)


def generate_map(seed: int) -> str:
    cells = np.pad(np.full((CRAFT_SIDE - 2, CRAFT_SIDE - 2), " "), 1, constant_values="X")
    cells[CRAFT_SIDE // 2, CRAFT_SIDE // 2] = "A"
    indices = np.random.default_rng(seed).choice(np.flatnonzero(cells == " "), len(CRAFT_OBJECTS), replace=False)
    cells.flat[indices] = list(CRAFT_OBJECTS)
    return "".join("".join(row) + "\n" for row in cells)


def parse_map(text: str, name: str = "the map") -> np.ndarray:
    """Return the map's characters, (R, C)."""
    rows = [(number, row) for number, row in enumerate_lines(text) if row]
    stripped_rows = [(number, row.strip()) for number, row in rows if row.strip()]
    if all(row[0] == row[-1] == "X" for _, row in stripped_rows) and len({len(row) for _, row in stripped_rows}) == 1:
        rows = stripped_rows  # spaces outside a wall all round are no floor
    for number, row in rows:
        if unknown := re.search("[^XAHa-z ]", row):
            raise UserError(f"{name}, line {number}: a cell is X, A, H, a to z or a space: got {unknown[0]!r}")
        if len(row) != len(rows[0][1]):
            raise UserError(f"{name}, line {number}: this row has {len(row)} cells, and the first {len(rows[0][1])}")
    if (starts := text.count("A")) != 1:
        raise UserError(f"{name} should have one A, the start: it has {starts}")
    return np.array([list(row) for _, row in rows])


class Craft(Grid):
    """Raw materials and workshops, from a map in text. The observation is (row, column), from the top left."""

    def __init__(self, map_text: str, render_mode: str | None = None) -> None:
        cells = parse_map(map_text)
        walls = np.pad(cells == "X", 1, constant_values=True)
        ahead = np.stack([np.roll(walls, (-down, -right), (0, 1))[1:-1, 1:-1] for down, right in STEPS], -1)
        letters = np.where(np.isin(cells, ["X", "A", " "]), "", cells)
        row, column = np.argwhere(cells == "A")[0]
        observations = np.indices(cells.shape).transpose(1, 2, 0)
        super().__init__(letters, ahead | (cells == "X")[..., None], observations, (row, column), render_mode)
