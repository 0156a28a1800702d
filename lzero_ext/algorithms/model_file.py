"""An agent's file, model.safetensors: its weights and, as JSON in the header, all else that acting needs."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from lzero_ext.compat.migrations import migrate_model_file
from lzero_ext.errors import UserError
from lzero_ext.spaces.env_spec import EnvSpec
from lzero_ext.utils.serialization import State, load_tree, save_tree, wrap_load_errors
from lzero_ext.utils.tensors import Weights


def get_model_path(run: Path, name: str) -> Path:
    return run / "checkpoints" / name / "model.safetensors"


def write_model_file(path: Path, weights: State, spec: EnvSpec) -> None:
    save_tree(path, {**spec.model_dump(mode="json"), **weights})


class ModelFile(NamedTuple):
    path: Path
    header: State
    weights: Weights

    @classmethod
    def read(cls, path: Path, checkpoint: str = "best") -> Self:
        """Read a model file, or the `checkpoint` of a run directory, in the current format."""
        if path.name.endswith((".pth.tar", ".pth", ".pt")):
            raise UserError(
                f"cannot load {path}: LightZero's checkpoints are pickles, which can run code, and hold networks of "
                "another design. Train again, and pass that run's directory"
            )
        path = path if path.is_file() or path.suffix == ".safetensors" else get_model_path(path, checkpoint)
        if not path.is_file():
            raise UserError(f"there is no checkpoint at {path}: expected a run's directory, after its first checkpoint")
        header = load_tree(path)
        weights = {name: header.pop(name) for name in list(header) if isinstance(header[name], np.ndarray)}
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise UserError(f"cannot load {path}: some of its weights are not finite")
        with wrap_load_errors(path):
            return cls(path, *migrate_model_file(header, weights))

    @property
    def algorithm(self) -> str:
        return self.header["algorithm"]
