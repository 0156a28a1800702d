"""Infrastructure that knows nothing of reinforcement learning."""
