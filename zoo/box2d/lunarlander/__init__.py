"""A lander to set down on its pad."""
