"""The spaces that a checkpoint stores."""

from pathlib import Path

from pydantic import BaseModel

from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.spaces.observations import ObservationSpec


class EnvSpec(BaseModel):
    """The header that all model files share: the algorithm, and the spaces that it was trained on."""

    algorithm: str
    observations: ObservationSpec
    actions: ActionSpec

    def check_spaces(self, observations: ObservationSpec, actions: ActionSpec, path: Path) -> None:
        for kind, stored, actual in (
            ("observations", self.observations, observations),
            ("actions", self.actions, actions),
        ):
            if stored.model_dump() != actual.model_dump():
                raise UserError(f"{path} was trained on other {kind}: {stored.summary}, and not {actual.summary}")
