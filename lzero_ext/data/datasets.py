"""Reading and writing Minari datasets. A dataset is untrusted: nothing that it names is imported or downloaded."""

import contextlib
import importlib.util
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from lzero_ext.errors import UserError
from lzero_ext.utils.requirements import create_missing_extra_error
from lzero_ext.utils.serialization import wrap_write_errors

DATASET_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")


class Episode(NamedTuple):
    """T steps, in the environment's own spaces. Observations and actions are batched as a vector env does it."""

    observations: Any  # (T + 1, ...)
    actions: Any  # (T, ...)
    rewards: np.ndarray  # (T,)
    terminations: np.ndarray  # (T,)
    truncations: np.ndarray  # (T,)
    infos: dict[str, Any] | None  # (T + 1, ...) by key


def get_dataset_directory(name: str) -> Path:
    """`name` is a path, unless it has the form of a Minari id, such as walker/medium-v0, and no such path exists."""
    if not all(map(importlib.util.find_spec, ("minari", "h5py"))):
        raise create_missing_extra_error("a dataset", "minari")
    from minari.storage import get_dataset_path

    path = Path(name).expanduser()
    return get_dataset_path(name) if DATASET_ID.fullmatch(name) and not path.exists() else path


class Dataset:
    def __init__(self, name: str) -> None:
        """`name` is an id, or the dataset's directory, or the `data` directory in that."""
        self.name, directory = name, get_dataset_directory(name)
        from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage

        data_directory = directory if (directory / METADATA_FILE_NAME).is_file() else directory / "data"
        if not (data_directory / METADATA_FILE_NAME).is_file():
            hint = f". Nothing is downloaded: for a published one, run `minari download {name}`"
            raise UserError(f"dataset: {directory} holds no Minari dataset{hint if DATASET_ID.fullmatch(name) else ''}")
        with self.wrap_errors():
            metadata = MinariStorage.read_raw_metadata(data_directory)
            if not {"observation_space", "action_space"} <= metadata.keys():  # Minari would make its `env_spec`
                raise ValueError(f"its {METADATA_FILE_NAME} has no observation_space or no action_space")
            self._storage = storage = MinariStorage.read(data_directory)
            self.episode_count, self.step_count = int(storage.total_episodes), int(storage.total_steps)
            if min(self.episode_count, self.step_count) < 1:
                raise ValueError("it is empty")
        self.observation_space, self.action_space = storage.observation_space, storage.action_space

    def __iter__(self) -> Iterator[Episode]:
        """Iterate inside `wrap_errors`."""
        for values in self._storage.get_episodes(range(self.episode_count)):
            yield Episode._make(values[name] for name in Episode._fields)

    @contextlib.contextmanager
    def wrap_errors(self) -> Iterator[None]:
        """Convert the errors that damaged or unsuitable contents cause to a `UserError` that names the dataset."""
        try:
            yield
        except (UserError, ValueError, OSError, RuntimeError, ImportError, MemoryError) as error:
            raise UserError(f"cannot use the dataset {self.name}: {error}") from None
        except (LookupError, TypeError, AttributeError, AssertionError) as error:
            raise UserError(f"cannot use the dataset {self.name}: it is damaged ({error!r})") from None


def write_dataset(
    name: str,
    episodes: Iterable[tuple[int, Episode]],
    spaces: tuple[gymnasium.Space, gymnasium.Space],
    env_spec: EnvSpec | None,
    algorithm: str,
) -> Path:
    """Write `episodes`, each after its seed, and return the directory. It appears only once it is complete.

    `spaces` are those of the observations and of the actions. Images are stored without loss.
    """
    directory = get_dataset_directory(name)
    if directory.exists():
        raise UserError(f"{directory} exists already: remove it, or name another dataset")
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    env_metadata = {}
    with contextlib.suppress(TypeError, ValueError):  # an environment that a callable makes has no JSON form
        env_metadata = {"env_spec": env_spec.to_json()} if env_spec else {}
    dataset_id = name if DATASET_ID.fullmatch(name) else re.sub(r"[^-\w]", "_", directory.name)
    dataset_id += "" if DATASET_ID.fullmatch(dataset_id) else "-v0"
    metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__, "algorithm_name": algorithm}
    with wrap_write_errors(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{directory.name}.", dir=directory.parent) as temporary:
            (partial := Path(temporary, "dataset")).mkdir()
            storage = MinariStorage.new(partial / "data", *spaces, jpeg_encoding=False)
            storage.update_metadata(metadata | env_metadata)
            storage.update_episodes(EpisodeBuffer(seed=seed, **episode._asdict()) for seed, episode in episodes)
            partial.rename(directory)
    return directory
