"""Treasure collection."""
