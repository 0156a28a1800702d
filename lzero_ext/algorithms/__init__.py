"""Learning algorithms, and their one registry."""
