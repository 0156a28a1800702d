"""DI-engine's DQN, SAC and PPO, under this package's trainer."""
