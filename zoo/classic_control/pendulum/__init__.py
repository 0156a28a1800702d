"""A pendulum to swing up."""
