"""An agent's episode as frames, optionally beside a panel of its search statistics."""

import collections
import itertools
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lzero_ext.algorithms.agent import SINGLE_ENV_ID, BaseAgent
from lzero_ext.algorithms.muzero.agent import MuZeroAgent
from lzero_ext.algorithms.muzero.planner import RootStatistics
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.errors import RenderError
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.utils.signals import Watchdog

WIDTH, HEIGHT, MARGIN, LINE_HEIGHT = 400, 360, 12, 20
MAX_ROW_COUNT = 9
VISITS_X, POLICY_X, POLICY_WIDTH = 215, 228, 95  # columns, in pixels
BACKGROUND, FOREGROUND, MUTED, ACCENT = "#fafafa", "#222222", "#a0a0a0", "#1f77b4"


class SearchPanel:
    def __init__(self, actions: ActionSpec) -> None:
        self._actions, self._font = actions, ImageFont.load_default(13)
        self._statistics: RootStatistics | None = None
        self._values: collections.deque[float] = collections.deque(maxlen=WIDTH - 2 * MARGIN)
        self._steps, self._return = 0, 0.0

    def set_statistics(self, statistics: RootStatistics) -> None:
        self._statistics = statistics
        self._values.append(float(statistics.policy @ statistics.q_values))

    def add_reward(self, reward: float) -> None:
        self._steps, self._return = self._steps + 1, self._return + reward

    def append_to_frame(self, frame: np.ndarray | None) -> np.ndarray:
        """Return `frame` (H, W, 3) with the panel on its right."""
        height, width = (0, 0) if frame is None else frame.shape[:2]
        image = Image.new("RGB", (width + WIDTH, max(height, HEIGHT)), BACKGROUND)
        if frame is not None:
            image.paste(Image.fromarray(frame.astype(np.uint8)), (0, (image.height - height) // 2))
        image.paste(self._draw_panel(), (width, 0))
        return np.asarray(image)

    def _draw_panel(self) -> Image.Image:
        panel = Image.new("RGB", (WIDTH, HEIGHT), BACKGROUND)
        canvas = ImageDraw.Draw(panel)
        canvas.font = self._font
        canvas.text((MARGIN, MARGIN), f"step {self._steps:,}    return {self._return:.4g}", FOREGROUND)
        self._draw_table(canvas, top=MARGIN + 3 * LINE_HEIGHT // 2)
        self._draw_values(canvas, top=MARGIN + (MAX_ROW_COUNT + 3) * LINE_HEIGHT)
        return panel

    def _draw_table(self, canvas: ImageDraw.ImageDraw, top: int) -> None:
        """Draw a row for each of the most visited actions. The selected action is highlighted."""
        statistics = self._statistics
        assert statistics is not None

        def draw_row(y: int, action: str, visits: str, value: str, color: str) -> None:
            canvas.text((MARGIN, y), action, color)
            canvas.text((VISITS_X, y), visits, color, anchor="ra")
            canvas.text((WIDTH - MARGIN, y), value, color, anchor="ra")

        draw_row(top, "action", "visits", "Q-value", MUTED)
        canvas.text((POLICY_X, top), "policy", MUTED)
        for row_index, k in enumerate(
            sorted(np.lexsort((statistics.policy, statistics.visit_counts))[-MAX_ROW_COUNT:]), 1
        ):
            y, is_selected = top + row_index * LINE_HEIGHT, k == statistics.selected_index
            action, color = self._format_action(statistics.actions[k]), ACCENT if is_selected else FOREGROUND
            draw_row(y, action, str(statistics.visit_counts[k]), f"{statistics.q_values[k]:.4g}", color)
            bar = (POLICY_X, y + 3, POLICY_X + POLICY_WIDTH * statistics.policy[k], y + 13)
            canvas.rectangle(bar, ACCENT if is_selected else MUTED)

    def _draw_values(self, canvas: ImageDraw.ImageDraw, top: int) -> None:
        values = np.array(self._values)
        low, high = values.min(), values.max()
        canvas.text((MARGIN, top), f"expected return {values[-1]:.4g}    (from {low:.3g} to {high:.3g})", FOREGROUND)
        left, upper, right, lower = MARGIN, top + LINE_HEIGHT + 4, WIDTH - MARGIN, HEIGHT - MARGIN
        canvas.rectangle((left, upper, right, lower), outline=MUTED)
        heights = lower - (lower - upper) * (values - low) / (high - low or 1)
        canvas.line(list(zip(np.linspace(left, right, len(values)), heights, strict=True)), ACCENT, width=2)

    def _format_action(self, action: np.ndarray) -> str:
        numbers = np.ravel(self._actions.get_dimensions(action))
        pairs = zip(numbers[:4], self._actions.is_integer, strict=False)
        labels = [str(round(number)) if is_integer else f"{number:+.2f}" for number, is_integer in pairs]
        return " ".join(labels) + (" ..." if len(numbers) > len(labels) else "")


def render_episode(agent: BaseAgent, env: GymnasiumEnv, stride: int, show_search: bool = False) -> Iterator[np.ndarray]:
    """Yield a frame (H, W, 3) at every `stride`-th step and at the end. `env` must have `act_scale`."""
    panel, watchdog = SearchPanel(agent.spec.actions) if show_search else None, Watchdog(env.cfg.step_timeout)

    def render_frame() -> np.ndarray:
        try:
            with watchdog, warnings.catch_warnings(action="ignore"):
                image = env.render() if env.can_render else None
        except Exception as error:  # for example, if the simulator needs OpenGL
            raise RenderError(f"the environment could not render: {error}") from error
        if panel:
            return panel.append_to_frame(image)
        assert image is not None
        return image

    obs = env.reset()
    agent.reset()
    for step in itertools.count():
        obs = {**obs, "state": env.gym_env}
        if panel and isinstance(agent, MuZeroAgent) and not agent.is_repeating(obs["action_mask"]):
            panel.set_statistics(agent.get_root_statistics(obs))
        if step % stride == 0:
            yield render_frame()
        action = agent.decide_batch({SINGLE_ENV_ID: obs})[0].reshape(env.action_space.shape)
        with watchdog:
            obs, reward, done, _ = env.step(action)
        if panel:
            panel.add_reward(reward.item())
        if done:
            yield render_frame()
            return
