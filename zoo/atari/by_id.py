"""The preset for an Atari id: the zoo's config, which preprocesses the raw frames."""

import re
from collections.abc import Mapping
from typing import Any

from lzero_ext.utils.config import merge
from zoo.atari.config import create_config, main_config
from zoo.atari.games import ATARI_ID


def preset(env_id: str) -> Mapping[str, Any] | None:
    if not re.fullmatch(ATARI_ID, env_id):
        return None
    types = {part: {"type": create_config[part].type} for part in ("env", "policy")}
    return merge(main_config, types, {"exp_name": f"runs/{env_id.removeprefix('ALE/')}", "env": {"env_id": env_id}})
