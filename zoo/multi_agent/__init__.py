"""Particle environments, which need the extra `[multi-agent]`, and observation stacking, which does not."""

from zoo.multi_agent.scenarios import make_env
from zoo.multi_agent.stacking import MultiDeque, ObservationStack

__all__ = ["MultiDeque", "ObservationStack", "make_env"]
