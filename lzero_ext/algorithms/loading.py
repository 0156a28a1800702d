"""Loading a run's agent."""

import os
from pathlib import Path

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.base import get_algorithm
from lzero_ext.algorithms.model_file import ModelFile
from lzero_ext.errors import UserError
from lzero_ext.models.user_encoder import EncoderFactory, use_encoder
from lzero_ext.utils.serialization import wrap_load_errors


def load(
    run: str | os.PathLike[str],
    simulations: int | None = None,
    checkpoint: str = "best",
    encoder: EncoderFactory | None = None,
) -> BaseAgent:
    """Return an agent of a run, on the CPU. It needs only that directory, and executes nothing in it.

    `simulations` sets the size of its searches. With 0 it follows its policy alone. `checkpoint` is best or latest.
    `encoder` is the function that the run was trained with, if it had one.
    """
    if checkpoint not in ("best", "latest"):
        raise UserError(f"checkpoint should be best or latest: got {checkpoint!r}")
    model_file = ModelFile.read(Path(run).expanduser(), checkpoint)
    with use_encoder(encoder), wrap_load_errors(model_file.path):
        agent = get_algorithm(model_file.algorithm).create_agent(model_file.header, model_file.weights)
    if simulations is not None:
        agent.set_simulation_count(simulations)
    agent.wrapper_statistics = model_file.header.get("wrapper_statistics", {})
    return agent
