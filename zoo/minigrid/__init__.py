"""Grid worlds with a sparse reward."""
