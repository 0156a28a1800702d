"""Environments, each with its default experiment."""
