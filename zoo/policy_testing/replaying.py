"""Replay a bug, verify its outcomes and record a video. No policy is needed: a bug stores its states and actions."""

import contextlib
import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from lzero_ext.api import register_temporarily
from lzero_ext.envs.adapter import GIF_FPS
from lzero_ext.errors import UserError
from lzero_ext.training.stored_config import read_run_config
from lzero_ext.utils.config import merge, nest
from lzero_ext.utils.serialization import find_unused_path, wrap_load_errors
from lzero_ext.utils.video import require_video_suffix, write_video
from zoo.policy_testing.domain import Domain
from zoo.policy_testing.domains import ENV_FILE_NAME, create_domain, read_gymnasium_source, require_no_env_arguments
from zoo.policy_testing.gymnasium_domain import FailurePredicate, GymnasiumDomain
from zoo.policy_testing.predicates import TERMINATED
from zoo.policy_testing.results import OracleResults
from zoo.policy_testing.states import Rollout


def replay(
    campaign: str | os.PathLike[str],
    bug: str | int,
    env: str | Callable[[], gymnasium.Env] | None = None,
    is_failure: FailurePredicate | str | None = None,
    config: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    env_file: str | os.PathLike[str] | None = None,
    oracle: str | None = None,
) -> tuple[list[Rollout], Path | None]:
    """Return the bug's rollouts, the failing one first, and their video, or None if the environment cannot render.

    A campaign is untrusted, and nothing that it names is imported: repeat the user's own `env` and `is_failure`.
    """
    results, config = _open_results(Path(campaign).expanduser(), oracle), nest(config or {})
    if out:
        require_video_suffix(Path(out))
    with wrap_load_errors(results.log.path):
        if (record := next((item for name, item in results.read_bugs() if name == str(bug)), None)) is None:
            raise ValueError(f"it has no bug {bug}. {results.report_path.name} lists them")
        domain_name, settings = results.log.settings["domain"], results.log.settings
    with contextlib.ExitStack() as stack:
        domain: Domain
        if "failure" in settings:
            if env:
                config = merge(config, {"env": {"env_id": stack.enter_context(register_temporarily(env))}})
            values = read_run_config(results.directory / ENV_FILE_NAME)
            failure = is_failure or (TERMINATED if settings["failure"] == TERMINATED else None)
            env_path, statistics = Path(env_file) if env_file else None, settings.get("wrapper_statistics", {})
            cfg, predicate, _ = read_gymnasium_source(values, config, env_path, failure)
            domain = GymnasiumDomain(cfg.model_dump(), predicate, statistics)
        else:
            require_no_env_arguments(domain_name, env, is_failure, config, env_file)
            domain = create_domain(domain_name)
        stack.callback(domain.close)
        if out and not domain.can_render:
            raise UserError(f"{domain_name} cannot render: leave out --out")
        with wrap_load_errors(results.log.path):
            rollouts = domain.parse_bug(record)
            if not domain.can_render:
                for rollout in rollouts:
                    list(domain.replay(rollout))
                return rollouts, None
            path = Path(out) if out else find_unused_path(results.directory / f"{results.oracle}-{bug}.gif")
            stride = math.ceil(domain.fps / GIF_FPS)
            write_video(_render_side_by_side(domain, rollouts, stride), path, domain.fps / stride)
    return rollouts, path


def _open_results(directory: Path, oracle: str | None) -> OracleResults:
    oracles = sorted({path.stem for path in directory.glob("*.jsonl")} - {"pool"})
    if oracle not in oracles and (oracle or len(oracles) != 1):
        raise UserError(
            f"name one of {', '.join(oracles)} with --oracle" if oracles else f"{directory} holds no campaign"
        )
    return OracleResults(directory, oracle or oracles[0])


def _render_side_by_side(domain: Domain, rollouts: Sequence[Rollout], stride: int) -> Iterator[np.ndarray]:
    """The rollouts run one after another, since an environment may use global state. Each repeats its last frame."""
    videos = [_compress_frames(domain.render() for _ in domain.replay(rollout, stride)) for rollout in rollouts]
    shown = dict[int, np.ndarray]()
    for frames in itertools.zip_longest(*videos):
        shown |= {index: frame for index, frame in enumerate(frames) if frame is not None}
        yield np.hstack([np.pad(frame, ((0, 0), (4, 4), (0, 0)), constant_values=255) for frame in shown.values()])


def _compress_frames(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Consume `frames` now, and return an iterator over them that holds them compressed."""
    compressed = [(zlib.compress(frame.astype(np.uint8).tobytes(), 1), frame.shape) for frame in frames]
    return (np.frombuffer(zlib.decompress(data), np.uint8).reshape(shape) for data, shape in compressed)
