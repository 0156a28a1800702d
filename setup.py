from pathlib import Path

from setuptools import find_packages, setup

EXTRAS = {
    "atari": ["ale-py>=0.12.1", "opencv-python-headless>=5.1"],
    "minari": ["minari[hdf5]>=0.6"],
    "minigrid": ["minigrid>=3.4"],
    "multi-agent": ["mpe2>=1.2", "pettingzoo>=1.28"],
    "mujoco": ["gymnasium[mujoco]"],
    "openspiel": ["open-spiel>=2.0.2"],
    "ray": [
        "ray[tune]>=2.61,<2.62"
    ],  # distributed/connection.py disables network probes through this version's internals
}
EVERYTHING = [requirement for requirements in EXTRAS.values() for requirement in requirements]
MUZERO_VARIANTS = {
    "muzero": "MuZero",
    "efficientzero": "EfficientZero",
    "gumbel_muzero": "GumbelMuZero",
    "sampled_muzero": "SampledMuZero",
    "sampled_efficientzero": "SampledEfficientZero",
    "sampled_gumbel_muzero": "SampledGumbelMuZero",
    "stochastic_muzero": "StochasticMuZero",
    "alphazero": "AlphaZero",
    "gumbel_alphazero": "GumbelAlphaZero",
    "sampled_alphazero": "SampledAlphaZero",
}
RM_SCHEMES = ("ql", "crm", "hrm")

setup(
    name="lzero-ext",
    version="0.4.0",
    description="A config-driven environment zoo on DI-engine, with a MuZero-family trainer that learns in minutes",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["lzero_ext*", "zoo*"]),
    package_data={"lzero_ext": ["py.typed"], "zoo.policy_testing": ["report.html"]},
    python_requires=">=3.14,<3.15",  # onnxruntime, ale-py and ray have no build for 3.15
    install_requires=[
        "cloudpickle>=3.1",
        "di-engine>=0.5.3",  # its own pins cannot be met on 3.14: see override-dependencies in pyproject.toml
        "easydict>=1.15",
        "filelock>=4.7",
        "gymnasium[box2d]>=1.4",
        "imageio[ffmpeg]>=2.39",
        "matplotlib>=3.11",
        "numba>=0.68",
        "numpy>=2.5",
        "onnx>=1.24",
        "onnxruntime>=1.32",
        "pillow>=13.1",
        "pip>=26",  # the error for a missing extra gives a pip command, and uv creates environments without pip
        "psutil>=7.2",
        "pydantic>=2.14",
        "rich>=15",
        "ruamel.yaml>=0.19",
        "safetensors>=0.8",
        "tensorboard>=2.22",
        "torch>=2.16",
    ],
    extras_require={**EXTRAS, "all": EVERYTHING, "dev": [*EVERYTHING, "mypy", "pytest", "pytest-xdist", "ruff", "uv"]},
    entry_points={
        "lzero_ext.envs": [
            "atari_lightzero = zoo.atari.envs.atari_lightzero_env:AtariEnvLightZero",
            "connect4 = zoo.board_games.connect4.envs.connect4_env:Connect4Env",
            "gomoku = zoo.board_games.gomoku.envs.gomoku_env:GomokuEnv",
            "tictactoe = zoo.board_games.tictactoe.envs.tictactoe_env:TicTacToeEnv",
            "bipedalwalker_cont_disc = zoo.box2d.bipedalwalker.envs.bipedalwalker_cont_disc_env:BipedalWalkerDiscEnv",
            "bipedalwalker = zoo.box2d.bipedalwalker.envs.bipedalwalker_env:BipedalWalkerEnv",
            "lunarlander_cont_disc = zoo.box2d.lunarlander.envs.lunarlander_cont_disc_env:LunarLanderDiscEnv",
            "lunarlander = zoo.box2d.lunarlander.envs.lunarlander_env:LunarLanderEnv",
            "cartpole_lightzero = zoo.classic_control.cartpole.envs.cartpole_lightzero_env:CartPoleEnv",
            "mountain_car_lightzero = zoo.classic_control.mountain_car.envs.mtcar_lightzero_env:MountainCarEnv",
            "pendulum_lightzero = zoo.classic_control.pendulum.envs.pendulum_lightzero_env:PendulumEnv",
            "game_2048 = zoo.game_2048.envs.game_2048_env:Game2048Env",
            "minigrid_lightzero = zoo.minigrid.envs.minigrid_lightzero_env:MiniGridEnvLightZero",
            "mujoco_disc_lightzero = zoo.mujoco.envs.mujoco_disc_lightzero_env:MujocoDiscEnvLightZero",
            "mujoco_lightzero = zoo.mujoco.envs.mujoco_lightzero_env:MujocoEnvLightZero",
            "fullobs_collect_treasure = zoo.multi_agent.envs:TreasureEnv",
            "multi_speaker_listener = zoo.multi_agent.envs:RoverTowerEnv",
            "simple_tag = zoo.multi_agent.envs:TagEnv",
            "highway = zoo.policy_testing.highway.env:HighwayEnv",
            "reward_machine = zoo.reward_machines.envs.adapter:AnyMachineEnv",
            *(
                f"rm_{name.lower()} = zoo.reward_machines.envs.adapter:{name}Env"
                for name in ("Office", "Craft", "Water", "Cheetah")
            ),
        ],
        "lzero_ext.ids": ["highway = zoo.policy_testing.highway.env", "reward_machines = zoo.reward_machines"],
        "lzero_ext.presets": ["atari = zoo.atari.by_id:preset"],
        "lzero_ext.algorithms": [
            *(f"{name} = lzero_ext.algorithms.muzero.variants:{cls}" for name, cls in MUZERO_VARIANTS.items()),
            *(f"{name} = lzero_ext.algorithms.model_free.policy:{name.upper()}" for name in ("dqn", "ppo", "sac")),
            "maac = lzero_ext.algorithms.maac.policy:MAAC",
            *(f"{name} = lzero_ext.algorithms.reward_machines.tabular:TabularLearner" for name in RM_SCHEMES),
            *(f"deep_{name} = lzero_ext.algorithms.reward_machines.deep:DeepLearner" for name in RM_SCHEMES),
        ],
    },
)
