"""Several agents: the actor-attention-critic of Iqbal and Sha (ICML 2019)."""
