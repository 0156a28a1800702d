"""Collectors and sweeps on Ray, and data parallelism under torchrun. The trainer does not import these."""
