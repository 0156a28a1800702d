"""Tiles that slide and merge."""
