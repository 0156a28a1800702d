"""Monte Carlo tree search over any model. It imports no config and no network."""
