"""Rover-Tower."""
