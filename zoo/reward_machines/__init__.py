"""Reward machines (Toro Icarte et al., JAIR 73, 2022). Importing this registers their domains' gymnasium ids."""

from zoo.reward_machines.env import RewardMachineEnv
from zoo.reward_machines.ids import register_ids
from zoo.reward_machines.machine import RewardMachine
from zoo.reward_machines.wrappers import HierarchicalRMWrapper, RewardMachineWrapper

__all__ = ["HierarchicalRMWrapper", "RewardMachine", "RewardMachineEnv", "RewardMachineWrapper"]

register_ids()
