from lzero_ext.cli import run_preset
from zoo.atari.config import create_config, main_config

run_preset(main_config, create_config)
