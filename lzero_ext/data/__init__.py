"""The replay buffer, its samplers, and transforms of sampled data."""
